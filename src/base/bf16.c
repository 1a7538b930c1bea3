/* Array conversions, and fp16. */
#include "base/bf16.h"

#include <math.h>

__attribute__((target_clones("avx2", "default"))) static void narrow(char *to, const char *from, size_t count,
                                                                     Rounding rounding) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        float value;
        memcpy(&value, from + 4 * i, 4);
        uint16_t half = bf16_from_float(value, rounding);
        memcpy(to + 2 * i, &half, 2);
    }
}

void bf16_from_floats(void *halves, const void *floats, size_t count, Rounding rounding) {
    narrow(halves, floats, count, rounding);
}

void bf16_to_floats(void *floats, const void *halves, size_t count) {
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        uint16_t half;
        memcpy(&half, (const char *)halves + 2 * i, 2);
        float value = bf16_to_float(half);
        memcpy((char *)floats + 4 * i, &value, 4);
    }
}

float f16_to_float(uint16_t half) {
    int exponent = half >> 10 & 31, fraction = half & 1023;
    float magnitude = fraction ? NAN : INFINITY;
    if (exponent < 31) magnitude = ldexpf((float)(exponent ? fraction + 1024 : 2 * fraction), exponent - 25);
    return half & 0x8000 ? -magnitude : magnitude;
}

uint16_t f16_from_double(double value) {
    int sign = signbit(value) ? 0x8000 : 0;
    double magnitude = fabs(value);
    if (isnan(value)) return (uint16_t)(sign | 0x7E00);
    if (magnitude >= 65520) return (uint16_t)(sign | 0x7C00);
    int exponent = magnitude < 0x1p-14 ? -14 : ilogb(magnitude);
    /* The leading bit, and any carry from rounding, add into the exponent field. */
    return (uint16_t)(sign | (((exponent + 14) << 10) + (int)nearbyint(ldexp(magnitude, 10 - exponent))));
}
