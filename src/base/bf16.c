/* Array conversions. */
#include "base/bf16.h"

#include "base/widest.h"

ON_WIDER_VECTORS static void narrow(char *to, const char *from, size_t count, Rounding rounding) {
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
