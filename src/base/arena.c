/* A bump allocator over a chain of blocks. */
#include "base/arena.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ALIGNMENT = 16, BLOCK_SIZE = 32 * 1024 };

/* A sanitizer sees an overflow only if each allocation has a block of its own. */
#ifdef SANITIZED
enum { LARGEST_SHARED = 0 };
#else
enum { LARGEST_SHARED = BLOCK_SIZE / 8 };
#endif

typedef struct ArenaBlock {
    struct ArenaBlock *next;
    _Alignas(ALIGNMENT) char bytes[];
} ArenaBlock;

static char *add_block(Arena *arena, size_t size) {
    ArenaBlock *block = size < SIZE_MAX / 2 ? calloc(1, sizeof *block + size) : NULL;
    if (!block) return NULL;
    block->next = arena->blocks;
    arena->blocks = block;
    return block->bytes;
}

void *arena_try_alloc(Arena *arena, size_t size) {
    if (size > LARGEST_SHARED) return add_block(arena, size);
    size = (MAX(size, 1) + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (size > arena->left) {
        char *fresh = add_block(arena, BLOCK_SIZE);
        if (!fresh) return NULL;
        arena->next = fresh;
        arena->left = BLOCK_SIZE;
    }
    arena->next += size;
    arena->left -= size;
    return arena->next - size;
}

void *arena_alloc(Arena *arena, size_t size) {
    void *memory = arena_try_alloc(arena, size);
    if (!memory) abort();
    return memory;
}

void *arena_copy(Arena *arena, const void *data, size_t size) {
    void *copy = arena_alloc(arena, size);
    return size ? memcpy(copy, data, size) : copy;
}

char *arena_strndup(Arena *arena, const char *text, size_t length) {
    char *copy = arena_alloc(arena, length + 1);
    return length ? memcpy(copy, text, length) : copy;
}

char *arena_strdup(Arena *arena, const char *text) {
    return arena_strndup(arena, text, strlen(text));
}

char *arena_printf(Arena *arena, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t size = (size_t)vsnprintf(NULL, 0, format, arguments) + 1;
    va_end(arguments);
    char *text = arena_alloc(arena, size);
    va_start(arguments, format);
    vsnprintf(text, size, format, arguments);
    va_end(arguments);
    return text;
}

void *arena_grow(Arena *arena, void *items, int count, int *capacity, size_t item_size) {
    if (count < *capacity) return items;
    *capacity = MAX(2 * count, 4);
    void *larger = arena_alloc(arena, (size_t)*capacity * item_size);
    return count ? memcpy(larger, items, (size_t)count * item_size) : larger;
}

void arena_free(Arena *arena) {
    for (ArenaBlock *block = arena->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *arena = (Arena){0};
}
