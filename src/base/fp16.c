/* An fp16 has 5 bits of exponent and 10 of fraction. */
#include "base/fp16.h"

#include "base/widest.h"

#include <math.h>

enum { SIGN = 0x8000, INFINITE = 0x7C00, QUIET = 0x200, DROPPED_BITS = 13, BIAS_DIFFERENCE = 127 - 15 };

static inline uint32_t bits_of(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float float_of(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* For numbers under 2^31. From a comparison gcc would make a branch, and then not vectorise the float beside it. */
static inline uint32_t mask_if_below(uint32_t a, uint32_t b) {
    return -((a - b) >> 31);
}

static inline uint32_t blend(uint32_t mask, uint32_t chosen, uint32_t other) {
    return (chosen & mask) | (other & ~mask);
}

/* A subnormal is a count of 2^-24. It is no subnormal in fp32, which the caller's thread might flush. */
static inline float widen(uint16_t half) {
    uint32_t fields = (uint32_t)(half & ~SIGN) << DROPPED_BITS, bits = fields + (BIAS_DIFFERENCE << 23);
    uint32_t subnormal = bits_of((float)(half & ~SIGN) * 0x1p-24F);
    uint32_t size = half & ~SIGN, finite = blend(mask_if_below(half & INFINITE, 1), subnormal, bits);
    return float_of(blend(mask_if_below(size, INFINITE), finite, fields | 0x7F800000) | (uint32_t)(half & SIGN) << 16);
}

/* Adding 0.5 leaves a subnormal's bits at the bottom of a float, rounded by the CPU. */
static inline uint16_t narrow(float value) {
    uint32_t size = bits_of(value) & 0x7FFFFFFF;
    uint32_t normal = (size - (BIAS_DIFFERENCE << 23) + 0xFFF + (size >> DROPPED_BITS & 1)) >> DROPPED_BITS;
    uint32_t subnormal = bits_of(float_of(size) + 0.5F) - bits_of(0.5F);
    uint32_t special = INFINITE | (mask_if_below(0x7F800000, size) & QUIET);
    uint32_t finite = blend(mask_if_below(size, bits_of(0x1p-14F)), subnormal, normal);
    uint32_t half = blend(mask_if_below(size, bits_of(65520)), finite, special);
    return (uint16_t)(half | (bits_of(value) >> 16 & SIGN));
}

float fp16_to_float(uint16_t half) {
    return widen(half);
}

uint16_t fp16_from_double(double value) {
    int sign = signbit(value) ? 0x8000 : 0;
    double magnitude = fabs(value);
    if (isnan(value)) return (uint16_t)(sign | 0x7E00);
    if (magnitude >= 65520) return (uint16_t)(sign | 0x7C00);
    int exponent = magnitude < 0x1p-14 ? -14 : ilogb(magnitude);
    /* The leading bit, and any carry from rounding, add into the exponent field. */
    return (uint16_t)(sign | (((exponent + 14) << 10) + (int)nearbyint(ldexp(magnitude, 10 - exponent))));
}

ON_WIDER_VECTORS static void narrow_all(char *to, const char *from, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        float value;
        memcpy(&value, from + 4 * i, 4);
        uint16_t half = narrow(value);
        memcpy(to + 2 * i, &half, 2);
    }
}

void fp16_from_floats(void *halves, const void *floats, size_t count, Rounding rounding) {
    narrow_all(halves, floats, count);
    for (size_t i = 0; i < count && rounding == ROUND_TRUNCATE; i++) {
        float value;
        uint16_t half;
        memcpy(&value, (const char *)floats + 4 * i, 4);
        memcpy(&half, (char *)halves + 2 * i, 2);
        if (fabsf(widen(half)) > fabsf(value)) half--;
        memcpy((char *)halves + 2 * i, &half, 2);
    }
}

void fp16_to_floats(void *floats, const void *halves, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        uint16_t half;
        memcpy(&half, (const char *)halves + 2 * i, 2);
        float value = widen(half);
        memcpy((char *)floats + 4 * i, &value, 4);
    }
}
