/* From sums to results, where that is not done in registers. */
#pragma once

#include "kernels/vector/tile_math.h"

/* A part of the result. */
typedef struct {
    int64_t row, rows, column, columns;
} Block;

/* Whether all that follows the shift is so little that it is done in registers. */
INLINE bool is_simple(const Finish *finish, int64_t columns) {
    return finish->activation.op == MAP_CLIP && !finish->residual_last && columns % LANES == 0;
}

INLINE void add_residual(Matrix residual, Block block, Floats *sums) {
    for (int64_t row = block.row; residual.data && row < block.row + block.rows; row++)
        for (int64_t at = 0; at < block.columns; at += LANES)
            *sums++ += load_some(matrix_at(residual, row, block.column + at), residual.type, block.columns - at);
}

INLINE void store_block(Matrix result, DType type, Block block, const Floats *sums) {
    result.type = type;
    for (int64_t row = block.row; row < block.row + block.rows; row++)
        for (int64_t at = 0; at < block.columns; at += LANES)
            store_some(matrix_at(result, row, block.column + at), type, block.columns - at, *sums++);
}

/* The general case, on shifted sums in the cache, with a whole number of vectors to a row. */
static void finish_block(const Finish *finish, Block block, Floats *sums) {
    if (!finish->residual_last) add_residual(finish->residual, block, sums);
    finish->routines->apply(&finish->activation, (float *)sums, (const float *[]){(float *)sums, NULL, NULL},
                            block.rows * vectors_for(block.columns) * LANES);
    if (finish->residual_last) add_residual(finish->residual, block, sums);
    if (finish->result.type == TYPE_F32)
        store_block(finish->result, TYPE_F32, block, sums);
    else
        store_block(finish->result, TYPE_BF16, block, sums);
}
