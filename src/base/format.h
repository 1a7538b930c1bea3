/* The 16-bit float formats, one record each. Their conversions are in bf16.h and fp16.h. */
#pragma once

#include "base/bf16.h"
#include "base/dtype.h"

typedef struct {
    DType type;
    const char *name;
    int precision; /* in bits, the leading one included */
    double largest, smallest_normal;
    int first_opset; /* in which Cast and MatMul admit it */
    /* Neither array needs to be aligned: weights are read where they lie in a file. */
    void (*from_floats)(void *halves, const void *floats, size_t count, Rounding rounding);
    void (*to_floats)(void *floats, const void *halves, size_t count);
} FloatFormat;

/* NULL for any other type. */
const FloatFormat *format_of(DType type);
/* "fp32" for that, and else the format's. */
const char *format_name(DType type);
/* Whether ordinary fp32 numbers can be too large or too small for it. */
static inline bool format_has_short_range(const FloatFormat *format) {
    return format->largest < 0x1p127;
}
/* The nearest number that the format holds, or an infinity. */
float format_round(const FloatFormat *format, float value);
