/* Rows times a panel. */
#pragma once

#include "kernels/vector/tile_finish.h"

/* The sums of a tile, a step of its panel and one element of a row fill the registers. */
#if LANES == 16
enum { BEST_WIDTH = 3, OTHER_WIDTH = 4, MOST_SUMS = 24 };
#else
enum { BEST_WIDTH = 2, OTHER_WIDTH = 3, MOST_SUMS = 12 };
#endif
enum { WIDEST = 4, TALLEST = 8 };

/* Tiles of one height, one below the other. */
typedef struct {
    const PanelProduct *product;
    const Finish *finish;
    int64_t row, count;
    const char *ahead; /* is prefetched, and moves on by `pace` bytes at each step */
    int64_t pace;
} Stack;

typedef Floats Sums[TALLEST][WIDEST];

#define EACH_ROW(i) UNROLLED for (int64_t i = 0; i < height; i++)
#define EACH_VECTOR(j) UNROLLED for (int64_t j = 0; j < width; j++)
#define EACH_SUM(i, j)                                                                                                 \
    EACH_ROW (i)                                                                                                       \
        EACH_VECTOR (j)

INLINE void sum_tile(Stack *stack, Sums sums, int height, int width, DType type) {
    const PanelProduct *product = stack->product;
    const int64_t stride = product->rows.stride * size_of(type), pace = stack->pace;
    const char *rows = product->rows.data + stack->row * stride, *end = rows + product->steps * CELL,
               *panel = product->panel, *ahead = stack->ahead;
    Floats columns[WIDEST];
    EACH_SUM (i, j) sums[i][j] = splat(0);
    do {
        __builtin_prefetch(ahead, 0, 2);
        EACH_VECTOR (j) columns[j] = load_floats(panel + j * VECTOR);
        EACH_ROW (i) {
            Floats cell = splat_cell(rows + i * stride);
            EACH_VECTOR (j) sums[i][j] = add_products(sums[i][j], cell, columns[j], type);
        }
        panel += (int64_t)width * VECTOR;
        ahead += pace;
    } while ((rows += CELL) != end);
    stack->ahead = ahead;
}

INLINE void add_tile(Sums sums, int height, int width, const char *from, int64_t stride, DType type) {
    EACH_ROW (i) {
        EACH_VECTOR (j) sums[i][j] += load_vector(from, type, j * LANES);
        from += stride * size_of(type);
    }
}

INLINE void store_tile(Sums sums, int height, int width, char *to, int64_t stride, DType type) {
    EACH_ROW (i) {
        EACH_VECTOR (j) store_some(to + j * LANES * size_of(type), type, LANES, sums[i][j]);
        to += stride * size_of(type);
    }
}

INLINE void finish_tile(const Finish *finish, Block block, Sums sums, int height, int width) {
    EACH_VECTOR (j) {
        Floats scale = load_floats(finish->scale + block.column + j * LANES),
               shift = load_floats(finish->shift + block.column + j * LANES);
        EACH_ROW (i) sums[i][j] = sums[i][j] * scale + shift;
    }
    if (finish->row_scale)
        EACH_SUM (i, j) sums[i][j] *= finish->row_scale[block.row + i];
    if (!is_simple(finish, block.columns)) {
        Floats spilled[MOST_SUMS];
        EACH_SUM (i, j) spilled[i * width + j] = sums[i][j];
        finish_block(finish, block, spilled);
        return;
    }
    const Matrix result = finish->result, residual = finish->residual;
    const float low = finish->activation.alpha, high = finish->activation.beta;
    if (residual.type == TYPE_F32)
        add_tile(sums, height, width, matrix_at(residual, block.row, block.column), residual.stride, TYPE_F32);
    else if (residual.type)
        add_tile(sums, height, width, matrix_at(residual, block.row, block.column), residual.stride, TYPE_BF16);
    if (low != -INFINITY)
        EACH_SUM (i, j) sums[i][j] = at_least(sums[i][j], low);
    if (high != INFINITY)
        EACH_SUM (i, j) sums[i][j] = at_most(sums[i][j], high);
    if (result.type == TYPE_F32)
        store_tile(sums, height, width, matrix_at(result, block.row, block.column), result.stride, TYPE_F32);
    else
        store_tile(sums, height, width, matrix_at(result, block.row, block.column), result.stride, TYPE_BF16);
}

/* It is needed only at the end of a tile, too far ahead for the CPU to see. */
INLINE void prefetch_residual(Matrix residual, Block block, int height, int width) {
    const char *from = matrix_at(residual, block.row, block.column);
    const int64_t size = size_of(residual.type);
    EACH_ROW (i) {
        EACH_VECTOR (j) __builtin_prefetch(from + j * LANES * size);
        from += residual.stride * size;
    }
}

INLINE void run_stack(Stack *stack, int height, int width) {
    const PanelProduct *product = stack->product;
    if (width > OTHER_WIDTH || height * width > MOST_SUMS) return;
    for (int64_t i = 0; i < stack->count; i++, stack->row += height) {
        Sums sums;
        Block block = {stack->row, height, product->first_column, product->columns};
        if (stack->finish->residual.type) prefetch_residual(stack->finish->residual, block, height, width);
        if (NATIVE && product->rows.type == TYPE_BF16)
            sum_tile(stack, sums, height, width, TYPE_BF16);
        else
            sum_tile(stack, sums, height, width, TYPE_F32);
        finish_tile(stack->finish, block, sums, height, width);
    }
}

/* A function for each shape of tile, whose loops are unrolled and whose sums are registers. */
/* clang-format off */
#define SHAPES_OF_WIDTH(X, width) \
    X(1, width) X(2, width) X(3, width) X(4, width) X(5, width) X(6, width) X(7, width) X(8, width)
#define SHAPES(X) SHAPES_OF_WIDTH(X, 1) SHAPES_OF_WIDTH(X, 2) SHAPES_OF_WIDTH(X, 3) SHAPES_OF_WIDTH(X, 4)
#define DEFINE(height, width) static void run_##height##_by_##width(Stack *stack) { run_stack(stack, height, width); }
#define NAME(height, width) run_##height##_by_##width,

SHAPES(DEFINE)
static void (*const stack_runners[])(Stack *) = {SHAPES(NAME)};
/* clang-format on */

/* The tiles are as even in height as can be, since a low one cannot hide the latency of its sums. Between them they
 * prefetch the next panel. */
static void multiply(const PanelProduct *product, const Finish *finish) {
    const int width = (int)vectors_for(product->columns), tallest = MIN(TALLEST, MOST_SUMS / width),
              rows = (int)product->row_count, tiles = (rows + tallest - 1) / tallest, lowest = rows / tiles;
    void (*const *runners)(Stack *) = &stack_runners[(width - 1) * TALLEST + lowest - 1];
    Stack stack = {product,
                   finish,
                   0,
                   rows % tiles,
                   product->next_panel ? product->next_panel : product->panel,
                   product->next_panel ? (width * VECTOR + tiles - 1) / tiles : 0};
    if (stack.count) runners[1](&stack);
    stack.count = tiles - stack.count;
    runners[0](&stack);
}
