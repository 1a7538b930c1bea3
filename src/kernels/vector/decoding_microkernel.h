/* A few queries against keys and values that are read where they lie, once, with no packing. The tokens are
 * taken as four runs side by side, since a core draws a third more from memory through four streams than through one.
 */
#pragma once

#include "kernels/vector/tile_math.h"

/* Three rows by four vectors of sums leave AVX2 a register for each row, and one to load into. */
enum { CACHE_ROWS = 3, CACHE_VECTORS = 4 };

#define EACH_QUERY(i) UNROLLED for (int64_t i = 0; i < height; i++)
#define EACH_OF_FOUR(j) UNROLLED for (int64_t j = 0; j < CACHE_VECTORS; j++)

INLINE void score_step(Floats (*sums)[CACHE_VECTORS], int height, Matrix queries, const char *const *keys, DType type,
                       int64_t at, int64_t count) {
    Floats query[CACHE_ROWS];
    EACH_QUERY (i) query[i] = load_floats(queries.data + (i * queries.stride + at) * K_STEP_BYTES);
    EACH_OF_FOUR (j) {
        Floats key = load_some(keys[j] + at * size_of(type), type, count);
        EACH_QUERY (i) sums[i][j] += query[i] * key;
    }
}

/* Where the runs do not come out even, the last token is scored again. */
INLINE void score_rows(const CacheProduct *given, int height, DType type) {
    const CacheProduct product = *given;
    const int64_t run = divide_up(product.tokens, STREAMS);
    for (int64_t step = 0; step < run; step++) {
        int64_t tokens[STREAMS];
        const char *keys[STREAMS];
        Floats sums[CACHE_ROWS][STREAMS];
        EACH_OF_FOUR (j) {
            tokens[j] = MIN(step + j * run, product.tokens - 1);
            keys[j] = product.cache.data + tokens[j] * product.cache.stride * size_of(type);
            EACH_QUERY (i) sums[i][j] = splat(0);
        }

        int64_t at = 0;
        for (; at + LANES <= product.width; at += LANES) score_step(sums, height, product.rows, keys, type, at, LANES);
        if (at < product.width) score_step(sums, height, product.rows, keys, type, at, product.width - at);
        EACH_QUERY (i) {
            Quad scores = product.scale * four_totals(sums[i]);
            EACH_OF_FOUR (j) ((float *)product.results.data)[i * product.results.stride + tokens[j]] = scores[j];
        }
    }
}

/* `vectors` of them from `column` on, the last with `count` elements. */
INLINE void weigh_columns(const CacheProduct *product, int height, DType type, int64_t column, int vectors,
                          int64_t count) {
    Floats sums[CACHE_ROWS][CACHE_VECTORS], weights[CACHE_ROWS];
    const int64_t run = divide_up(product->tokens, STREAMS);
    EACH_OF_FOUR (j)
        EACH_QUERY (i) sums[i][j] = splat(0);

    for (int64_t step = 0; step < run; step++)
        for (int64_t token = step; token < product->tokens; token += run) {
            const char *values = product->cache.data + (token * product->cache.stride + column) * size_of(type);
            /* The first strip touches the others too, or the CPU would see no stream. */
            if (!column)
                for (int64_t at = size_of(type) * vectors * LANES; at < product->width * size_of(type); at += LINE)
                    __builtin_prefetch(values + at);
            EACH_QUERY (i)
                weights[i] = splat_step(product->rows.data + (i * product->rows.stride + token) * K_STEP_BYTES);
            EACH_OF_FOUR (j) {
                if (j >= vectors) continue;
                Floats value = load_some(values + j * LANES * size_of(type), type, count);
                EACH_QUERY (i) sums[i][j] += weights[i] * value;
            }
        }

    EACH_OF_FOUR (j)
        EACH_QUERY (i)
            if (j < vectors) store_floats(matrix_at(product->results, i, column + j * LANES), sums[i][j]);
}

INLINE void weigh_rows(const CacheProduct *given, int height, DType type) {
    enum { STRIP = CACHE_VECTORS * LANES };
    const CacheProduct product = *given;
    int64_t column = 0;
    for (; column + STRIP <= product.width; column += STRIP)
        weigh_columns(&product, height, type, column, CACHE_VECTORS, LANES);
    for (; column < product.width; column += LANES)
        weigh_columns(&product, height, type, column, 1, product.width - column);
}

/* Gives each type and height a copy of the loops in which both are constants. */
#define IN_GROUPS_OF_ROWS(function, given)                                                                             \
    for (CacheProduct rest = *(given); rest.row_count > 0; rest = without_first_rows(rest)) {                          \
        bool wide = rest.cache.type == TYPE_F32;                                                                       \
        switch (rest.row_count) {                                                                                      \
        case 1: wide ? function(&rest, 1, TYPE_F32) : function(&rest, 1, TYPE_BF16); break;                            \
        case 2: wide ? function(&rest, 2, TYPE_F32) : function(&rest, 2, TYPE_BF16); break;                            \
        default: wide ? function(&rest, CACHE_ROWS, TYPE_F32) : function(&rest, CACHE_ROWS, TYPE_BF16);                \
        }                                                                                                              \
    }

INLINE CacheProduct without_first_rows(CacheProduct product) {
    product.rows.data = matrix_at(product.rows, CACHE_ROWS, 0);
    product.results.data = matrix_at(product.results, CACHE_ROWS, 0);
    product.row_count -= CACHE_ROWS;
    return product;
}

static void score_keys(const CacheProduct *product) {
    IN_GROUPS_OF_ROWS(score_rows, product)
}

static void weigh_values(const CacheProduct *product) {
    IN_GROUPS_OF_ROWS(weigh_rows, product)
}
