/* Runs of tasks that can be taken from at both ends. */
#include "kernels/tiled/tasks.h"

#include "kernels/internal.h"

#include <stdatomic.h>

/* Looking at every other run would cost a large machine more than it saves. */
enum { MOST_HELPED = 3 };

typedef struct Share {
    _Atomic uint64_t taken; /* from the front in the lower half, from the back in the upper */
    Range tasks;
    char apart[2 * CACHE_LINE];
} Share;

static bool tasks_run(const Kernel *kernel, void *const *operands, void *const *results, void *scratch, Error *error) {
    (void)error;
    const Tasks *tasks = kernel->tasks;
    for (int i = 0; i < tasks->shares; i++) atomic_store_explicit(&tasks->left[i].taken, 0, memory_order_relaxed);
#pragma omp parallel for schedule(static) num_threads(kernel->threads) if (tasks->shares > 1)
    for (int share = 0; share < tasks->shares; share++)
        tasks->work(&(Worker){kernel, operands, results[0], own_scratch(kernel, scratch), share});
    return true;
}

void tasks_plan(Kernel *kernel, void (*work)(Worker *), int64_t count, int64_t shares) {
    Tasks tasks = {work, count, (int)MIN(shares, count), NEW_ARRAY(kernel->arena, Share, shares)};
    for (int i = 0; i < tasks.shares; i++) tasks.left[i].tasks = range_part((Range){0, count}, tasks.shares, i);
    kernel->tasks = arena_copy(kernel->arena, &tasks, sizeof tasks);
    kernel->run = tasks_run;
}

bool worker_take(Worker *worker, int64_t *task) {
    const Tasks *tasks = worker->kernel->tasks;
    for (; worker->helped <= MIN(MOST_HELPED, tasks->shares - 1); worker->helped++) {
        Share *share = &tasks->left[(worker->share + worker->helped) % tasks->shares];
        uint64_t taken =
            atomic_fetch_add_explicit(&share->taken, worker->helped ? 1ULL << 32 : 1, memory_order_relaxed);
        int64_t front = (int64_t)(taken & UINT32_MAX), back = (int64_t)(taken >> 32);
        *task = share->tasks.first + (worker->helped ? share->tasks.count - 1 - back : front);
        if (front + back < share->tasks.count) return true;
    }
    return false;
}
