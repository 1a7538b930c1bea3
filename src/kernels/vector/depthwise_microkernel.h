/* A row of a 3x3 depthwise convolution. */
#pragma once

#include "kernels/vector/tile_epilogue.h"

typedef struct {
    Floats at[DEPTHWISE_SIZE];
} Column;

#define EACH_TAP(i) UNROLLED for (int64_t i = 0; i < DEPTHWISE_SIZE; i++)

INLINE Column column_at(const DepthwiseRow *row, DType type, int64_t x, int64_t channel, int64_t count) {
    Column column = {0};
    if (__builtin_expect((uint64_t)x >= (uint64_t)row->width, false)) return column;
    EACH_TAP (i) column.at[i] = load_some(row->rows[i] + (x * row->channels + channel) * size_of(type), type, count);
    return column;
}

INLINE Floats weigh(Floats sum, Column column, Column weights) {
    EACH_TAP (i) sum += column.at[i] * weights.at[i];
    return sum;
}

/* Where one vector of channels goes, and the bounds that it is clipped to. */
typedef struct {
    Matrix to;
    float low, high;
} ClampedOutput;

INLINE void store_clamped(ClampedOutput *output, DType type, Floats sum) {
    store_some(output->to.data, type, LANES, at_most(at_least(sum, output->low), output->high));
    output->to.data += output->to.stride * size_of(type);
}

/* Each column of the input is loaded once, and added to all the windows that hold it. */
INLINE void depthwise_vector(const DepthwiseRow *given, const TileEpilogue *epilogue, Block block, ClampedOutput output,
                             DType type, DType result_type) {
    const DepthwiseRow row = *given;
    const int64_t channel = block.column, count = block.columns;
    const Floats bias = epilogue->bias ? load_floats(epilogue->bias + channel) : splat(0);
    Column weights[DEPTHWISE_SIZE];
    EACH_TAP (j)
        EACH_TAP (i)
            weights[j].at[i] = load_some(
                (const char *)(row.weights + (i * DEPTHWISE_SIZE + j) * row.channels + channel), TYPE_F32, count);

    int64_t x = block.row * row.stride - row.pad;
    Floats one_column_sum = weigh(bias, column_at(&row, type, x++, channel, count), weights[0]);
    if (row.stride == 2) {
        for (int64_t i = 0; i < block.rows; i++) {
            one_column_sum = weigh(one_column_sum, column_at(&row, type, x++, channel, count), weights[1]);
            Column shared = column_at(&row, type, x++, channel, count);
            store_clamped(&output, result_type, weigh(one_column_sum, shared, weights[2]));
            one_column_sum = weigh(bias, shared, weights[0]);
        }
        return;
    }

    Column column = column_at(&row, type, x++, channel, count);
    Floats two_column_sum = weigh(one_column_sum, column, weights[1]);
    one_column_sum = weigh(bias, column, weights[0]);
    for (int64_t i = 0; i < block.rows; i++) {
        column = column_at(&row, type, x++, channel, count);
        store_clamped(&output, result_type, weigh(two_column_sum, column, weights[2]));
        two_column_sum = weigh(one_column_sum, column, weights[1]);
        one_column_sum = weigh(bias, column, weights[0]);
    }
}

INLINE void depthwise_as(DType type, const DepthwiseRow *row, const TileEpilogue *epilogue) {
    enum { PIXELS = 56 };
    Floats sums[PIXELS];
    const ClampedOutput raw_sums = {{(char *)sums, TYPE_F32, LANES}, -INFINITY, INFINITY};
    for (int64_t x = 0; x < row->out_width; x += PIXELS)
        for (int64_t channel = 0; channel < row->channels; channel += LANES) {
            Block whole = {.row = x, .rows = MIN(PIXELS, row->out_width - x), .column = channel, .columns = LANES},
                  block = whole;
            block.columns = MIN(LANES, row->channels - channel);
            bool direct = is_simple(epilogue, block.columns) && !epilogue->residual.data && !epilogue->before.count &&
                          !epilogue->after.count;
            ClampedOutput output = {epilogue->result, epilogue->activation.alpha, epilogue->activation.beta};
            output.to.data = matrix_at(epilogue->result, x, channel);
            if (block.columns < LANES)
                depthwise_vector(row, epilogue, block, raw_sums, type, TYPE_F32);
            else if (direct && output.to.type == TYPE_BF16)
                depthwise_vector(row, epilogue, whole, output, type, TYPE_BF16);
            else
                depthwise_vector(row, epilogue, whole, direct ? output : raw_sums, type, TYPE_F32);
            if (direct) continue;
            apply_terms_in_memory(&epilogue->before, block, sums);
            apply_epilogue_in_memory(epilogue, block, sums);
        }
}

static void depthwise(const DepthwiseRow *row, const TileEpilogue *epilogue) {
    if (row->type == TYPE_F32)
        depthwise_as(TYPE_F32, row, epilogue);
    else
        depthwise_as(TYPE_BF16, row, epilogue);
}
