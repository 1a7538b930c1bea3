/* Vectors of LANES elements, and what the compiler can do with them on any instruction set.
 *
 * The header of each set, x86.h or neon.h, defines the same few functions on top of these. All other code is shared. */
#pragma once

#include "base/dtype.h"

#include <stdint.h>
#include <string.h>

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Masks __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef float Quad __attribute__((vector_size(16)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));

#define INLINE static inline __attribute__((always_inline))

INLINE Floats load_floats(const void *memory) {
    Floats vector;
    memcpy(&vector, memory, sizeof vector);
    return vector;
}

INLINE void store_floats(void *memory, Floats vector) {
    memcpy(memory, &vector, sizeof vector);
}

INLINE Floats pick(Masks mask, Floats then, Floats otherwise) {
    return (Floats)((mask & (Masks)then) | (~mask & (Masks)otherwise));
}

INLINE Masks is_nan(Floats x) {
    return x != x; /* NOLINT(misc-redundant-expression) */
}
