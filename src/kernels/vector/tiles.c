/* Compiled once for each instruction set, with the loops in the headers below; TABLE names the table that this copy
 * defines. */
#include "kernels/vector/decoding_microkernel.h"
#include "kernels/vector/depthwise_microkernel.h"
#include "kernels/vector/gemm_microkernel.h"
#include "kernels/vector/gemv_microkernel.h"
#include "kernels/vector/pack_microkernel.h"

#include <float.h>

#ifndef TABLE
#define TABLE tiles_sse2
#endif

INLINE Floats scores_at(const char *row, int64_t at, int64_t count) {
    Floats scores = load_vector(row, TYPE_F32, at);
    return at + LANES <= count ? scores : pick(within(at, count), scores, splat(-INFINITY));
}

/* Two loops over the rows, so that no row waits for its own largest score. */
INLINE void exponentiate_as(DType type, Matrix scores, int64_t rows, int64_t count, float *largest, float *sums) {
    for (int64_t i = 0; i < rows; i++) {
        Floats most = splat(-INFINITY);
        for (int64_t at = 0; at < count; at += LANES)
            most = INTRINSIC(max_ps)(scores_at(matrix_at(scores, i, 0), at, count), most);
        largest[i] = across(REDUCE_MAX, most);
    }

    for (int64_t i = 0; i < rows; i++) {
        char *row = matrix_at(scores, i, 0);
        Floats total = splat(0), shift = at_least(splat(largest[i]), -FLT_MAX);
        for (int64_t at = 0; at < count; at += LANES) {
            Floats power = power_of_two((scores_at(row, at, count) - shift) * (float)M_LOG2E);
            store_some(row + at * size_of(type), type, LANES, power);
            total += power;
        }
        sums[i] = across(REDUCE_SUM, total);
    }
}

static void exponentiate(Matrix scores, int64_t rows, int64_t count, DType type, float *largest, float *sums) {
    if (type == TYPE_BF16)
        exponentiate_as(TYPE_BF16, scores, rows, count, largest, sums);
    else
        exponentiate_as(TYPE_F32, scores, rows, count, largest, sums);
}

const Tiles TABLE = {
    .name = NATIVE ? "avx512bf16" : ISA_NAME,
    .lanes = LANES,
    .mr = TALLEST,
    .nr = {BEST_WIDTH * LANES, OTHER_WIDTH *LANES},
    .forms =
        {
            {.rows = TYPE_F32, .panel = TYPE_F32, .kr = 1},
            {.rows = TYPE_F32, .panel = TYPE_BF16, .kr = 2},
            {.rows = TYPE_F32, .panel = TYPE_F16, .kr = 1},
            {.rows = TYPE_BF16, .panel = TYPE_BF16, .kr = NATIVE ? 2 : 0},
        },
    .pack = pack,
    .im2col = im2col,
    .multiply = multiply,
    .multiply_streams = multiply_streams,
    .depthwise = depthwise,
    .exponentiate = exponentiate,
    .score_keys = score_keys,
    .weigh_values = weigh_values,
};
