/* Sharing out a kernel's tasks. Each thread has a run of neighbouring ones, so that its data stays in its own cache
 * from layer to layer. When it is done it takes from the far end of other runs, since cores are seldom equally fast. */
#pragma once

#include "kernels/kernel.h"

typedef struct {
    int64_t count;
    int shares;
    struct Share *left;
} Tasks;

/* What one thread works with. */
typedef struct {
    const Kernel *kernel;
    void *const *operands;
    void *result;
    char *scratch;
    const Tasks *tasks;
    int share, helped;
} Worker;

/* `shares` is at most the kernel's threads. */
Tasks tasks_plan(const Kernel *kernel, int64_t count, int64_t shares);
/* `work` calls worker_take until that is false. */
bool tasks_run(const Tasks *tasks, void (*work)(Worker *), const Kernel *kernel, void *const *operands, void *result,
               void *scratch);
bool worker_take(Worker *worker, int64_t *task);

static inline int64_t divide_up(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}

typedef struct {
    int64_t first, count;
} Range;

/* One of `parts` even parts. */
static inline Range range_part(Range whole, int64_t parts, int64_t index) {
    int64_t start = whole.count * index / parts;
    return (Range){whole.first + start, whole.count * (index + 1) / parts - start};
}
