/* The memory planner: one sweep over the steps, putting each storage in the lowest gap that holds it. Low addresses
 * are thus reused at once, while they are still in the cache. */
#include "runtime/internal.h"

enum { ALIGNMENT = 64 };

/* The storages come in the order of their first steps. */
size_t plan_memory(Storage *const *storages, int count) {
    Arena arena = {0};
    Storage **live = NEW_ARRAY(&arena, Storage *, count); /* by offset */
    int live_count = 0;
    size_t total = 0;
    for (int i = 0; i < count; i++) {
        Storage *storage = storages[i];
        int kept = 0, at = 0;
        for (int j = 0; j < live_count; j++)
            if (live[j]->last >= storage->first) live[kept++] = live[j];
        for (storage->offset = 0; at < kept && storage->offset + storage->size > live[at]->offset; at++)
            storage->offset = align_up(live[at]->offset + live[at]->size, ALIGNMENT);
        memmove(live + at + 1, live + at, (size_t)(kept - at) * sizeof(Storage *));
        live[at] = storage;
        live_count = kept + 1;
        total = MAX(total, storage->offset + storage->size);
    }
    arena_free(&arena);
    return total;
}
