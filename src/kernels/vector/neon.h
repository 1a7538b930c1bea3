/* What the vector code needs of NEON, with or without bf16 instructions. x86.h says what each function is for. */
#pragma once

#include <arm_neon.h>

#define LANES 4
#define REGISTERS 32
#define ISA_NAME "neon"

#include "kernels/vector/lanes.h"

INLINE Floats splat(float value) {
    return (Floats){value, value, value, value};
}

INLINE uint16x4_t load_halves(const void *memory) {
    uint16x4_t halves;
    memcpy(&halves, memory, sizeof halves);
    return halves;
}

INLINE Floats load_bf16(const void *memory) {
    return (Floats)vshll_n_u16(load_halves(memory), 16);
}

INLINE Halves lower_halves(Words words) {
    return (Halves)vmovn_u32((uint32x4_t)words);
}

INLINE Floats load_f16(const void *memory) {
    return (Floats)vcvt_f32_f16(vreinterpret_f16_u16(load_halves(memory)));
}

INLINE void store_f16(void *memory, Floats x) {
    const float16x4_t halves = vcvt_f16_f32((float32x4_t)x);
    memcpy(memory, &halves, sizeof halves);
}

/* FMAX and FMAXNM would treat NaN and the two zeros otherwise. */
INLINE Floats max_or_second(Floats a, Floats b) {
    return pick(a > b, a, b);
}

INLINE Floats min_or_second(Floats a, Floats b) {
    return pick(a < b, a, b);
}

INLINE Floats square_root(Floats x) {
    return (Floats)vsqrtq_f32((float32x4_t)x);
}

INLINE Floats lanes_apart(Floats x, int distance) {
    return distance == 2 ? (Floats){x[2], x[3], x[0], x[1]} : (Floats){x[1], x[0], x[3], x[2]};
}

/* The sums of neighbouring lanes, of `a` and then of `b`. */
INLINE Floats add_neighbours(Floats a, Floats b) {
    return (Floats)vpaddq_f32((float32x4_t)a, (float32x4_t)b);
}

INLINE Quad four_totals(const Floats *sums) {
    return add_neighbours(add_neighbours(sums[0], sums[1]), add_neighbours(sums[2], sums[3]));
}

#ifdef __ARM_FEATURE_BF16_VECTOR_ARITHMETIC
#define NATIVE 1
#define PAIRS_ROWS 1

INLINE bfloat16x8_t as_bf16(Floats cells) {
    return vreinterpretq_bf16_f32((float32x4_t)cells);
}

INLINE Floats add_pair_products(Floats sums, Floats a, Floats b) {
    return (Floats)vbfdotq_f32((float32x4_t)sums, as_bf16(a), as_bf16(b));
}

INLINE Halves natively_rounded(Floats x) {
    return (Halves)vreinterpret_u16_bf16(vcvt_bf16_f32((float32x4_t)x));
}

/* Two rows times two columns, each of four bf16s, added to their four sums, of which the upper row's come first.
 * With the intrinsic, GCC moves a tile's sums from register to register, and spills some. */
INLINE Floats add_block_products(Floats sums, Floats rows, Floats columns) {
    __asm__("bfmmla %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(rows), "w"(columns));
    return sums;
}

/* Eight bytes, in both halves. */
INLINE Floats splat_half(const void *memory) {
    uint64_t half;
    memcpy(&half, memory, sizeof half);
    return (Floats)vdupq_n_u64(half);
}

/* The second half of `a` and the first of `b` trade places. */
INLINE void trade_halves(Floats *a, Floats *b) {
    const uint64x2_t first = (uint64x2_t)*a, second = (uint64x2_t)*b;
    *a = (Floats)vzip1q_u64(first, second);
    *b = (Floats)vzip2q_u64(first, second);
}
#else
#define NATIVE 0
#define PAIRS_ROWS 0
#endif
