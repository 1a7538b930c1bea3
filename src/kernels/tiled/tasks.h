/* Sharing out a kernel's tasks. Each thread has a run of neighbouring ones, so that its data stays in its own cache
 * from layer to layer. When it is done it takes from the far end of other runs, since cores are seldom equally fast. */
#pragma once

#include "kernels/internal.h"

/* What one thread works with. */
typedef struct {
    const Call *call;
    char *scratch;
    int share, helped;
} Worker;

/* The first member of the state of a kernel that has them. */
typedef struct {
    void (*work)(Worker *worker); /* calls worker_take until that is false */
    int64_t count;
    int shares;
    struct Share *left;
} Tasks;

/* Sets the tasks in the kernel's state, and its `run`. `shares` is at most its threads. */
void tasks_plan(Kernel *kernel, void (*work)(Worker *), int64_t count, int64_t shares);
bool worker_take(Worker *worker, int64_t *task);
