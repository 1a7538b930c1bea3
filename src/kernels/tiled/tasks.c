/* Runs of tasks that can be taken from at both ends. */
#include "kernels/tiled/tasks.h"

#include <stdatomic.h>

/* Looking at every other run would cost a large machine more than it saves. */
enum { MOST_HELPED = 3 };

/* CPUs fetch lines in pairs, so a counter has two on each side to itself. */
typedef struct Share {
    char before[2 * CACHE_LINE];
    _Atomic uint64_t taken; /* from the front in the lower half, from the back in the upper */
    Range tasks;
    char after[2 * CACHE_LINE];
} Share;

static void run_shares(void *argument, Range shares, int thread) {
    const Call *call = argument;
    const Tasks *tasks = call->kernel->state;
    for (int64_t share = shares.first; share < range_end(shares); share++)
        tasks->work(&(Worker){.call = call, .scratch = own_scratch(call, thread), .share = (int)share});
}

static bool tasks_run(Call *call, Error *error) {
    (void)error;
    const Kernel *kernel = call->kernel;
    const Tasks *tasks = kernel->state;
    for (int i = 0; i < tasks->shares; i++) atomic_store_explicit(&tasks->left[i].taken, 0, memory_order_relaxed);
    parallel_for(kernel->threads, tasks->shares, run_shares, call);
    return true;
}

void tasks_plan(Kernel *kernel, void (*work)(Worker *), int64_t count, int64_t shares) {
    Tasks *tasks = kernel->state;
    *tasks = (Tasks){.work = work,
                     .count = count,
                     .shares = (int)MIN(shares, count),
                     .left = NEW_ARRAY(kernel->arena, Share, shares)};
    for (int i = 0; i < tasks->shares; i++) tasks->left[i].tasks = range_part((Range){0, count}, tasks->shares, i);
    kernel->run = tasks_run;
}

bool worker_take(Worker *worker, int64_t *task) {
    const Tasks *tasks = worker->call->kernel->state;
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
