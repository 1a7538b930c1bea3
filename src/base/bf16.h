/* The one conversion between fp32 and bf16. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef enum { ROUND_NEAREST, ROUND_TRUNCATE } Rounding;

/* Ties go to even, and NaN stays NaN. */
static inline uint16_t bf16_from_float(float value, Rounding rounding) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    uint32_t bias = rounding == ROUND_NEAREST ? 0x7FFF + (bits >> 16 & 1) : 0;
    return (uint16_t)(((bits & 0x7FFFFFFF) > 0x7F800000 ? bits | 0x400000 : bits + bias) >> 16);
}

static inline float bf16_to_float(uint16_t half) {
    uint32_t bits = (uint32_t)half << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float bf16_round(float value) {
    return bf16_to_float(bf16_from_float(value, ROUND_NEAREST));
}

/* Neither array needs to be aligned: weights are read where they lie in a file. */
void bf16_from_floats(void *halves, const void *floats, size_t count, Rounding rounding);
void bf16_to_floats(void *floats, const void *halves, size_t count);
