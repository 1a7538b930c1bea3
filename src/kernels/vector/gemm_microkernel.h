/* Rows times a panel. */
#pragma once

#include "kernels/vector/tile_epilogue.h"

/* The sums of a tile, a step of its panel and one element of a row fill the registers. */
#if PAIRS_ROWS
/* Attention starts a step of its values at any panel of its keys, so that must be a whole number of steps wide. */
enum { BEST_WIDTH = 4, OTHER_WIDTH = 4, MOST_SUMS = 24 };
#elif REGISTERS == 32
enum { BEST_WIDTH = 3, OTHER_WIDTH = 4, MOST_SUMS = 24 };
#else
enum { BEST_WIDTH = 2, OTHER_WIDTH = 3, MOST_SUMS = 12 };
#endif
enum { WIDEST = 4, TALLEST = 8 };

/* Tiles of one height, one below the other. */
typedef struct {
    const PanelProduct *product;
    const TileEpilogue *epilogue;
    int64_t row, count;
    const char *panel; /* the product's, or its widened copy once there is one */
    DType panel_type;
    int64_t steps;
    const char *ahead; /* is prefetched, and moves on by `pace` bytes at each step */
    int64_t pace;
} TileRun;

typedef Floats (*Sums)[WIDEST];

/* With constant bounds they are unrolled before they are inlined, which is when clang decides what stays in memory. */
#define EACH_ROW(i) UNROLLED for (int64_t i = 0; i < TALLEST; i++) if (i < height)
#define EACH_VECTOR(j) UNROLLED for (int64_t j = 0; j < WIDEST; j++) if (j < width)
#define EACH_SUM(i, j)                                                                                                 \
    EACH_ROW (i)                                                                                                       \
        EACH_VECTOR (j)

INLINE void multiply_step(Sums sums, int height, int width, const char *rows, int64_t stride, const Floats *columns,
                          DType type) {
    EACH_ROW (i) {
        Floats cell = splat_step(rows + i * stride);
        EACH_VECTOR (j) sums[i][j] = add_products(sums[i][j], cell, columns[j], type);
    }
}

/* As many lines as a step of the panel has, so that none is missed at any pace. */
INLINE void prefetch_step(const char *ahead, int width) {
    EACH_VECTOR (j)
        if (j * VECTOR % LINE == 0) __builtin_prefetch(ahead + j * VECTOR, 0, 2);
}

/* Rows and panel are both of `type`. */
INLINE void sum_tile(TileRun *run, Sums sums, int height, int width, DType type) {
    const PanelProduct *product = run->product;
    const int64_t stride = product->rows.stride * size_of(type), pace = run->pace;
    const char *rows = product->rows.data + run->row * stride, *end = rows + run->steps * K_STEP_BYTES;
    const char *panel = run->panel, *ahead = run->ahead;
    Floats columns[WIDEST];
    do {
        prefetch_step(ahead, width);
        EACH_VECTOR (j) columns[j] = load_floats(panel + j * VECTOR);
        multiply_step(sums, height, width, rows, stride, columns, type);
        panel += (int64_t)width * VECTOR;
        ahead += pace;
    } while ((rows += K_STEP_BYTES) != end);
    run->ahead = ahead;
}

#if PAIRS_ROWS
#define EACH_PAIR(i) UNROLLED for (int64_t i = 0; i < TALLEST; i += 2) if (i < height)

/* Between sums by rows and by blocks of two rows and two columns, in either direction. */
INLINE void trade_sums(Sums sums, int height, int width) {
    EACH_PAIR(i)
    EACH_VECTOR (j) trade_halves(&sums[i][j], &sums[i + 1][j]);
}

/* An odd row is paired with itself. */
INLINE void sum_bf16_tile(TileRun *run, Sums sums, int height, int width) {
    const PanelProduct *product = run->product;
    const int64_t stride = product->rows.stride * size_of(TYPE_BF16), pace = run->pace;
    const char *rows = product->rows.data + run->row * stride, *end = rows + run->steps * VECTOR;
    const char *panel = run->panel, *ahead = run->ahead;
    Floats pairs[TALLEST];
    if (height % 2)
        EACH_VECTOR (j) sums[height][j] = splat(0);
    trade_sums(sums, height, width);
    do {
        EACH_VECTOR (j) __builtin_prefetch(ahead + j * LINE, 0, 2);
        UNROLLED for (int64_t half = 0; half < 2; half++) {
            EACH_PAIR(i)
            pairs[i] = i + 1 < height ? load_floats(rows + (i + half) * stride)
                                      : splat_half(rows + i * stride + half * VECTOR / 2);
            EACH_VECTOR (j) {
                const Floats left = load_floats(panel), right = load_floats(panel + VECTOR);
                EACH_PAIR(i) sums[i][j] = add_block_products(sums[i][j], pairs[i], left);
                EACH_PAIR(i) sums[i + 1][j] = add_block_products(sums[i + 1][j], pairs[i], right);
                panel += (int64_t)2 * VECTOR;
            }
        }
        ahead += pace;
    } while ((rows += VECTOR) != end);
    trade_sums(sums, height, width);
    run->ahead = ahead;
}
#else
INLINE void sum_bf16_tile(TileRun *run, Sums sums, int height, int width) {
    sum_tile(run, sums, height, width, TYPE_BF16);
}
#endif

/* The rows are fp32 and the panel bf16. If it `keeps`, the widened panel is stored on the way. */
INLINE void sum_tile_widening(TileRun *run, Sums sums, int height, int width, bool keeps) {
    const PanelProduct *product = run->product;
    const int64_t stride = product->rows.stride * K_STEP_BYTES, pace = run->pace;
    const char *rows = product->rows.data + run->row * stride, *end = rows + 2 * run->steps * K_STEP_BYTES;
    const char *panel = run->panel, *ahead = run->ahead;
    char *widened = product->widened;
    const Words upper_halves = (Words){0} | 0xFFFF0000, *mask = &upper_halves;
    Floats columns[WIDEST];
    do {
        prefetch_step(ahead, width);
        UNROLLED for (int half = 0; half < 2; half++) {
            EACH_VECTOR (j) {
                Floats cells = load_floats(panel + j * VECTOR);
                columns[j] = half ? (Floats)((Words)cells & *mask) : first_of_pairs(cells);
                if (keeps) store_floats(widened + j * VECTOR, columns[j]);
            }
            multiply_step(sums, height, width, rows, stride, columns, TYPE_F32);
            rows += K_STEP_BYTES;
            widened += (int64_t)width * VECTOR;
            /* There are no registers for the pairs or the mask, so this makes the compiler load them again. */
            __asm__ volatile("" : "+r"(panel), "+r"(mask));
        }
        panel += (int64_t)width * VECTOR;
        ahead += pace;
    } while (rows != end);
    run->ahead = ahead;
}

/* The rows are fp32 and the panel fp16, of which a step is half as long. */
INLINE void sum_tile_from_f16(TileRun *run, Sums sums, int height, int width, bool keeps) {
    const PanelProduct *product = run->product;
    const int64_t stride = product->rows.stride * K_STEP_BYTES, pace = run->pace;
    const char *rows = product->rows.data + run->row * stride, *end = rows + run->steps * K_STEP_BYTES;
    const char *panel = run->panel, *ahead = run->ahead;
    char *widened = product->widened;
    Floats columns[WIDEST];
    do {
        prefetch_step(ahead, (width + 1) / 2);
        EACH_VECTOR (j) columns[j] = load_f16(panel + j * VECTOR / 2);
        if (keeps)
            EACH_VECTOR (j) store_floats(widened + j * VECTOR, columns[j]);
        multiply_step(sums, height, width, rows, stride, columns, TYPE_F32);
        panel += (int64_t)width * VECTOR / 2;
        widened += (int64_t)width * VECTOR;
        ahead += pace;
    } while ((rows += K_STEP_BYTES) != end);
    run->ahead = ahead;
}

INLINE void sum_by_types(TileRun *run, Sums sums, int height, int width) {
    if (run->panel_type == TYPE_F32) {
        sum_tile(run, sums, height, width, TYPE_F32);
    } else if (NATIVE && run->product->rows.type == TYPE_BF16) {
        sum_bf16_tile(run, sums, height, width);
    } else if (run->panel_type == TYPE_F16) {
        sum_tile_from_f16(run, sums, height, width, run->row + height < run->product->row_count);
        run->panel = run->product->widened;
        run->panel_type = TYPE_F32;
    } else if (run->row + height == run->product->row_count) {
        sum_tile_widening(run, sums, height, width, false);
    } else {
        sum_tile_widening(run, sums, height, width, true);
        run->panel = run->product->widened;
        run->panel_type = TYPE_F32;
        run->steps *= 2;
    }
}

/* In these two, the last vector of each row has `last` elements. */
INLINE void add_tile(Sums sums, int height, int width, int64_t last, const char *from, int64_t stride, DType type) {
    EACH_ROW (i) {
        EACH_VECTOR (j) sums[i][j] += load_some(from + j * LANES * size_of(type), type, j + 1 < width ? LANES : last);
        from += stride * size_of(type);
    }
}

INLINE void store_tile(Sums sums, int height, int width, int64_t last, char *to, int64_t stride, DType type) {
    EACH_ROW (i) {
        EACH_VECTOR (j) store_some(to + j * LANES * size_of(type), type, j + 1 < width ? LANES : last, sums[i][j]);
        to += stride * size_of(type);
    }
}

INLINE void apply_terms(const TileTerms *terms, int64_t column, Sums sums, int height, int width) {
    for (const TileTerm *term = terms->items; term != terms->items + terms->count; term++) {
        if (term->multiplies) {
            EACH_SUM (i, j) sums[i][j] *= load_floats(term->vector + column + j * LANES);
        } else {
            EACH_SUM (i, j) sums[i][j] += load_floats(term->vector + column + j * LANES);
        }
    }
}

INLINE void apply_epilogue(const TileEpilogue *epilogue, Block block, Sums sums, int height, int width) {
    if (epilogue->bias)
        EACH_SUM (i, j) sums[i][j] += load_floats(epilogue->bias + block.column + j * LANES);
    apply_terms(&epilogue->before, block.column, sums, height, width);
    if (epilogue->row_scale)
        EACH_SUM (i, j) sums[i][j] *= epilogue->row_scale[block.row + i];
    if (!is_simple(epilogue, block.columns)) {
        Floats spilled[MOST_SUMS];
        store_tile(sums, height, width, LANES, (char *)spilled, (int64_t)width * LANES, TYPE_F32);
        apply_epilogue_in_memory(epilogue, block, spilled);
        return;
    }

    const Matrix result = epilogue->result, residual = epilogue->residual;
    const float low = epilogue->activation.alpha, high = epilogue->activation.beta;
    const int64_t last = MASKS_LANES ? block.columns - (int64_t)(width - 1) * LANES : LANES;
    if (residual.type == TYPE_F32)
        add_tile(sums, height, width, last, matrix_at(residual, block.row, block.column), residual.stride, TYPE_F32);
    else if (residual.type)
        add_tile(sums, height, width, last, matrix_at(residual, block.row, block.column), residual.stride, TYPE_BF16);
    if (low != -INFINITY)
        EACH_SUM (i, j) sums[i][j] = at_least(sums[i][j], low);
    if (high != INFINITY)
        EACH_SUM (i, j) sums[i][j] = at_most(sums[i][j], high);
    apply_terms(&epilogue->after, block.column, sums, height, width);
    if (result.type == TYPE_F32)
        store_tile(sums, height, width, last, matrix_at(result, block.row, block.column), result.stride, TYPE_F32);
    else
        store_tile(sums, height, width, last, matrix_at(result, block.row, block.column), result.stride, TYPE_BF16);
}

/* A tile's residual and its place in the result are needed only at its end, too far ahead for the CPU to see. A store
 * that has to wait for its line would also hold up those that widen the next panel. */
INLINE void prefetch_block(Matrix matrix, Block block, int height, int width, bool for_writing) {
    const char *from = matrix_at(matrix, block.row, block.column);
    const int64_t size = size_of(matrix.type);
    EACH_ROW (i) {
        EACH_VECTOR (j) {
            if (j * VECTOR % LINE) continue;
            if (for_writing)
                __builtin_prefetch(from + j * LANES * size, 1);
            else
                __builtin_prefetch(from + j * LANES * size, 0);
        }
        from += matrix.stride * size;
    }
}

INLINE void run_tiles(TileRun *run, int height, int width) {
    const PanelProduct *product = run->product;
    if (width > OTHER_WIDTH || height * width > MOST_SUMS) return;
    for (int64_t tile = 0; tile < run->count; tile++, run->row += height) {
        Floats sums[TALLEST][WIDEST];
        Block block = {.row = run->row, .rows = height, .column = product->first_column, .columns = product->columns};
        float *partial = product->partial_sums + run->row * width * LANES;
        if (!product->suspends) {
            if (run->epilogue->residual.type) prefetch_block(run->epilogue->residual, block, height, width, false);
            prefetch_block(run->epilogue->result, block, height, width, true);
        }

        EACH_SUM (i, j) sums[i][j] = splat(0);
        if (product->resumes) add_tile(sums, height, width, LANES, (char *)partial, (int64_t)width * LANES, TYPE_F32);
        sum_by_types(run, sums, height, width);
        if (product->suspends)
            store_tile(sums, height, width, LANES, (char *)partial, (int64_t)width * LANES, TYPE_F32);
        else
            apply_epilogue(run->epilogue, block, sums, height, width);
    }
}

/* A function for each shape of tile, whose loops are unrolled and whose sums are registers. */
/* clang-format off */
#define SHAPES_OF_WIDTH(X, width) \
    X(1, width) X(2, width) X(3, width) X(4, width) X(5, width) X(6, width) X(7, width) X(8, width)
#define SHAPES(X) SHAPES_OF_WIDTH(X, 1) SHAPES_OF_WIDTH(X, 2) SHAPES_OF_WIDTH(X, 3) SHAPES_OF_WIDTH(X, 4)
#define DEFINE(height, width) static void run_##height##_by_##width(TileRun *run) { run_tiles(run, height, width); }
#define NAME(height, width) run_##height##_by_##width,

SHAPES(DEFINE)
static void (*const microkernels[])(TileRun *) = {SHAPES(NAME)};
/* clang-format on */

INLINE bool has_paired_rows(const PanelProduct *product) {
    return PAIRS_ROWS && product->rows.type == TYPE_BF16;
}

/* Between them, the tiles prefetch the next panel. One tile alone is bound by memory and has no time for that, so it
 * reads a little ahead of itself, into the next panel at the end. */
static void plan_prefetch(TileRun *run, int tiles, int width) {
    /* Memory's latency times one core's bandwidth. */
    enum { DISTANCE = 4096 };
    const PanelProduct *product = run->product;
    bool splits_pairs = product->panel_type == TYPE_BF16 && product->rows.type == TYPE_F32;
    int steps_taken = splits_pairs ? 2 * tiles - 1 : tiles; /* for each step of the panel */
    int step_size = product->panel_type == TYPE_F16 ? width * VECTOR / 2 : width * VECTOR;
    if (has_paired_rows(product)) step_size = width * LANES * VECTOR;
    if (tiles == 1) {
        run->ahead = product->panel + DISTANCE;
        run->pace = step_size;
    } else if (product->next_panel) {
        run->ahead = product->next_panel;
        run->pace = (step_size + steps_taken - 1) / steps_taken;
    } else {
        run->ahead = product->panel;
    }
}

/* The tiles are as even in height as can be, since a low one cannot hide the latency of its sums. */
static void multiply(const PanelProduct *product, const TileEpilogue *epilogue) {
    const int width = (int)vectors_for(product->columns), tallest = MIN(TALLEST, MOST_SUMS / width);
    const int rows = (int)product->row_count, unit = has_paired_rows(product) ? 2 : 1, units = (rows + unit - 1) / unit;
    const int tiles = (rows + tallest - 1) / tallest, lowest = units / tiles * unit, odd = rows % unit;
    void (*const *runners)(TileRun *) = &microkernels[(width - 1) * TALLEST + lowest - 1];
    TileRun run = {
        .product = product,
        .epilogue = epilogue,
        .panel = product->panel,
        .panel_type = product->panel_type,
        .steps = product->steps,
    };
    plan_prefetch(&run, tiles, width);
    if (epilogue->bias)
        for (int at = 0; at < product->columns + LANES; at += LINE / K_STEP_BYTES)
            __builtin_prefetch(epilogue->bias + product->first_column + at);

    run.count = units % tiles;
    if (run.count) runners[unit](&run);
    run.count = tiles - units % tiles - odd;
    if (run.count) runners[0](&run);
    run.count = odd;
    if (run.count) runners[-1](&run);
}
