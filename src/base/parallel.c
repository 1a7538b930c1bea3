/* OpenMP, made to keep its word. */
#include "base/parallel.h"

#include "base/arena.h"

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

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

Team team_enter(int wanted) {
    Team team = {.outer_threads = omp_get_max_threads(), .outer_dynamic = omp_get_dynamic()};
    bool may_branch = !omp_in_parallel() && omp_get_max_active_levels() > 0 && !is_orphan;
    team.lost_to_fork = is_orphan && wanted > 1;
    team.threads = may_branch ? MIN(wanted, omp_get_thread_limit()) : 1;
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
