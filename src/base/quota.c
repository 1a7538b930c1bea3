/* The CPU quota of a container. It shows all of its host's cores, and stops threads that use more than their share. */
#include "base/arena.h"
#include "base/cores.h"
#include "base/text.h"

#include <limits.h>
#include <math.h>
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

static double quota_of(const char *folder, bool unified, Arena *arena) {
    if (unified) return read_number(folder, "cpu.max", 0, arena) / read_number(folder, "cpu.max", 1, arena);
    return read_number(folder, "cpu.cfs_quota_us", 0, arena) / read_number(folder, "cpu.cfs_period_us", 0, arena);
}

/* `line` is "ID:CONTROLLERS:PATH", without controllers in version 2. In a container only the top of the path may exist.
 */
static double quota_along(char *line, const char *root, Arena *arena) {
    strsep(&line, ":");
    const char *controllers = strsep(&line, ":");
    if (!line) return INFINITY;
    bool unified = !*controllers;
    Strings names = {0};
    text_split(arena, controllers, ",", &names);
    if (!unified && !strings_contain(&names, "cpu")) return INFINITY;

    Strings components = {0};
    text_split(arena, line, "/", &components);
    const char *folder = arena_printf(arena, "%s/%s", root, controllers);
    double lowest = quota_of(folder, unified, arena);
    for (int i = 0; i < components.count; i++) {
        folder = arena_printf(arena, "%s/%s", folder, components.items[i]);
        lowest = fmin(lowest, quota_of(folder, unified, arena));
    }
    return lowest;
}

int cores_in_quota(const char *membership, const char *root) {
    Arena arena = {0};
    Strings lines = read_pieces(membership, "\n", &arena);
    double lowest = INT_MAX;
    for (int i = 0; i < lines.count; i++)
        lowest = fmin(lowest, quota_along(arena_strdup(&arena, lines.items[i]), root, &arena));
    arena_free(&arena);
    return (int)ceil(lowest);
}
