/* A child of a fork has only the forking thread, and would wait forever for a lock that another one held. */
#pragma once

/* Forks wait while any thread is between these two, which may nest. */
void forks_hold(void);
void forks_release(void);
