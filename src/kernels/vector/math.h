/* Vectors of the widest kind that the compiler was told of, and elementary functions of them. All keep NaN. */
#pragma once

#include "kernels/spec.h"

/* The tests define STAND_INS, and AVX512-BF16's intrinsics in plain C, to run that source on any CPU. */
#if defined(__aarch64__) && !defined(STAND_INS)
#include "kernels/vector/neon.h"
#else
#include "kernels/vector/x86.h"
#endif

#include <math.h>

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

/* bf16_from_float, on the upper halves. The CPU's own conversion would flush denormals. */
INLINE Words rounded_bits(Floats x) {
    Words bits = (Words)x;
    return (Words)pick(is_nan(x), (Floats)(bits | 0x400000), (Floats)(bits + 0x7FFF + (bits >> 16 & 1)));
}

INLINE Halves rounded_halves(Floats x) {
    return lower_halves(rounded_bits(x) >> 16);
}

INLINE void store_bf16(void *memory, Floats x) {
    Halves halves = rounded_halves(x);
    memcpy(memory, &halves, sizeof halves);
}

INLINE Floats truth(Masks mask) {
    return (Floats)(mask & (Masks)splat(1));
}

INLINE Floats at_least(Floats x, float bound) {
    return max_or_second(splat(bound), x);
}

INLINE Floats at_most(Floats x, float bound) {
    return min_or_second(splat(bound), x);
}

INLINE Floats larger(Floats a, Floats b) {
    return pick(is_nan(a), a, max_or_second(a, b));
}

INLINE Floats smaller(Floats a, Floats b) {
    return pick(is_nan(a), a, min_or_second(a, b));
}

INLINE Floats combine(Reduction reduction, Floats a, Floats b) {
    if (reduction == REDUCE_MAX) return larger(a, b);
    return reduction == REDUCE_MIN ? smaller(a, b) : a + b;
}

/* Folds the lanes in halves. */
INLINE float across(Reduction reduction, Floats x) {
    if (LANES == 16) x = combine(reduction, x, lanes_apart(x, 8));
    if (LANES >= 8) x = combine(reduction, x, lanes_apart(x, 4));
    x = combine(reduction, x, lanes_apart(x, 2));
    return combine(reduction, x, lanes_apart(x, 1))[0];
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
