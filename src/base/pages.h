/* Large buffers, on huge pages where the system allows: streaming weights is otherwise bound by TLB misses. */
#pragma once

#include "base/error.h"

#include <stddef.h>

/* A zeroed Pages is empty. */
typedef struct {
    char *data;
    size_t size;
} Pages;

/* Makes room for `size` bytes. If that takes a new buffer, the old contents are lost. */
bool pages_reserve(Pages *pages, size_t size, Error *error);
void pages_free(Pages *pages);

static inline size_t align_up(size_t size, size_t alignment) {
    return (size + alignment - 1) / alignment * alignment;
}
