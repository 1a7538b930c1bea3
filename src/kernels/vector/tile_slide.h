/* A row of a 3x3 depthwise convolution. */
#pragma once

#include "kernels/vector/tile_finish.h"

typedef struct {
    Floats at[SLIDING_WINDOW];
} Column;

#define EACH_TAP(i) UNROLLED for (int64_t i = 0; i < SLIDING_WINDOW; i++)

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
} Outlet;

INLINE void let_out(Outlet *outlet, DType type, Floats sum) {
    store_some(outlet->to.data, type, LANES, at_most(at_least(sum, outlet->low), outlet->high));
    outlet->to.data += outlet->to.stride * size_of(type);
}

/* Each column of the input is loaded once, and added to all the windows that hold it. */
INLINE void slide_vector(const DepthwiseRow *given, const Finish *finish, Block block, Outlet outlet, DType type,
                         DType result_type) {
    const DepthwiseRow row = *given;
    const int64_t channel = block.column, count = block.columns;
    const Floats bias = finish->bias ? load_floats(finish->bias + channel) : splat(0);
    Column weights[SLIDING_WINDOW];
    EACH_TAP (j)
        EACH_TAP (i)
            weights[j].at[i] = load_some(
                (const char *)(row.weights + (i * SLIDING_WINDOW + j) * row.channels + channel), TYPE_F32, count);
    int64_t x = block.row * row.stride - row.pad;
    Floats open = weigh(bias, column_at(&row, type, x++, channel, count), weights[0]);
    if (row.stride == 2) {
        for (int64_t i = 0; i < block.rows; i++) {
            open = weigh(open, column_at(&row, type, x++, channel, count), weights[1]);
            Column shared = column_at(&row, type, x++, channel, count);
            let_out(&outlet, result_type, weigh(open, shared, weights[2]));
            open = weigh(bias, shared, weights[0]);
        }
        return;
    }
    Column column = column_at(&row, type, x++, channel, count);
    Floats ripe = weigh(open, column, weights[1]);
    open = weigh(bias, column, weights[0]);
    for (int64_t i = 0; i < block.rows; i++) {
        column = column_at(&row, type, x++, channel, count);
        let_out(&outlet, result_type, weigh(ripe, column, weights[2]));
        ripe = weigh(open, column, weights[1]);
        open = weigh(bias, column, weights[0]);
    }
}

INLINE void scale_and_shift(const Finish *finish, Block block, Floats *sums) {
    for (int64_t i = 0; finish->scale && i < block.rows; i++) sums[i] *= load_floats(finish->scale + block.column);
    for (int64_t i = 0; finish->shift && i < block.rows; i++) sums[i] += load_floats(finish->shift + block.column);
}

INLINE void slide_as(DType type, const DepthwiseRow *row, const Finish *finish) {
    enum { PIXELS = 56 };
    Floats sums[PIXELS];
    const Outlet unfinished = {{(char *)sums, TYPE_F32, LANES}, -INFINITY, INFINITY};
    for (int64_t x = 0; x < row->out_width; x += PIXELS)
        for (int64_t channel = 0; channel < row->channels; channel += LANES) {
            Block whole = {x, MIN(PIXELS, row->out_width - x), channel, LANES}, block = whole;
            block.columns = MIN(LANES, row->channels - channel);
            bool direct =
                is_simple(finish, block.columns) && !finish->residual.data && !finish->scale && !finish->shift;
            Outlet outlet = {finish->result, finish->activation.alpha, finish->activation.beta};
            outlet.to.data = matrix_at(finish->result, x, channel);
            if (block.columns < LANES)
                slide_vector(row, finish, block, unfinished, type, TYPE_F32);
            else if (direct && outlet.to.type == TYPE_BF16)
                slide_vector(row, finish, whole, outlet, type, TYPE_BF16);
            else
                slide_vector(row, finish, whole, direct ? outlet : unfinished, type, TYPE_F32);
            if (direct) continue;
            scale_and_shift(finish, block, sums);
            finish_block(finish, block, sums);
        }
}

static void slide(const DepthwiseRow *row, const Finish *finish) {
    if (row->type == TYPE_F32)
        slide_as(TYPE_F32, row, finish);
    else
        slide_as(TYPE_BF16, row, finish);
}
