/* How large a constant's elements are. Infinities and NaN count as zero, since every format holds them. */
#pragma once

#include "passes/amp/internal.h"

typedef struct {
    double peak, least; /* the latter of those that are not zero; both 0 if all are */
    double root_mean_square;
    double row_sum;    /* the largest sum of sizes at one index of the first axis */
    double column_sum; /* of a matrix: the same for its second axis */
} WeightSizes;

/* NULL unless the constant is of fp32 or fp64. Each is read once in a pass. */
const WeightSizes *weight_sizes_of(Pass *pass, const Constant *constant);
