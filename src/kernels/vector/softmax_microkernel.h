/* The softmax of attention, on rows of scores in the cache. */
#pragma once

#include "kernels/vector/tile_math.h"

#include <float.h>

INLINE Floats last_scores(const char *row, int64_t at, int64_t count) {
    return pick(within(at, count), load_vector(row, TYPE_F32, at), splat(-INFINITY));
}

/* Two maxima take turns, so that neither waits for itself. */
INLINE float largest_score(const char *row, int64_t count) {
    Floats even = splat(-INFINITY), odd = even;
    int64_t at = 0;
    for (; at + (int64_t)2 * LANES <= count; at += (int64_t)2 * LANES) {
        even = max_or_second(load_vector(row, TYPE_F32, at), even);
        odd = max_or_second(load_vector(row, TYPE_F32, at + LANES), odd);
    }
    for (; at < count; at += LANES) even = max_or_second(last_scores(row, at, count), even);
    return across(REDUCE_MAX, max_or_second(even, odd));
}

/* e^x for x <= 0. One that will be rounded to bf16 needs only four terms, which are within 4e-6. */
INLINE Floats weight_of(Floats x, DType type) {
    const Floats exponent = x * (float)M_LOG2E;
#if defined(__AVX512DQ__) && !defined(STAND_INS)
    if (type == TYPE_BF16) {
        const Floats r = _mm512_reduce_ps(exponent, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);
        return _mm512_scalef_ps(1 + r * (0.69304484F + r * (0.24128021F + r * (0.05224247F + r * 0.01342668F))),
                                exponent);
    }
#endif
    (void)type;
    return power_of_two(exponent);
}

/* Two loops over the rows, so that no row waits for its own largest score. */
INLINE void exponentiate_as(DType type, Matrix scores, int64_t rows, int64_t count, float *largest, float *sums) {
    for (int64_t i = 0; i < rows; i++) largest[i] = largest_score(matrix_at(scores, i, 0), count);

    for (int64_t i = 0; i < rows; i++) {
        char *row = matrix_at(scores, i, 0);
        Floats total = splat(0), shift = at_least(splat(largest[i]), -FLT_MAX);
        for (int64_t at = 0; at < count; at += LANES) {
            Floats score = __builtin_expect(at + LANES <= count, true) ? load_vector(row, TYPE_F32, at)
                                                                       : last_scores(row, at, count);
            Floats weight = weight_of(score - shift, type);
            store_some(row + at * size_of(type), type, LANES, weight);
            total += weight;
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

static float peak(Matrix matrix, int64_t rows, int64_t columns) {
    Floats most = splat(0), invalid = splat(0);
    for (int64_t i = 0; i < rows; i++) {
        for (int64_t at = 0; at < columns; at += LANES) {
            const Floats x = load_some(matrix_at(matrix, i, at), matrix.type, columns - at);
            most = max_or_second(magnitude(x), most);
            invalid = (Floats)((Masks)invalid | is_nan(x));
        }
    }
    return across(REDUCE_MAX, larger(invalid, most));
}
