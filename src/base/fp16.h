/* The conversions between fp32 and IEEE's half precision. They are written on bits, so that loops of them vectorise. */
#pragma once

#include "base/bf16.h"

float fp16_to_float(uint16_t half);
/* With one rounding, to nearest. */
uint16_t fp16_from_double(double value);

/* Truncation never overflows. */
void fp16_from_floats(void *halves, const void *floats, size_t count, Rounding rounding);
void fp16_to_floats(void *floats, const void *halves, size_t count);
