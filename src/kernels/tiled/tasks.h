/* Sharing out a kernel's tasks. Each thread has a run of neighbouring ones, so that its data stays in its own cache
 * from layer to layer. When it is done it takes from the far end of other runs, since cores are seldom equally fast. */
#pragma once

#include "kernels/kernel.h"

/* What one thread works with. */
typedef struct {
    const Kernel *kernel;
    void *const *operands;
    void *result;
    char *scratch;
    int share, helped;
} Worker;

typedef struct Tasks {
    void (*work)(Worker *worker); /* calls worker_take until that is false */
    int64_t count;
    int shares;
    struct Share *left;
} Tasks;

/* Sets the kernel's `tasks` and `run`. `shares` is at most its threads. */
void tasks_plan(Kernel *kernel, void (*work)(Worker *), int64_t count, int64_t shares);
bool worker_take(Worker *worker, int64_t *task);

typedef struct {
    int64_t first, count;
} Range;

/* One of `parts` even parts. */
static inline Range range_part(Range whole, int64_t parts, int64_t index) {
    int64_t start = whole.count * index / parts;
    return (Range){whole.first + start, whole.count * (index + 1) / parts - start};
}
