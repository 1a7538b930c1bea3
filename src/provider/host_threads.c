/* Getting on with ONNX Runtime's threads.
 *
 * Its API tells neither how many a session has, nor lets us stop them from spinning while ours work. But it runs a
 * parallel loop for us. So we give each of them an item in which it sleeps until we are done, and count who comes. */
#include "provider/provider.h"

#include <pthread.h>
#include <sched.h>
#include <time.h>

typedef struct {
    HostThreads *host;
    HostedWork *work;
    void *argument;
    OrtStatus *status;
    pthread_t caller;
    int cores;

    pthread_mutex_t lock;
    pthread_cond_t has_come, is_over;
    int present; /* the caller included */
    bool is_done;
} Meeting;

static int count_cores(void) {
    cpu_set_t cores;
    return sched_getaffinity(0, sizeof cores, &cores) ? CPU_SETSIZE : CPU_COUNT(&cores);
}

/* The lock is held. One that comes too late is counted in a later run. */
static void wait_for_all(Meeting *meeting) {
    enum { PATIENCE_NS = 1000 * 1000, SECOND_NS = 1000 * 1000 * 1000 };
    for (int before = 0; meeting->present > before && meeting->present < meeting->cores;) {
        struct timespec limit;
        clock_gettime(CLOCK_REALTIME, &limit);
        limit.tv_sec += (limit.tv_nsec + PATIENCE_NS) / SECOND_NS;
        limit.tv_nsec = (limit.tv_nsec + PATIENCE_NS) % SECOND_NS;
        before = meeting->present;
        pthread_cond_timedwait(&meeting->has_come, &meeting->lock, &limit);
    }
}

/* The lock is held. */
static int note_present(const Meeting *meeting) {
    int found = atomic_load(&meeting->host->found);
    while (found < meeting->present && !atomic_compare_exchange_weak(&meeting->host->found, &found, meeting->present))
        continue;
    return found < meeting->present ? meeting->present : found;
}

static void lead(Meeting *meeting) {
    if (!atomic_load(&meeting->host->found)) wait_for_all(meeting);
    int threads = note_present(meeting);
    pthread_mutex_unlock(&meeting->lock);

    meeting->status = meeting->work(meeting->argument, threads);
    pthread_mutex_lock(&meeting->lock);
    note_present(meeting);
    meeting->is_done = true;
    pthread_cond_broadcast(&meeting->is_over);
}

static void sleep_through(Meeting *meeting) {
    meeting->present++;
    pthread_cond_signal(&meeting->has_come);
    while (!meeting->is_done) pthread_cond_wait(&meeting->is_over, &meeting->lock);
}

static void attend(void *argument, size_t item) {
    (void)item;
    Meeting *meeting = argument;
    pthread_mutex_lock(&meeting->lock);
    if (!meeting->is_done) {
        if (pthread_equal(pthread_self(), meeting->caller))
            lead(meeting);
        else
            sleep_through(meeting);
    }
    pthread_mutex_unlock(&meeting->lock);
}

/* There are as many items as cores. ONNX Runtime wakes one thread fewer at most, so one item is left for the caller. */
static OrtStatus *meet(Meeting *meeting, const OrtKernelContext *call) {
    pthread_mutex_init(&meeting->lock, NULL);
    pthread_cond_init(&meeting->has_come, NULL);
    pthread_cond_init(&meeting->is_over, NULL);
    OrtStatus *status = ort->KernelContext_ParallelFor(call, attend, (size_t)meeting->cores, 0, meeting);
    pthread_cond_destroy(&meeting->is_over);
    pthread_cond_destroy(&meeting->has_come);
    pthread_mutex_destroy(&meeting->lock);
    return status ? status : meeting->status;
}

OrtStatus *host_threads_yield(HostThreads *host, const OrtKernelContext *call, HostedWork *work, void *argument) {
    /* A meeting wakes the pool, which then spins. So where it has no work, it is counted again ever more seldom. */
    unsigned run = atomic_fetch_add(&host->runs, 1);
    int found = atomic_load(&host->found);
    bool counts = !(run & (run - 1)) || !found, is_busy = host->has_work && found > 1;
    int cores = counts || is_busy ? count_cores() : 0;
    if (!is_busy && found >= cores) return work(argument, found);

    Meeting meeting = {
        .host = host, .work = work, .argument = argument, .caller = pthread_self(), .cores = cores, .present = 1};
    return meet(&meeting, call);
}
