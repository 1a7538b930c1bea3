/* One row times several panels at once. Such a product is bound by memory, and a core draws a fifth more from memory
 * through several streams than through one. */
#pragma once

#include "kernels/vector/gemm_microkernel.h"

#define EACH_STREAM(i) UNROLLED for (int64_t i = 0; i < STREAMS; i++)

/* Memory's latency times a stream's share of the bandwidth, with room to spare. */
enum { STREAM_AHEAD = 1024 };

/* The bytes of one step of one column. */
INLINE int64_t cell_size(DType type) {
    return type == TYPE_F16 ? 2 : K_STEP_BYTES;
}

INLINE void stream_step(Floats *sums, int width, const char *row, const char *panel, DType rows, DType type) {
    EACH_VECTOR (j) {
        const int64_t at = j * LANES * cell_size(type);
        if (at % LINE == 0) __builtin_prefetch(panel + at + STREAM_AHEAD);
        Floats cells = type == TYPE_F16 ? load_f16(panel + at) : load_floats(panel + at);
        if (type == rows || type == TYPE_F16) {
            sums[j] = add_products(sums[j], splat_step(row), cells, rows);
        } else {
            sums[j] += splat_step(row) * first_of_pairs(cells);
            sums[j] += splat_step(row + K_STEP_BYTES) * second_of_pairs(cells);
        }
    }
}

INLINE void stream_panels(const PanelProduct *product, int64_t apart, const TileEpilogue *epilogue, int width,
                          DType rows, DType type) {
    const int64_t steps = product->steps, bytes_apart = apart * steps * cell_size(type);
    const int64_t row_step = type == TYPE_BF16 && rows == TYPE_F32 ? 2 * K_STEP_BYTES : K_STEP_BYTES;
    const char *row = product->rows.data, *panel = product->panel;
    Floats sums[STREAMS][WIDEST];
    EACH_STREAM (i)
        EACH_VECTOR (j) sums[i][j] = splat(0);

    for (int64_t step = 0; step < steps; step++, row += row_step, panel += cell_size(type) * width * LANES)
        EACH_STREAM (i) stream_step(sums[i], width, row, panel + i * bytes_apart, rows, type);

    EACH_STREAM (i) {
        Block block = {.rows = 1, .column = product->first_column + i * apart, .columns = product->columns};
        apply_epilogue(epilogue, block, &sums[i], 1, width);
    }
}

INLINE void stream_as(DType rows, DType type, const PanelProduct *product, int64_t apart,
                      const TileEpilogue *epilogue) {
    if (product->columns == (int64_t)BEST_WIDTH * LANES)
        stream_panels(product, apart, epilogue, BEST_WIDTH, rows, type);
    else
        stream_panels(product, apart, epilogue, OTHER_WIDTH, rows, type);
}

#if PAIRS_ROWS
/* Such panels give two sums for each column, so the registers hold only two streams at a time. */
static void stream_bf16(const PanelProduct *product, int64_t apart, const TileEpilogue *epilogue) {
    enum { AT_ONCE = 2, VECTORS = 2 * BEST_WIDTH };
    const int width = BEST_WIDTH;
    const int64_t bytes_apart = apart * product->steps * VECTOR;
    for (int64_t first = 0; first < STREAMS; first += AT_ONCE) {
        const char *row = product->rows.data, *panel = product->panel + first * bytes_apart;
        Floats halves[AT_ONCE][VECTORS] = {0}, sums[1][WIDEST];
        for (int64_t step = 0; step < 2 * product->steps;
             step++, row += VECTOR / 2, panel += (int64_t)VECTORS * VECTOR) {
            UNROLLED for (int64_t i = 0; i < AT_ONCE; i++) {
                UNROLLED for (int64_t j = 0; j < VECTORS; j++) {
                    const char *cells = panel + i * bytes_apart + j * VECTOR;
                    if (j * VECTOR % LINE == 0) __builtin_prefetch(cells + STREAM_AHEAD);
                    halves[i][j] = add_pair_products(halves[i][j], splat_half(row), load_floats(cells));
                }
            }
        }

        UNROLLED for (int64_t i = 0; i < AT_ONCE; i++) {
            Block block = {
                .rows = 1, .column = product->first_column + (first + i) * apart, .columns = product->columns};
            EACH_VECTOR (j) sums[0][j] = add_neighbours(halves[i][2 * j], halves[i][2 * j + 1]);
            apply_epilogue(epilogue, block, sums, 1, width);
        }
    }
}
#else
INLINE void stream_bf16(const PanelProduct *product, int64_t apart, const TileEpilogue *epilogue) {
    stream_as(TYPE_BF16, TYPE_BF16, product, apart, epilogue);
}
#endif

static void multiply_streams(const PanelProduct *product, int64_t apart, const TileEpilogue *epilogue) {
    if (NATIVE && product->rows.type == TYPE_BF16)
        stream_bf16(product, apart, epilogue);
    else if (product->panel_type == TYPE_BF16)
        stream_as(TYPE_F32, TYPE_BF16, product, apart, epilogue);
    else if (product->panel_type == TYPE_F16)
        stream_as(TYPE_F32, TYPE_F16, product, apart, epilogue);
    else
        stream_as(TYPE_F32, TYPE_F32, product, apart, epilogue);
}
