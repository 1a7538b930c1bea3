/* Compiled once for each instruction set; TABLE names the table that this copy defines. */
#include "kernels/vector/tiles.h"

#include "base/arena.h"
#include "kernels/vector/math.h"
#include "kernels/vector/routines.h"

#ifndef TABLE
#define TABLE tiles_avx2
#endif

/* The sums of a tile, a step of its panel and one element of a row fill the registers. */
#if LANES == 16
enum { BEST_WIDTH = 3, OTHER_WIDTH = 4, MOST_SUMS = 24 };
#else
enum { BEST_WIDTH = 2, OTHER_WIDTH = 3, MOST_SUMS = 12 };
#endif
enum { WIDEST = 4, TALLEST = 8, VECTOR = sizeof(Floats) };

#define UNROLLED _Pragma("GCC unroll 8")

#ifdef __AVX512BF16__
enum { NATIVE = true };

INLINE Floats add_products(Floats sums, Floats a, Floats b, DType type) {
    return type == TYPE_BF16 ? (Floats)_mm512_dpbf16_ps(sums, (__m512bh)a, (__m512bh)b) : sums + a * b;
}

/* Flushes denormals, as the products that it stores have done already. */
INLINE Halves narrowed(Floats x) {
    return (Halves)_mm512_cvtneps_pbh(x);
}
#else
enum { NATIVE = false };

INLINE Floats add_products(Floats sums, Floats a, Floats b, DType type) {
    (void)type;
    return sums + a * b;
}

INLINE Halves narrowed(Floats x) {
    return rounded_halves(x);
}
#endif

INLINE int64_t size_of(DType type) {
    return type == TYPE_F32 ? 4 : 2;
}

INLINE int64_t vectors_for(int64_t count) {
    return (count + LANES - 1) / LANES;
}

/* These two touch no more than `count` elements. */
INLINE Floats load_some(const char *memory, DType type, int64_t count) {
    if (count >= LANES) return load_vector(memory, type, 0);
#if LANES == 16
    __m512i some = _mm512_maskz_loadu_epi8((1ULL << count * size_of(type)) - 1, memory);
#else
    Floats some = {0};
    memcpy(&some, memory, (size_t)(count * size_of(type)));
#endif
    return load_vector(&some, type, 0);
}

INLINE void store_some(char *memory, DType type, int64_t count, Floats x) {
    if (count >= LANES && type == TYPE_F32) {
        store_floats(memory, x);
    } else if (count >= LANES) {
        Halves halves = narrowed(x);
        memcpy(memory, &halves, sizeof halves);
    } else {
#if LANES == 16
        __m512i some = type == TYPE_F32 ? (__m512i)x : _mm512_castsi256_si512((__m256i)narrowed(x));
        _mm512_mask_storeu_epi8(memory, (1ULL << count * size_of(type)) - 1, some);
#else
        Halves halves = narrowed(x);
        memcpy(memory, type == TYPE_F32 ? (void *)&x : &halves, (size_t)(count * size_of(type)));
#endif
    }
}

/* Packing and staging. */

INLINE uint32_t bits_at(const char *memory, DType type, int64_t at) {
    uint32_t word;
    uint16_t half;
    if (type == TYPE_F32) return memcpy(&word, memory + 4 * at, 4), word;
    return memcpy(&half, memory + 2 * at, 2), (uint32_t)half << 16;
}

INLINE void pack_as(DType panel_type, DType type, uint32_t *cells, const char *from, const int64_t *strides,
                    int64_t depth, int64_t columns) {
    int64_t width = vectors_for(columns) * LANES, down = strides[0], along = strides[1];
    for (int64_t at = 0; at < depth; at += CELL / size_of(panel_type), cells += width) {
        const char *row = from + at * down * size_of(type);
        bool paired = panel_type == TYPE_BF16 && at + 1 < depth;
        int64_t column = 0;
        for (; along == 1 && column + LANES <= columns; column += LANES) {
            Words first = (Words)load_vector(row, type, column);
            if (panel_type == TYPE_BF16) first >>= 16;
            store_floats(cells + column,
                         (Floats)(paired ? first | (Words)load_bf16(row + 2 * (down + column)) : first));
        }
        for (; paired && down == 1 && column < columns; column++)
            memcpy(cells + column, row + 2 * column * along, CELL);
        for (; column < columns; column++)
            cells[column] = bits_at(row, type, column * along) >> (panel_type == TYPE_BF16 ? 16 : 0) |
                            (paired ? bits_at(row, type, column * along + down) : 0);
        for (; column < width; column++) cells[column] = 0;
    }
}

static void pack(void *panel, DType panel_type, const void *from, DType type, const int64_t *strides, int64_t depth,
                 int64_t columns) {
    if (panel_type == TYPE_BF16)
        pack_as(TYPE_BF16, TYPE_BF16, panel, from, strides, depth, columns);
    else if (type == TYPE_BF16)
        pack_as(TYPE_F32, TYPE_BF16, panel, from, strides, depth, columns);
    else
        pack_as(TYPE_F32, TYPE_F32, panel, from, strides, depth, columns);
}

/* Reads and writes whole vectors, whose excess the next run overwrites. A short one crosses fewer cache lines. */
INLINE void copy_run(char *to, DType to_type, const char *from, DType type, int64_t size) {
    enum { SHORT = 16 };
    if (size <= SHORT && to_type == type)
        memcpy(to, from, SHORT);
    else
        for (int64_t i = 0; i < size; i += VECTOR)
            store_floats(to + i, to_type == type ? load_floats(from + i) : load_bf16(from + i / 2));
}

/* One plane under a window that reaches into the padding, is dilated, or lies too near the end of the tensor to be read
 * in vectors. */
INLINE char *stage_carefully(char *to, DType to_type, const Patches *patches, const char *plane, DType type,
                             int64_t top, int64_t left) {
    for (int64_t i = 0, y = top; i < patches->size[0]; i++, y += patches->dilations[0])
        for (int64_t j = 0, x = left; j < patches->size[1]; j++, x += patches->dilations[1]) {
            bool inside = y >= 0 && y < patches->in[0] && x >= 0 && x < patches->in[1];
            int64_t pixel = (y * patches->in[1] + x) * patches->pixel_stride, at = 0;
            for (; at + LANES <= patches->channels; at += LANES, to += LANES * size_of(to_type))
                store_some(to, to_type, LANES, inside ? load_vector(plane, type, pixel + at) : splat(0));
            for (; at < patches->channels; at++, to += size_of(to_type)) {
                uint32_t bits = inside ? bits_at(plane, type, pixel + at) >> (to_type == TYPE_BF16 ? 16 : 0) : 0;
                memcpy(to, &bits, sizeof bits);
            }
        }
    return to;
}

INLINE void stage_as(DType to_type, DType type, Matrix to, const Patches *patches, const char *from, int64_t first,
                     int64_t count) {
    const Patches p = *patches;
    const int64_t pixel = p.pixel_stride * size_of(type), line = p.in[1] * pixel, plane = p.in[0] * line,
                  run = p.size[1] * p.channels * size_of(to_type);
    /* The farthest corner of a window that can be read in vectors. */
    const int64_t last = (p.images - 1) * p.planes * plane + plane - (p.size[0] - 1) * line - p.size[1] * pixel - VECTOR;
    const bool dense = p.dilations[0] == 1 && p.dilations[1] == 1;
    for (int64_t row = 0, x = first % p.out[1], y = first / p.out[1]; row < count; x = 0, y++) {
        const int64_t image = y / p.out[0] * p.planes * plane, top = y % p.out[0] * p.strides[0] - p.pad[0];
        const bool inside = dense && top >= 0 && top + p.size[0] <= p.in[0];
        for (; x < p.out[1] && row < count; x++, row++) {
            const int64_t left = x * p.strides[1] - p.pad[1], corner = image + top * line + left * pixel;
            char *next = to.data + row * to.stride * size_of(to_type);
            if (inside && left >= 0 && left + p.size[1] <= p.in[1] && corner <= last)
                for (int64_t i = 0; i < p.planes; i++)
                    for (int64_t j = 0; j < p.size[0]; j++, next += run)
                        copy_run(next, to_type, from + corner + i * plane + j * line, type, run);
            else
                for (int64_t i = 0; i < p.planes; i++)
                    next = stage_carefully(next, to_type, patches, from + image + i * plane, type, top, left);
            if (to_type == TYPE_BF16) memset(next, 0, 2);
        }
    }
}

static void stage(Matrix to, const Patches *patches, const void *from, int64_t first, int64_t count) {
    if (to.type == TYPE_BF16)
        stage_as(TYPE_BF16, TYPE_BF16, to, patches, from, first, count);
    else if (patches->type == TYPE_BF16)
        stage_as(TYPE_F32, TYPE_BF16, to, patches, from, first, count);
    else
        stage_as(TYPE_F32, TYPE_F32, to, patches, from, first, count);
}

/* From sums to results. */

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
    (LANES == 16 ? &routines_avx512 : &routines_avx2)
        ->apply(&finish->activation, (float *)sums, (const float *[]){(float *)sums, NULL, NULL},
                block.rows * vectors_for(block.columns) * LANES);
    if (finish->residual_last) add_residual(finish->residual, block, sums);
    if (finish->result.type == TYPE_F32)
        store_block(finish->result, TYPE_F32, block, sums);
    else
        store_block(finish->result, TYPE_BF16, block, sums);
}

/* Products. */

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
#define EACH_SUM(i, j) EACH_ROW(i) EACH_VECTOR(j)

INLINE void sum_tile(Stack *stack, Sums sums, int height, int width, DType type) {
    const PanelProduct *product = stack->product;
    const int64_t stride = product->rows.stride * size_of(type), pace = stack->pace;
    const char *rows = product->rows.data + stack->row * stride, *end = rows + product->steps * CELL,
               *panel = product->panel, *ahead = stack->ahead;
    Floats columns[WIDEST];
    EACH_SUM(i, j) sums[i][j] = splat(0);
    do {
        __builtin_prefetch(ahead, 0, 2);
        EACH_VECTOR(j) columns[j] = load_floats(panel + j * VECTOR);
        EACH_ROW(i) {
            Floats cell = splat_cell(rows + i * stride);
            EACH_VECTOR(j) sums[i][j] = add_products(sums[i][j], cell, columns[j], type);
        }
        panel += (int64_t)width * VECTOR;
        ahead += pace;
    } while ((rows += CELL) != end);
    stack->ahead = ahead;
}

INLINE void add_tile(Sums sums, int height, int width, const char *from, int64_t stride, DType type) {
    EACH_ROW(i) {
        EACH_VECTOR(j) sums[i][j] += load_vector(from, type, j * LANES);
        from += stride * size_of(type);
    }
}

INLINE void store_tile(Sums sums, int height, int width, char *to, int64_t stride, DType type) {
    EACH_ROW(i) {
        EACH_VECTOR(j) store_some(to + j * LANES * size_of(type), type, LANES, sums[i][j]);
        to += stride * size_of(type);
    }
}

INLINE void finish_tile(const Finish *finish, Block block, Sums sums, int height, int width) {
    EACH_VECTOR(j) {
        Floats scale = load_floats(finish->scale + block.column + j * LANES),
               shift = load_floats(finish->shift + block.column + j * LANES);
        EACH_ROW(i) sums[i][j] = sums[i][j] * scale + shift;
    }
    if (finish->row_scale) EACH_SUM(i, j) sums[i][j] *= finish->row_scale[block.row + i];
    if (!is_simple(finish, block.columns)) {
        Floats spilled[MOST_SUMS];
        EACH_SUM(i, j) spilled[i * width + j] = sums[i][j];
        finish_block(finish, block, spilled);
        return;
    }
    const Matrix result = finish->result, residual = finish->residual;
    const float low = finish->activation.alpha, high = finish->activation.beta;
    if (residual.type == TYPE_F32)
        add_tile(sums, height, width, matrix_at(residual, block.row, block.column), residual.stride, TYPE_F32);
    else if (residual.type)
        add_tile(sums, height, width, matrix_at(residual, block.row, block.column), residual.stride, TYPE_BF16);
    if (low != -INFINITY) EACH_SUM(i, j) sums[i][j] = at_least(sums[i][j], low);
    if (high != INFINITY) EACH_SUM(i, j) sums[i][j] = at_most(sums[i][j], high);
    if (result.type == TYPE_F32)
        store_tile(sums, height, width, matrix_at(result, block.row, block.column), result.stride, TYPE_F32);
    else
        store_tile(sums, height, width, matrix_at(result, block.row, block.column), result.stride, TYPE_BF16);
}

INLINE void run_stack(Stack *stack, int height, int width) {
    const PanelProduct *product = stack->product;
    for (int64_t i = 0; height * width <= MOST_SUMS && i < stack->count; i++, stack->row += height) {
        Sums sums;
        if (NATIVE && product->rows.type == TYPE_BF16)
            sum_tile(stack, sums, height, width, TYPE_BF16);
        else
            sum_tile(stack, sums, height, width, TYPE_F32);
        finish_tile(stack->finish, (Block){stack->row, height, product->first_column, product->columns}, sums, height,
                    width);
    }
}

/* A function for each shape of tile, whose loops are unrolled and whose sums are registers. */
#define SHAPES_OF_WIDTH(X, width)                                                                                      \
    X(1, width) X(2, width) X(3, width) X(4, width) X(5, width) X(6, width) X(7, width) X(8, width)
#define SHAPES(X) SHAPES_OF_WIDTH(X, 1) SHAPES_OF_WIDTH(X, 2) SHAPES_OF_WIDTH(X, 3) SHAPES_OF_WIDTH(X, 4)
#define DEFINE(height, width)                                                                                          \
    static void run_##height##_by_##width(Stack *stack) {                                                              \
        if (width <= OTHER_WIDTH) run_stack(stack, height, width);                                                     \
    }
#define NAME(height, width) run_##height##_by_##width,
SHAPES(DEFINE)
static void (*const stack_runners[])(Stack *) = {SHAPES(NAME)};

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

/* Depthwise convolution. */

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
    const Floats scale = load_floats(finish->scale + channel), shift = load_floats(finish->shift + channel);
    Column weights[SLIDING_WINDOW];
    EACH_TAP (j)
        EACH_TAP (i)
            weights[j].at[i] =
                scale * load_some((const char *)(row.weights + (i * SLIDING_WINDOW + j) * row.channels + channel),
                                  TYPE_F32, count);
    int64_t x = block.row * row.stride - row.pad;
    Floats open = weigh(shift, column_at(&row, type, x++, channel, count), weights[0]);
    if (row.stride == 2) {
        for (int64_t i = 0; i < block.rows; i++) {
            open = weigh(open, column_at(&row, type, x++, channel, count), weights[1]);
            Column shared = column_at(&row, type, x++, channel, count);
            let_out(&outlet, result_type, weigh(open, shared, weights[2]));
            open = weigh(shift, shared, weights[0]);
        }
        return;
    }
    Column column = column_at(&row, type, x++, channel, count);
    Floats ripe = weigh(open, column, weights[1]);
    open = weigh(shift, column, weights[0]);
    for (int64_t i = 0; i < block.rows; i++) {
        column = column_at(&row, type, x++, channel, count);
        let_out(&outlet, result_type, weigh(ripe, column, weights[2]));
        ripe = weigh(open, column, weights[1]);
        open = weigh(shift, column, weights[0]);
    }
}

INLINE void slide_as(DType type, const DepthwiseRow *row, const Finish *finish) {
    enum { PIXELS = 56 };
    Floats sums[PIXELS];
    const Outlet unfinished = {{(char *)sums, TYPE_F32, LANES}, -INFINITY, INFINITY};
    for (int64_t x = 0; x < row->out_width; x += PIXELS)
        for (int64_t channel = 0; channel < row->channels; channel += LANES) {
            Block whole = {x, MIN(PIXELS, row->out_width - x), channel, LANES}, block = whole;
            block.columns = MIN(LANES, row->channels - channel);
            bool direct = is_simple(finish, block.columns) && !finish->residual.data;
            Outlet outlet = {finish->result, finish->activation.alpha, finish->activation.beta};
            outlet.to.data = matrix_at(finish->result, x, channel);
            if (block.columns < LANES)
                slide_vector(row, finish, block, unfinished, type, TYPE_F32);
            else if (direct && outlet.to.type == TYPE_BF16)
                slide_vector(row, finish, whole, outlet, type, TYPE_BF16);
            else
                slide_vector(row, finish, whole, direct ? outlet : unfinished, type, TYPE_F32);
            if (!direct) finish_block(finish, block, sums);
        }
}

static void slide(const DepthwiseRow *row, const Finish *finish) {
    if (row->type == TYPE_F32)
        slide_as(TYPE_F32, row, finish);
    else
        slide_as(TYPE_BF16, row, finish);
}

/* Attention. */

INLINE Floats scores_at(const char *row, int64_t at, int64_t count) {
    Floats scores = load_vector(row, TYPE_F32, at);
    return at + LANES <= count ? scores : pick(within(at, count), scores, splat(-INFINITY));
}

/* Two loops over the rows, so that no row waits for its own largest score. */
INLINE void exponentiate_as(DType type, Matrix scores, int64_t rows, int64_t count, float *inverse_sums) {
    float *largest = inverse_sums;
    for (int64_t i = 0; i < rows; i++) {
        Floats most = splat(-INFINITY);
        for (int64_t at = 0; at < count; at += LANES)
            most = INTRINSIC(max_ps)(scores_at(matrix_at(scores, i, 0), at, count), most);
        largest[i] = across(REDUCE_MAX, most);
    }
    for (int64_t i = 0; i < rows; i++) {
        char *row = matrix_at(scores, i, 0);
        Floats sums = splat(0), shift = splat(largest[i]);
        for (int64_t at = 0; at < count; at += LANES) {
            Floats power = power_of_two((scores_at(row, at, count) - shift) * (float)M_LOG2E);
            store_some(row + at * size_of(type), type, LANES, power);
            sums += power;
        }
        inverse_sums[i] = 1 / across(REDUCE_SUM, sums);
    }
}

static void exponentiate(Matrix scores, int64_t rows, int64_t count, DType type, float *inverse_sums) {
    if (type == TYPE_BF16)
        exponentiate_as(TYPE_BF16, scores, rows, count, inverse_sums);
    else
        exponentiate_as(TYPE_F32, scores, rows, count, inverse_sums);
}

const Tiles TABLE = {NATIVE ? "avx512bf16" : ISA_NAME,
                     LANES,
                     {BEST_WIDTH, OTHER_WIDTH},
                     NATIVE,
                     pack,
                     stage,
                     multiply,
                     slide,
                     exponentiate};
