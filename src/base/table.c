/* Open addressing over xxHash. */
#include "base/table.h"

#include <string.h>
#include <xxhash.h>

typedef struct TableEntry {
    const void *key;
    uint32_t size, hash;
    void *value;
} TableEntry;

uint64_t hash_bytes(const void *data, size_t size) {
    return XXH3_64bits(data, size);
}

void key_add(Key *key, Arena *arena, const void *data, size_t size) {
    if (!size) return;
    while ((size_t)key->count + size > (size_t)key->capacity)
        key->items = arena_grow(arena, key->items, key->capacity, &key->capacity, 1);
    memcpy(key->items + key->count, data, size);
    key->count += (int)size;
}

void key_add_sized(Key *key, Arena *arena, const void *data, size_t size) {
    KEY_ADD(key, arena, size);
    key_add(key, arena, data, size);
}

static TableEntry *probe(const Table *table, const void *key, size_t size, uint32_t hash) {
    for (size_t i = hash;; i++) {
        TableEntry *entry = &table->entries[i & (table->capacity - 1)];
        if (!entry->key || (entry->hash == hash && entry->size == size && !memcmp(entry->key, key, size))) return entry;
    }
}

static void grow(Table *table, Arena *arena) {
    Table larger = {.count = table->count, .capacity = MAX(2 * table->capacity, 8)};
    larger.entries = NEW_ARRAY(arena, TableEntry, larger.capacity);
    for (size_t i = 0; i < table->capacity; i++) {
        const TableEntry *entry = &table->entries[i];
        if (entry->key) *probe(&larger, entry->key, entry->size, entry->hash) = *entry;
    }
    *table = larger;
}

void **table_slot_bytes(Table *table, Arena *arena, const void *key, size_t size) {
    if (4 * table->count >= 3 * table->capacity) grow(table, arena);
    uint32_t hash = (uint32_t)hash_bytes(key, size);
    TableEntry *entry = probe(table, key, size, hash);
    if (!entry->key) {
        *entry = (TableEntry){.key = key, .size = (uint32_t)size, .hash = hash, .value = NULL};
        table->count++;
    }
    return &entry->value;
}

void *table_get_bytes(const Table *table, const void *key, size_t size) {
    return table->count ? probe(table, key, size, (uint32_t)hash_bytes(key, size))->value : NULL;
}

void **table_slot(Table *table, Arena *arena, const char *name) {
    return table_slot_bytes(table, arena, name, strlen(name));
}

void *table_get(const Table *table, const char *name) {
    return table_get_bytes(table, name, strlen(name));
}
