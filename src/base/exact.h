/* Numbers that lose nothing, whatever the element type: a double holds only 53 bits of an int64. */
#pragma once

#include "base/tensor.h"

#include <float.h>

typedef long double Exact;
_Static_assert(LDBL_MANT_DIG >= 64, "an Exact must hold every int64, uint64 and double");

Exact exact_get(const Tensor *tensor, int64_t at);
/* Converts as tensor_set does. */
void exact_set(const Tensor *tensor, int64_t at, Exact value);

/* The range of an integer type, or of bool. */
Exact exact_lowest(DType type);
Exact exact_highest(DType type);

/* Floats are computed as doubles. Integers wrap at 64 bits, and their quotients are truncated. */
Exact exact_add(DType type, Exact a, Exact b);
Exact exact_multiply(DType type, Exact a, Exact b);
Exact exact_divide(DType type, Exact a, Exact b);
