/* What all the loops of the tiles use: products, loads and stores in either type. */
#pragma once

#include "base/arena.h"
#include "kernels/vector/math.h"
#include "kernels/vector/tiles.h"

enum { VECTOR = sizeof(Floats), LINE = 64, K_STEP_BYTES = 4 };
/* Where rows are paired, a step of a row is a whole vector. That of a panel is two halves, each with four neighbours
 * along the depth for every column. */
enum { PAIRED_STEP = VECTOR / 2, HALF_STEP = PAIRED_STEP / 2 };

/* Clang reads GCC's pragma as a count to unroll by, and then leaves shorter loops rolled and their sums in memory. */
#ifdef __clang__
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 32")
#endif

INLINE Floats add_products(Floats sums, Floats a, Floats b, DType type) {
#if NATIVE
    if (type == TYPE_BF16) return add_pair_products(sums, a, b);
#endif
    (void)type;
    return sums + a * b;
}

INLINE Halves narrowed(Floats x) {
#if NATIVE
    return natively_rounded(x);
#else
    return rounded_halves(x);
#endif
}

/* Cells that hold two bf16s each, widened. */
INLINE Floats first_of_pairs(Floats cells) {
    return (Floats)((Words)cells << 16);
}

INLINE Floats second_of_pairs(Floats cells) {
    return (Floats)((Words)cells & 0xFFFF0000);
}

INLINE int64_t size_of(DType type) {
    return type == TYPE_F32 ? 4 : 2;
}

INLINE int64_t vectors_for(int64_t count) {
    return (count + LANES - 1) / LANES;
}

/* Whether a part of a vector is loaded and stored as cheaply as a whole one. */
enum { MASKS_LANES = LANES == 16 };

/* These three touch no more than `count` bytes or elements. */
INLINE Floats load_bytes(const char *memory, int64_t count) {
    if (count >= VECTOR) return load_floats(memory);
#if LANES == 16
    return (Floats)_mm512_maskz_loadu_epi8((1ULL << count) - 1, memory);
#else
    Floats some = {0};
    memcpy(&some, memory, (size_t)count);
    return some;
#endif
}

INLINE Floats load_some(const char *memory, DType type, int64_t count) {
    if (count >= LANES) return load_vector(memory, type, 0);
    Floats some = load_bytes(memory, count * size_of(type));
    return load_vector(&some, type, 0);
}

INLINE void store_some(char *memory, DType type, int64_t count, Floats x) {
    if (count >= LANES && type == TYPE_F32) {
        store_floats(memory, x);
    } else if (count >= LANES) {
        Halves halves = narrowed(x);
        memcpy(memory, &halves, sizeof halves);
    } else {
#if LANES == 16
        __m512i some = type == TYPE_F32 ? (__m512i)x : _mm512_castsi256_si512((__m256i)narrowed(x));
        _mm512_mask_storeu_epi8(memory, (1ULL << count * size_of(type)) - 1, some);
#else
        Halves halves = narrowed(x);
        memcpy(memory, type == TYPE_F32 ? (void *)&x : &halves, (size_t)(count * size_of(type)));
#endif
    }
}
