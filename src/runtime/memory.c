/* The memory planner: one sweep over the steps, putting each storage in the lowest gap that holds it. Low addresses
 * are thus reused at once, while they are still in the cache. */
#include "runtime/schedule.h"

enum { MANY = 4096, TINY = 1024 };

/* The sweep costs the number of live storages at each step, so among many the tiny ones just get places of their own.
 */
static bool is_set_apart(const Storage *storage, int count) {
    return count > MANY && storage->size <= TINY;
}

/* The storages come in the order of their first steps. */
void schedule_plan_memory(Schedule *schedule) {
    Storage *const *storages = schedule->planned.items;
    const int count = schedule->planned.count;
    Arena arena = {0};
    Storage **live = NEW_ARRAY(&arena, Storage *, count); /* by offset */
    int live_count = 0;
    size_t total = 0;
    for (int i = 0; i < count; i++) {
        Storage *storage = storages[i];
        if (is_set_apart(storage, count)) continue;
        int kept = 0, at = 0;
        for (int j = 0; j < live_count; j++)
            if (live[j]->last >= storage->first) live[kept++] = live[j];

        /* Into the first hole that is large enough. */
        storage->offset = 0;
        for (; at < kept; at++) {
            if (storage->offset + storage->size <= live[at]->offset) break;
            storage->offset = align_up(live[at]->offset + live[at]->size, STORAGE_ALIGNMENT);
        }
        memmove(live + at + 1, live + at, (size_t)(kept - at) * sizeof(Storage *));
        live[at] = storage;
        live_count = kept + 1;
        total = MAX(total, storage->offset + storage->size);
    }
    for (int i = 0; i < count; i++) {
        if (!is_set_apart(storages[i], count)) continue;
        storages[i]->offset = align_up(total, STORAGE_ALIGNMENT);
        total = storages[i]->offset + storages[i]->size;
    }
    arena_free(&arena);
    schedule->buffer_size = total;
}
