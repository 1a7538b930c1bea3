/* Memory that is freed all at once, and growable lists in it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A zeroed Arena is empty and ready. */
typedef struct {
    struct ArenaBlock *blocks;
    char *next;
    size_t left;
} Arena;

typedef struct {
    const uint8_t *data;
    size_t size;
} Bytes;

static inline bool bytes_overlap(Bytes a, Bytes b) {
    uintptr_t first = (uintptr_t)a.data, second = (uintptr_t)b.data;
    return a.size && b.size && first < second + b.size && second < first + a.size;
}

/* Zeroed memory for bookkeeping; aborts if there is none. Sizes that a file dictates go to arena_try_alloc. */
void *arena_alloc(Arena *arena, size_t size) __attribute__((returns_nonnull));
/* Zeroed memory, or NULL. */
void *arena_try_alloc(Arena *arena, size_t size);
void *arena_copy(Arena *arena, const void *data, size_t size) __attribute__((returns_nonnull));
char *arena_strndup(Arena *arena, const char *text, size_t length) __attribute__((returns_nonnull));
char *arena_strdup(Arena *arena, const char *text) __attribute__((returns_nonnull));
char *arena_printf(Arena *arena, const char *format, ...) __attribute__((format(printf, 2, 3), returns_nonnull));
void arena_free(Arena *arena);

/* Returns `items`, moved if need be so that one more fits. */
void *arena_grow(Arena *arena, void *items, int count, int *capacity, size_t item_size)
    __attribute__((returns_nonnull));

#define NEW(arena, Type) ((Type *)arena_alloc(arena, sizeof(Type)))
#define NEW_ARRAY(arena, Type, count) ((Type *)arena_alloc(arena, sizeof(Type) * (size_t)(count)))

#define LIST(Type)                                                                                                     \
    struct {                                                                                                           \
        Type *items;                                                                                                   \
        int count, capacity;                                                                                           \
    }
#define PUSH(arena, list, ...)                                                                                         \
    ((list).items = arena_grow(arena, (list).items, (list).count, &(list).capacity, sizeof *(list).items),             \
     (list).items[(list).count] = (__VA_ARGS__), (list).count++)

typedef LIST(const char *) Strings;

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
/* For qsort. */
#define COMPARE(a, b) ((a) < (b) ? -1 : (a) > (b) ? 1 : 0)
