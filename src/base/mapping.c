/* A change shows in the file's size or time. A read past a new end raises SIGBUS, which is answered with zeros. */
#include "base/mapping.h"

#include "base/file.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>

/* The handler may walk the list at any time, so entries are reused and never freed. */
struct Mapping {
    atomic_bool is_taken, is_torn;
    _Atomic(const uint8_t *) data;
    atomic_size_t size;
    char *path; /* a descriptor for each of a model's thousand side files would be too many */
    struct stat status;
    Mapping *next;
};

static _Atomic(Mapping *) mappings;
static struct sigaction previous_action;

static void pass_on(int number, siginfo_t *info, void *context) {
    if (previous_action.sa_flags & SA_SIGINFO) {
        previous_action.sa_sigaction(number, info, context);
    } else if (previous_action.sa_handler != SIG_DFL && previous_action.sa_handler != SIG_IGN) {
        previous_action.sa_handler(number);
    } else {
        sigaction(number, &previous_action, NULL);
        raise(number);
    }
}

static void on_bus_error(int number, siginfo_t *info, void *context) {
    for (Mapping *mapping = mappings; mapping && info->si_code == BUS_ADRERR; mapping = mapping->next) {
        void *data = (void *)mapping->data;
        if (!data || (uintptr_t)info->si_addr - (uintptr_t)data >= mapping->size) continue;
        mapping->is_torn = true;
        if (mmap(data, mapping->size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED) return;
    }
    pass_on(number, info, context);
}

static void install_handler(void) {
    sigaction(SIGBUS, &(struct sigaction){.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK},
              &previous_action);
}

static Mapping *take_entry(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, install_handler);
    for (Mapping *mapping = mappings; mapping; mapping = mapping->next)
        if (!atomic_exchange(&mapping->is_taken, true)) return mapping;

    Mapping *mapping = calloc(1, sizeof *mapping);
    if (!mapping) abort();
    mapping->is_taken = true;
    mapping->next = mappings;
    while (!atomic_compare_exchange_weak(&mappings, &mapping->next, mapping)) continue;
    return mapping;
}

/* Files are stamped by a coarse clock, so a write within the same tick as the last one would not show. */
static void outwait_tick(struct timespec modified) {
    struct timespec now, tick;
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    clock_getres(CLOCK_REALTIME_COARSE, &tick);
    if (now.tv_sec == modified.tv_sec && now.tv_nsec == modified.tv_nsec) nanosleep(&tick, NULL);
}

bool mapping_open(const char *path, Mapping **made, Bytes *bytes, Error *error) {
    struct stat status = {0};
    if (!stat(path, &status)) outwait_tick(status.st_mtim);
    if (!file_map(path, bytes, error)) return false;

    Mapping *mapping = *made = take_entry();
    mapping->path = realpath(path, NULL);
    mapping->status = status;
    mapping->is_torn = false;
    mapping->size = bytes->size;
    mapping->data = bytes->data;
    return true;
}

void mapping_close(Mapping *mapping) {
    file_unmap((Bytes){atomic_exchange(&mapping->data, NULL), mapping->size});
    free(mapping->path);
    mapping->is_taken = false;
}

/* A file that has been deleted, or replaced by a rename, lives on as it was. */
bool mapping_is_intact(const Mapping *mapping) {
    const struct stat *then = &mapping->status;
    struct stat now;
    if (mapping->is_torn) return false;
    if (!mapping->path || stat(mapping->path, &now) || now.st_dev != then->st_dev || now.st_ino != then->st_ino)
        return true;
    return now.st_size == then->st_size && now.st_mtim.tv_sec == then->st_mtim.tv_sec &&
           now.st_mtim.tv_nsec == then->st_mtim.tv_nsec;
}
