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

/* Mixes bytes into a running hash. */
uint64_t hash_bytes(uint64_t hash, const void *data, size_t size);
#define HASH(hash, object) hash_bytes(hash, &(object), sizeof(object))
