/* What the vector code needs of SSE2, AVX2, AVX-512 and AVX512-BF16. */
#pragma once

#ifndef STAND_INS
#include <immintrin.h>
#endif

#if defined(__AVX512F__) || defined(STAND_INS)
#define LANES 16
#define REGISTERS 32
#define ISA_NAME "avx512"
#define INTRINSIC(name) _mm512_##name
#elif defined(__AVX2__)
#define LANES 8
#define REGISTERS 16
#define ISA_NAME "avx2"
#define INTRINSIC(name) _mm256_##name
#else
#define LANES 4
#define REGISTERS 16
#define ISA_NAME "sse2"
#define INTRINSIC(name) _mm_##name
#endif

#include "kernels/vector/lanes.h"

INLINE Floats splat(float value) {
    return INTRINSIC(set1_ps)(value);
}

INLINE Floats load_bf16(const void *memory) {
#if LANES == 16
    return (Floats)((Words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(memory)) << 16);
#elif LANES == 8
    return (Floats)((Words)_mm256_cvtepu16_epi32(_mm_loadu_si128(memory)) << 16);
#else
    return (Floats)_mm_unpacklo_epi16(_mm_setzero_si128(), _mm_loadl_epi64(memory));
#endif
}

/* Of words that hold no more. */
INLINE Halves lower_halves(Words words) {
#if LANES == 8
    return (Halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)words),
                                    _mm256_extracti128_si256((__m256i)words, 1));
#else
    return __builtin_convertvector(words, Halves);
#endif
}

#if LANES == 4
/* Without F16C. Moved into a float's fields, an f16 is 2^112 times too small, denormal or not. */
INLINE Floats load_f16(const void *memory) {
    Words half = (Words)load_bf16(memory), fields = (half & 0x7FFF0000) >> 3;
    Words special = (Words)((Masks)fields >= 0x0F800000) & 0x7F800000;
    return (Floats)((Words)((Floats)fields * 0x1p112F) | special | (half & 0x80000000));
}

/* Adding 0.5 leaves a denormal f16's bits at the bottom of a float, rounded by the CPU. */
INLINE void store_f16(void *memory, Floats x) {
    Words bits = (Words)x & 0x7FFFFFFF;
    Floats size = (Floats)bits;
    Words normal = (bits - (112 << 23) + 0xFFF + (bits >> 13 & 1)) >> 13, denormal = (Words)(size + 0.5F) - 0x3F000000;
    Words special = 0x7C00 | ((Words)is_nan(x) & 0x200);
    Floats finite = pick(size < 0x1p-14F, (Floats)denormal, (Floats)normal);
    Words half = (Words)pick(size < 65520, finite, (Floats)special) | ((Words)x >> 16 & 0x8000);
    Halves halves = __builtin_convertvector(half, Halves);
    memcpy(memory, &halves, sizeof halves);
}
#elif LANES == 8
INLINE Floats load_f16(const void *memory) {
    return _mm256_cvtph_ps(_mm_loadu_si128(memory));
}

INLINE void store_f16(void *memory, Floats x) {
    _mm_storeu_si128(memory, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
#elif !defined(STAND_INS)
INLINE Floats load_f16(const void *memory) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(memory));
}

INLINE void store_f16(void *memory, Floats x) {
    _mm256_storeu_si256(memory, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}
#endif

/* These two give `b` if either is NaN. */
INLINE Floats max_or_second(Floats a, Floats b) {
    return INTRINSIC(max_ps)(a, b);
}

INLINE Floats min_or_second(Floats a, Floats b) {
    return INTRINSIC(min_ps)(a, b);
}

INLINE Floats square_root(Floats x) {
    return INTRINSIC(sqrt_ps)(x);
}

/* Swaps neighbouring groups of so many lanes. */
INLINE Floats lanes_apart(Floats x, int distance) {
#if LANES == 16
    if (distance == 8) return _mm512_shuffle_f32x4(x, x, _MM_SHUFFLE(1, 0, 3, 2));
    if (distance == 4) return _mm512_shuffle_f32x4(x, x, _MM_SHUFFLE(2, 3, 0, 1));
#elif LANES == 8
    if (distance == 4) return _mm256_permute2f128_ps(x, x, 1);
#endif
    if (distance == 2) return INTRINSIC(shuffle_ps)(x, x, _MM_SHUFFLE(1, 0, 3, 2));
    return INTRINSIC(shuffle_ps)(x, x, _MM_SHUFFLE(2, 3, 0, 1));
}

INLINE __m128 folded_to_four(Floats x) {
#if LANES == 16
    __m256 half = _mm512_castps512_ps256(x + _mm512_shuffle_f32x4(x, x, _MM_SHUFFLE(1, 0, 3, 2)));
    return _mm256_castps256_ps128(half) + _mm256_extractf128_ps(half, 1);
#elif LANES == 8
    return _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
#else
    return x;
#endif
}

/* The sum of the lanes of each of four vectors. */
INLINE Quad four_totals(const Floats *sums) {
    __m128 a = folded_to_four(sums[0]), b = folded_to_four(sums[1]);
    __m128 c = folded_to_four(sums[2]), d = folded_to_four(sums[3]);
    __m128 ab = _mm_unpacklo_ps(a, b) + _mm_unpackhi_ps(a, b), cd = _mm_unpacklo_ps(c, d) + _mm_unpackhi_ps(c, d);
    return _mm_movelh_ps(ab, cd) + _mm_movehl_ps(cd, ab);
}

#if defined(__AVX512BF16__) || defined(STAND_INS)
#define NATIVE 1

/* Each lane takes in the products of two pairs of bf16s. */
INLINE Floats add_pair_products(Floats sums, Floats a, Floats b) {
    return (Floats)_mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b);
}

/* Flushes denormals, as the products that it stores have done already. */
INLINE Halves natively_rounded(Floats x) {
    return (Halves)_mm512_cvtneps_pbh(x);
}
#else
#define NATIVE 0
#endif

#define PAIRS_ROWS 0
