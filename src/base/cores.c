/* Giving way on a busy machine.
 *
 * OpenMP's threads spin at the end of each region. If one of them has lost its core, the others spin for a whole time
 * slice, and a run of a hundred regions takes a hundred slices. A library cannot change how long they spin, but it can
 * use fewer: the kernel tells each thread how long it has waited for a core. */
#include "base/cores.h"

#include "base/arena.h"
#include "base/cgroup.h"
#include "base/clock.h"
#include "base/parallel.h"

#include <math.h>
#include <omp.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* In seconds. A window spans several time slices. Each retry costs two windows, so the pauses between them grow. */
static const double WINDOW = 0.02, FIRST_PAUSE = 0.25, LONGEST_PAUSE = 4;

/* So many crowded windows in a row may be a passing process, or another pool that has just worked: ONNX Runtime's
 * threads spin for 50 ms. On a machine that was crowded a moment ago, one is all that is allowed. */
enum { PASSING_WINDOWS = 6 };

static int cores_within_quota(int cores) {
    return (int)fmin(cores, ceil(cgroup_limits().cores));
}

/* OpenMP's default is the affinity at the time when it was loaded. */
static int threads_at_load;

__attribute__((constructor)) static void note_threads_at_load(void) {
    threads_at_load = omp_get_max_threads();
}

int cores_allowed(void) {
    int threads = omp_get_max_threads();
    if (getenv("OMP_NUM_THREADS")) return threads;
    int cores = omp_get_num_procs();
    return cores_within_quota(threads == threads_at_load ? cores : MIN(threads, cores));
}

/* OpenMP keeps a pool for each thread that calls it, so these belong to that thread too. */
static _Thread_local Backoff own_backoff;
static _Thread_local double window_start;

int cores_free(int wanted) {
    int cores = (wanted ? cores_within_quota(wanted) : cores_allowed()) - own_backoff.given_up;
    return MAX(cores, 1);
}

void backoff_update(Backoff *backoff, int threads, int starved, double now) {
    bool crowded = starved && threads > 1;
    backoff->crowded_windows = crowded ? backoff->crowded_windows + 1 : 0;

    /* At most half go at once, since the other side gives way too. */
    bool retry_failed = now < backoff->retry_at + backoff->pause;
    if (backoff->crowded_windows > (retry_failed ? 1 : PASSING_WINDOWS)) {
        backoff->pause = retry_failed ? fmin(2 * backoff->pause, LONGEST_PAUSE) : FIRST_PAUSE;
        backoff->retry_at = now + backoff->pause;
        backoff->given_up += MIN(starved, threads / 2);
        backoff->crowded_windows = 0;
    } else if (now >= backoff->retry_at) {
        backoff->given_up = 0;
    }
}

/* A thread that shares its core with one other waits half of the time; a third leaves room for the rounding of slices.
 */
static void count_if_starved(void *starved, Range part, int thread) {
    (void)part, (void)thread;
    static _Thread_local double ran_before, waited_before;
    char line[128];
    FILE *file = fopen("/proc/thread-self/schedstat", "re");
    if (!file) return;
    bool has_line = fgets(line, sizeof line, file);
    fclose(file);
    if (!has_line) return;

    char *rest;
    double ran = 1e-9 * (double)strtoull(line, &rest, 10);
    double waited = 1e-9 * (double)strtoull(rest, NULL, 10);
    double ready = (ran - ran_before) + (waited - waited_before);
    if (waited - waited_before > fmax(ready, WINDOW) / 3) atomic_fetch_add((atomic_int *)starved, 1);
    ran_before = ran;
    waited_before = waited;
}

void cores_observe(int threads, double started) {
    /* So short a run has waited for nobody, and asking would set threads spinning that it may never have woken. */
    static const double UNHINDERED = 100e-6;
    double now = clock_seconds();
    if (now < window_start + WINDOW || (threads > 1 && now < started + UNHINDERED)) return;
    atomic_int starved = 0;
    if (threads > 1) parallel_for(threads, threads, count_if_starved, &starved);
    window_start = clock_seconds();
    backoff_update(&own_backoff, threads, starved, window_start);
}
