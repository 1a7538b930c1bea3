/* How many threads to use when the user does not say: as many as there are cores that we can really have. */
#pragma once

#include <stdbool.h>

/* The cores that this process may run on, within its cgroup's quota; or OMP_NUM_THREADS, if that is set. */
int cores_allowed(void);

/* Those of the allowed cores that the calling thread has not lately found taken. Unless `wanted` is 0, it stands for
 * OpenMP's setting. */
int cores_free(int wanted);
/* To be called after work on cores_free threads, with the time at which that began. Now and then it asks them how long
 * they waited for a core. */
void cores_observe(int threads, double started);

/* Decides how many threads to use. A zeroed Backoff uses all. */
typedef struct {
    int given_up;        /* threads */
    int crowded_windows; /* in a row */
    double pause;        /* seconds from giving threads up to trying them again */
    double retry_at;
} Backoff;

/* Takes in a window that ends at `now`, in which `starved` of `threads` threads had to share a core. */
void backoff_update(Backoff *backoff, int threads, int starved, double now);
