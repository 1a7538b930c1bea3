/* Those who hold forks share a lock, and a fork takes it alone. */
#include "base/forks.h"

#include <pthread.h>
#include <stdbool.h>
#include <time.h>

static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;
static _Thread_local int depth;
static _Thread_local bool has_lock;

void forks_hold(void) {
    if (!depth++) pthread_rwlock_rdlock(&lock);
}

void forks_release(void) {
    if (!--depth) pthread_rwlock_unlock(&lock);
}

/* A holder may be in a callback that waits for the forking thread, so the fork does not wait forever. */
static void before_fork(void) {
    enum { PATIENCE_SECONDS = 10 };
    struct timespec limit;
    clock_gettime(CLOCK_REALTIME, &limit);
    limit.tv_sec += PATIENCE_SECONDS;
    has_lock = !depth && !pthread_rwlock_timedwrlock(&lock, &limit);
}

static void in_parent(void) {
    if (has_lock) pthread_rwlock_unlock(&lock);
}

static void in_child(void) {
    pthread_rwlock_init(&lock, NULL);
    if (depth) pthread_rwlock_rdlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(before_fork, in_parent, in_child);
}
