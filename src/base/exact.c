/* Exact element access, and arithmetic by the rules of a type. */
#include "base/exact.h"

#include <math.h>

static uint64_t to_bits(Exact whole) {
    return whole < 0 ? (uint64_t)(int64_t)whole : (uint64_t)whole;
}

static Exact from_bits(DType type, uint64_t bits) {
    return type == TYPE_U64 ? (Exact)bits : (Exact)(int64_t)bits;
}

Exact exact_get(const Tensor *tensor, int64_t at) {
    if (dtype_is_float(tensor->type)) return tensor_get(tensor, at);
    return from_bits(tensor->type, (uint64_t)tensor_get_int(tensor, at));
}

void exact_set(const Tensor *tensor, int64_t at, Exact value) {
    bool is_integer = !dtype_is_float(tensor->type) && tensor->type != TYPE_BOOL;
    if (is_integer && value >= -0x1p63L && value < 0x1p64L)
        tensor_set_int(tensor, at, (int64_t)to_bits(value));
    else
        tensor_set(tensor, at, (double)value);
}

Exact exact_lowest(DType type) {
    return dtype_is_unsigned(type) || type == TYPE_BOOL ? 0 : -ldexpl(1, dtype_bits(type) - 1);
}

Exact exact_highest(DType type) {
    return type == TYPE_BOOL ? 1 : exact_lowest(type) + (ldexpl(1, dtype_bits(type)) - 1);
}

Exact exact_add(DType type, Exact a, Exact b) {
    return dtype_is_float(type) ? (double)a + (double)b : from_bits(type, to_bits(a) + to_bits(b));
}

Exact exact_multiply(DType type, Exact a, Exact b) {
    return dtype_is_float(type) ? (double)a * (double)b : from_bits(type, to_bits(a) * to_bits(b));
}

Exact exact_divide(DType type, Exact a, Exact b) {
    if (dtype_is_float(type)) return (double)a / (double)b;
    return b == 0 ? 0 : (a - fmodl(a, b)) / b;
}
