/* Reading both versions of cgroups. The names of their folders differ between systems, so the mounts are asked. */
#include "base/cgroup.h"

#include "base/arena.h"
#include "base/text.h"

#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The pieces of a small file between any of `separators`; none if it cannot be read. */
static Strings read_pieces(const char *path, const char *separators, Arena *arena) {
    Strings pieces = {0};
    FILE *file = fopen(path, "re");
    if (!file) return pieces;
    char *text = NULL;
    if (getdelim(&text, &(size_t){0}, '\0', file) > 0) text_split(arena, text, separators, &pieces);
    free(text);
    fclose(file);
    return pieces;
}

/* NaN if the file has no such word, or it is no positive number: "max" and -1 both mean no limit. */
static double read_number(const char *folder, const char *name, int word, Arena *arena) {
    Strings words = read_pieces(arena_printf(arena, "%s/%s", folder, name), " \n", arena);
    int64_t number;
    return word < words.count && text_to_int(words.items[word], &number) && number > 0 ? (double)number : NAN;
}

/* A folder has the files of only one version. */
static void tighten(CgroupLimits *limits, const char *folder, Arena *arena) {
    double cores = read_number(folder, "cpu.max", 0, arena) / read_number(folder, "cpu.max", 1, arena);
    double old_cores =
        read_number(folder, "cpu.cfs_quota_us", 0, arena) / read_number(folder, "cpu.cfs_period_us", 0, arena);
    double bytes = read_number(folder, "memory.max", 0, arena);
    double old_bytes = read_number(folder, "memory.limit_in_bytes", 0, arena);
    limits->cores = fmin(limits->cores, fmin(cores, old_cores));
    limits->bytes = fmin(limits->bytes, fmin(bytes, old_bytes));
}

/* The process's path in the hierarchy with these controllers, which version 2 has none of; or NULL. A line of
 * `membership` is "ID:CONTROLLERS:PATH". */
static const char *find_path(const Strings *membership, const Strings *controllers, Arena *arena) {
    for (int i = 0; i < membership->count; i++) {
        char *rest = arena_strdup(arena, membership->items[i]);
        strsep(&rest, ":");
        char *own = strsep(&rest, ":");
        if (!rest) continue;
        if (controllers->count ? strings_contain(controllers, strsep(&own, ",")) : !*own) return rest;
    }
    return NULL;
}

/* A mount is "ID PARENT DEVICE ROOT FOLDER ... - TYPE SOURCE OPTIONS". In a container only its top may exist. */
static void read_mount(const char *line, const Strings *membership, CgroupLimits *limits, Arena *arena) {
    enum { ROOT = 3, FOLDER, FEWEST_WORDS = 10 };
    Strings words = {0}, controllers = {0}, components = {0};
    if (!strstr(line, " - cgroup")) return;
    text_split(arena, line, " ", &words);
    if (words.count < FEWEST_WORDS) return;
    if (!strstr(line, " - cgroup2 ")) text_split(arena, words.items[words.count - 1], ",", &controllers);
    const char *path = find_path(membership, &controllers, arena), *root = words.items[ROOT];
    if (!path) return;

    text_split(arena, strncmp(path, root, strlen(root)) ? path : path + strlen(root), "/", &components);
    const char *folder = words.items[FOLDER];
    tighten(limits, folder, arena);
    for (int i = 0; i < components.count; i++) {
        folder = arena_printf(arena, "%s/%s", folder, components.items[i]);
        tighten(limits, folder, arena);
    }
}

CgroupLimits cgroup_read_limits(const char *membership, const char *mounts) {
    Arena arena = {0};
    Strings groups = read_pieces(membership, "\n", &arena), lines = read_pieces(mounts, "\n", &arena);
    CgroupLimits limits = {.cores = INFINITY, .bytes = INFINITY};
    for (int i = 0; i < lines.count; i++) read_mount(lines.items[i], &groups, &limits, &arena);
    arena_free(&arena);
    return limits;
}

static CgroupLimits own_limits;

static void read_own_limits(void) {
    own_limits = cgroup_read_limits("/proc/self/cgroup", "/proc/self/mountinfo");
}

CgroupLimits cgroup_limits(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_own_limits);
    return own_limits;
}
