/* A hash table from names, or any bytes, to pointers. Keys are not copied. */
#pragma once

#include "base/arena.h"

/* A zeroed Table is empty and ready. */
typedef struct {
    struct TableEntry *entries;
    size_t count, capacity;
} Table;

/* The place of the key's value, which is NULL at first. It moves when another key is added. */
void **table_slot_bytes(Table *table, Arena *arena, const void *key, size_t size);
void *table_get_bytes(const Table *table, const void *key, size_t size);
void **table_slot(Table *table, Arena *arena, const char *name);
void *table_get(const Table *table, const char *name);

uint64_t hash_bytes(const void *data, size_t size);

/* A key that is put together from pieces. A zeroed one is empty. */
typedef LIST(uint8_t) Key;
void key_add(Key *key, Arena *arena, const void *data, size_t size);
/* The same after its size, so that pieces of any length cannot run together. */
void key_add_sized(Key *key, Arena *arena, const void *data, size_t size);
#define KEY_ADD(key, arena, object) key_add(key, arena, &(object), sizeof(object))
