/* From sums to results, where that is not done in registers. */
#pragma once

#include "kernels/vector/tile_math.h"

/* A part of the result. */
typedef struct {
    int64_t row, rows, column, columns;
} Block;

/* Whether all that follows the shift is so little that it is done in registers. */
INLINE bool is_simple(const TileEpilogue *epilogue, int64_t columns) {
    return epilogue->activation.op == MAP_CLIP && !epilogue->residual_last && !epilogue->residual_gates &&
           (MASKS_LANES || columns % LANES == 0);
}

INLINE void take_residual(const TileEpilogue *epilogue, Block block, Floats *sums) {
    const Matrix residual = epilogue->residual;
    const bool gates = epilogue->residual_gates;
    if (!residual.data) return;
    for (int64_t row = block.row; row < block.row + block.rows; row++) {
        for (int64_t at = 0; at < block.columns; at += LANES, sums++) {
            const Floats other =
                load_some(matrix_at(residual, row, block.column + at), residual.type, block.columns - at);
            *sums = gates ? *sums * other : *sums + other;
        }
    }
}

INLINE void apply_terms_in_memory(const TileTerms *terms, Block block, Floats *sums) {
    const int64_t width = vectors_for(block.columns);
    for (const TileTerm *term = terms->items; term != terms->items + terms->count; term++) {
        for (int64_t j = 0; j < width; j++) {
            const Floats by = load_floats(term->vector + block.column + j * LANES);
            if (term->multiplies)
                for (int64_t i = 0; i < block.rows; i++) sums[i * width + j] *= by;
            else
                for (int64_t i = 0; i < block.rows; i++) sums[i * width + j] += by;
        }
    }
}

INLINE void store_block(Matrix result, DType type, Block block, const Floats *sums) {
    result.type = type;
    for (int64_t row = block.row; row < block.row + block.rows; row++)
        for (int64_t at = 0; at < block.columns; at += LANES)
            store_some(matrix_at(result, row, block.column + at), type, block.columns - at, *sums++);
}

/* The general case, on shifted sums in the cache, with a whole number of vectors to a row. */
static void apply_epilogue_in_memory(const TileEpilogue *epilogue, Block block, Floats *sums) {
    if (!epilogue->residual_last) take_residual(epilogue, block, sums);
    epilogue->routines->apply(&epilogue->activation, (float *)sums, (const float *[]){(float *)sums, NULL, NULL},
                              block.rows * vectors_for(block.columns) * LANES);
    if (epilogue->residual_last) take_residual(epilogue, block, sums);
    apply_terms_in_memory(&epilogue->after, block, sums);
    if (epilogue->result.type == TYPE_F32)
        store_block(epilogue->result, TYPE_F32, block, sums);
    else
        store_block(epilogue->result, TYPE_BF16, block, sums);
}
