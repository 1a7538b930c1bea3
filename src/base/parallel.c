/* OpenMP, made to keep its word. */
#include "base/parallel.h"

#include "base/arena.h"
#include "base/clock.h"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>
#include <stdlib.h>

/* This thread came through a fork without the threads that OpenMP has in its books for it. */
static _Thread_local bool is_orphan;

void parallel_for(int threads, int64_t count, ParallelBody *body, void *argument) {
    Range whole = {0, count};
    if (threads <= 1 || count <= 1 || is_orphan) {
        body(argument, whole, 0);
        return;
    }
    /* The whole team comes even for little work, since libgomp ends the threads that a region leaves out. */
#pragma omp parallel num_threads(threads)
    {
        Range part = range_part(whole, omp_get_num_threads(), omp_get_thread_num());
        if (part.count) body(argument, part, omp_get_thread_num());
    }
}

static void *wait_for_gate(void *gate) {
    pthread_mutex_lock(gate);
    pthread_mutex_unlock(gate);
    return NULL;
}

/* How many more threads can live at once, up to `wanted`. glibc keeps their stacks for the next ones. */
static int count_startable(int wanted) {
    pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
    pthread_t *threads = calloc((size_t)wanted, sizeof *threads);
    int started = 0;
    pthread_mutex_lock(&gate);
    while (threads && started < wanted && !pthread_create(&threads[started], NULL, wait_for_gate, &gate)) started++;
    pthread_mutex_unlock(&gate);
    for (int i = 0; i < started; i++) pthread_join(threads[i], NULL);
    free(threads);
    return started;
}

/* libgomp ends the process if it cannot start a thread, so that is tried before a team grows. A team that is dismissed
 * after each run is trusted for a second. */
static _Thread_local int proven_threads = 1;
static _Thread_local double dismissed_at;

static int prove_threads(int wanted) {
    if (dismissed_at && clock_seconds() > dismissed_at + 1) proven_threads = 1;
    dismissed_at = 0;
    proven_threads = wanted <= proven_threads ? wanted : proven_threads + count_startable(wanted - proven_threads);
    return proven_threads;
}

Team team_enter(int wanted) {
    Team team = {.outer_threads = omp_get_max_threads(), .outer_dynamic = omp_get_dynamic()};
    bool may_branch = !omp_in_parallel() && omp_get_max_active_levels() > 0 && !is_orphan;
    int granted = may_branch ? MIN(wanted, omp_get_thread_limit()) : 1;
    team.threads = granted > 1 ? prove_threads(granted) : 1;
    if (team.threads < granted)
        team.shortage = "some threads cannot be started, which is slow; raise the limit on processes or memory";
    if (is_orphan && wanted > 1)
        team.shortage = "after a fork, this runs on one thread, which is slow: another library has loaded an old "
                        "OpenMP. A thread that the child starts has all cores";
    omp_set_dynamic(false);
    omp_set_num_threads(team.threads);
    return team;
}

void team_leave(Team team) {
    omp_set_dynamic(team.outer_dynamic);
    omp_set_num_threads(team.outer_threads);
}

void team_dismiss(void) {
    omp_pause_resource_all(omp_pause_soft);
    dismissed_at = clock_seconds();
}

static void become_orphan(void) {
    is_orphan = true;
}

/* A libgomp that was loaded before ours serves our regions. That of PyTorch's older wheels cannot end its threads, and
 * the call for that then goes to ours, which has none. */
static bool can_dismiss(void) {
    Dl_info dismisser, employer;
    return !dladdr((void *)omp_pause_resource_all, &dismisser) || !dladdr((void *)omp_get_thread_num, &employer) ||
           dismisser.dli_fbase == employer.dli_fbase;
}

/* A child has none of its parent's other threads, and would wait for them forever. So they end before a fork. */
__attribute__((constructor)) static void prepare_for_forks(void) {
    pthread_atfork(team_dismiss, NULL, can_dismiss() ? NULL : become_orphan);
}
