/* Vectors of the widest kind that the compiler was told of, and elementary functions of them. All keep NaN. */
#pragma once

#include "base/dtype.h"
#include "kernels/spec.h"

#include <math.h>
#include <stdint.h>
#include <string.h>

/* The tests define STAND_INS, and AVX512-BF16's intrinsics in plain C, to run that source on any CPU. */
#ifndef STAND_INS
#include <immintrin.h>
#endif

#if defined(__AVX512F__) || defined(STAND_INS)
#define LANES 16
#define ISA_NAME "avx512"
#define INTRINSIC(name) _mm512_##name
#elif defined(__AVX2__)
#define LANES 8
#define ISA_NAME "avx2"
#define INTRINSIC(name) _mm256_##name
#else
#define LANES 4
#define ISA_NAME "sse2"
#define INTRINSIC(name) _mm_##name
#endif

typedef float Floats __attribute__((vector_size(4 * LANES)));
typedef int32_t Masks __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));

#define INLINE static inline __attribute__((always_inline))

INLINE Floats splat(float value) {
    return INTRINSIC(set1_ps)(value);
}

INLINE Floats load_floats(const void *memory) {
    Floats vector;
    memcpy(&vector, memory, sizeof vector);
    return vector;
}

INLINE void store_floats(void *memory, Floats vector) {
    memcpy(memory, &vector, sizeof vector);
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

INLINE Floats load_vector(const void *memory, DType type, int64_t at) {
    return type == TYPE_F32 ? load_floats((const char *)memory + 4 * at) : load_bf16((const char *)memory + 2 * at);
}

/* Four bytes, whatever they mean, in every lane. */
INLINE Floats splat_step(const void *memory) {
    float cell;
    memcpy(&cell, memory, sizeof cell);
    return splat(cell);
}

/* All ones in the lanes of the vector at `i` that lie within a row of `count`. */
INLINE Masks within(int64_t i, int64_t count) {
    static const float lanes[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load_floats(lanes) < (float)(count - i);
}

INLINE Floats pick(Masks mask, Floats then, Floats otherwise) {
    return (Floats)((mask & (Masks)then) | (~mask & (Masks)otherwise));
}

INLINE Masks is_nan(Floats x) {
    return x != x; /* NOLINT(misc-redundant-expression) */
}

/* bf16_from_float, on the upper halves. The CPU's own conversion would flush denormals. */
INLINE Words rounded_bits(Floats x) {
    Words bits = (Words)x;
    return (Words)pick(is_nan(x), (Floats)(bits | 0x400000), (Floats)(bits + 0x7FFF + (bits >> 16 & 1)));
}

INLINE Halves rounded_halves(Floats x) {
    Words bits = rounded_bits(x) >> 16;
#if LANES == 8
    return (Halves)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)bits), _mm256_extracti128_si256((__m256i)bits, 1));
#else
    return __builtin_convertvector(bits, Halves);
#endif
}

INLINE void store_bf16(void *memory, Floats x) {
    Halves halves = rounded_halves(x);
    memcpy(memory, &halves, sizeof halves);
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

INLINE Floats truth(Masks mask) {
    return (Floats)(mask & (Masks)splat(1));
}

/* The instructions give their second operand if either is NaN. */
INLINE Floats at_least(Floats x, float bound) {
    return INTRINSIC(max_ps)(splat(bound), x);
}

INLINE Floats at_most(Floats x, float bound) {
    return INTRINSIC(min_ps)(splat(bound), x);
}

INLINE Floats larger(Floats a, Floats b) {
    return pick(is_nan(a), a, INTRINSIC(max_ps)(a, b));
}

INLINE Floats smaller(Floats a, Floats b) {
    return pick(is_nan(a), a, INTRINSIC(min_ps)(a, b));
}

INLINE Floats combine(Reduction reduction, Floats a, Floats b) {
    if (reduction == REDUCE_MAX) return larger(a, b);
    return reduction == REDUCE_MIN ? smaller(a, b) : a + b;
}

/* Folds the lanes in halves. */
INLINE float across(Reduction reduction, Floats x) {
#if LANES == 16
    x = combine(reduction, x, _mm512_shuffle_f32x4(x, x, _MM_SHUFFLE(1, 0, 3, 2)));
    x = combine(reduction, x, _mm512_shuffle_f32x4(x, x, _MM_SHUFFLE(2, 3, 0, 1)));
#elif LANES == 8
    x = combine(reduction, x, _mm256_permute2f128_ps(x, x, 1));
#endif
    x = combine(reduction, x, INTRINSIC(shuffle_ps)(x, x, _MM_SHUFFLE(1, 0, 3, 2)));
    return combine(reduction, x, INTRINSIC(shuffle_ps)(x, x, _MM_SHUFFLE(2, 3, 0, 1)))[0];
}

INLINE Floats magnitude(Floats x) {
    return (Floats)((Words)x & 0x7FFFFFFF);
}

INLINE Floats with_sign_of(Floats size, Floats sign) {
    return (Floats)((Words)size | ((Words)sign & 0x80000000));
}

/* Adding 2^23 leaves no bits for a fraction. */
INLINE Floats nearest_whole(Floats x) {
    return pick(magnitude(x) < 0x1p23F, with_sign_of(magnitude(x) + 0x1p23F - 0x1p23F, x), x);
}

#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)

/* 2^n * e^r with |r| <= ln(2) / 2, where the series is within an ulp after seven terms. Denormals become 0. */
INLINE Floats exponential(Floats x) {
    const float shift = 0x1.8p23F;
    Floats bounded = at_most(at_least(x, -86.9F), 89), shifted = bounded * (float)M_LOG2E + shift, n = shifted - shift;
    Floats r = bounded - n * LN2_HIGH - n * LN2_LOW;
    Floats twice = 2 + r * (2 + r * (1 + r * (1 / 3.0F + r * (1 / 12.0F + r * (1 / 60.0F + r * (1 / 360.0F))))));
    /* Half of 2^n, so that n = 128 still has an exponent. */
    return (Floats)(~(x < -86.9F) & (Masks)(twice * (Floats)(((Words)shifted + 126) << 23)));
}

/* Of x <= 0, within 2e-7, and quicker than `exponential`: a minimax polynomial is summed as a tree, and underflow needs
 * no test, since the lowest exponent makes a zero. */
INLINE Floats power_of_two(Floats x) {
    const float shift = 0x1.8p23F + 127;
    Floats bounded = at_least(x, -127), shifted = bounded + shift, r = bounded - (shifted - shift), square = r * r;
    Floats series = (1 + r * 0.693146978F) +
                    square * ((0.240222421F + r * 0.0555073374F) + square * (0.00967151318F + r * 0.00132647291F));
    return series * (Floats)((Words)shifted << 23);
}

/* x = 2^n * m with m near 1, and ln m = 2 atanh((m - 1) / (m + 1)). */
INLINE Floats logarithm(Floats x) {
    const int32_t root_half = 0x3F3504F3;
    Masks denormal = x < 0x1p-126F, bits = (Masks)((Words)pick(denormal, x * 0x1p23F, x) - root_half);
    Floats n = __builtin_convertvector((bits >> 23) - (denormal & 23), Floats),
           m = (Floats)((bits & 0x7FFFFF) + root_half);
    Floats s = (m - 1) / (m + 1), z = s * s;
    Floats y =
        n * LN2_HIGH + (n * LN2_LOW + s * (2 + z * (2 / 3.0F + z * (2 / 5.0F + z * (2 / 7.0F + z * (2 / 9.0F))))));
    return pick(x < 0, splat(NAN), pick(x == 0, splat(-INFINITY), pick(x < INFINITY, y, x)));
}

/* Up to here, three parts of pi reduce an angle without loss. */
#define LARGEST_REDUCED_ANGLE 8192.0F

/* sin(x + pi * shift), for a shift of 0 or 1/2: x is brought within a quarter turn, for Taylor's series. */
INLINE Floats shifted_sine(Floats x, float shift) {
    Floats half_turns = nearest_whole(x * (float)M_1_PI + shift), n = half_turns - shift;
    Floats r = x - n * 3.140625F - n * 9.67502593994140625e-4F - n * 1.509957990978376432e-7F, z = r * r;
    Floats tail = 1 / 362880.0F + z * (-1 / 39916800.0F + z * (1 / 6227020800.0F));
    Floats series = r + r * z * (-1 / 6.0F + z * (1 / 120.0F + z * (-1 / 5040.0F + z * tail)));
    return (Floats)((Words)series ^ (Words) __builtin_convertvector(half_turns, Masks) << 31);
}

INLINE Floats logistic(Floats x) {
    return 1 / (1 + exponential(-x));
}

/* Near zero the closed forms cancel, and a series takes over. */
INLINE Floats hyperbolic_tangent(Floats x) {
    Floats z = x * x, series = x * (1 + z * (-1 / 3.0F + z * (2 / 15.0F + z * (-17 / 315.0F + z * (62 / 2835.0F)))));
    return pick(z < 0.09F, series, with_sign_of(1 - 2 / (exponential(2 * magnitude(x)) + 1), x));
}

INLINE Floats exponential_minus_one(Floats x) {
    Floats series = x * (1 + x * (0.5F + x * (1 / 6.0F + x * (1 / 24.0F + x * (1 / 120.0F)))));
    return pick(magnitude(x) < 0.1F, series, exponential(x) - 1);
}

/* erfc(|x|) within 1.5e-7: Abramowitz and Stegun, formula 7.1.26. */
INLINE Floats error_tail(Floats x) {
    Floats t = 1 / (1 + 0.3275911F * magnitude(x));
    return t * (0.254829592F + t * (-0.284496736F + t * (1.421413741F + t * (-1.453152027F + t * 1.061405429F)))) *
           exponential(-x * x);
}

INLINE Floats error_function(Floats x) {
    Floats z = x * x,
           series = (float)M_2_SQRTPI * x * (1 + z * (-1 / 3.0F + z * (0.1F + z * (-1 / 42.0F + z * (1 / 216.0F)))));
    return pick(z < 0.1F, series, with_sign_of(1 - error_tail(x), x));
}

/* The normal distribution's tail beyond |x| is 2 to the power of a minimax polynomial, within 2e-7. */
INLINE Floats gelu(Floats x) {
    Floats a = at_most(magnitude(x), 6), square = a * a;
    Floats exponent = (-1 + a * -1.1511228F) +
                      square * ((-0.459031284F + a * -0.0530607657F) +
                                square * ((0.00786655507F + a * -0.000712548729F) + square * 2.81351219e-05F));
    return at_least(x, 0) - a * power_of_two(exponent);
}

INLINE Floats soft_plus(Floats x) {
    Floats e = exponential(-magnitude(x));
    return at_least(x, 0) + pick(e < 0.01F, e * (1 + e * (-0.5F + e * (1 / 3.0F))), logarithm(1 + e));
}
