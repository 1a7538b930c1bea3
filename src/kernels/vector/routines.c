/* Compiled once for each instruction set; TABLE names the table that this copy defines. */
#include "kernels/vector/routines.h"

#include "base/bf16.h"
#include "kernels/vector/math.h"

#ifndef TABLE
#define TABLE routines_sse2
#endif

INLINE float load_one(const void *memory, DType type, int64_t at) {
    float value;
    uint16_t half;
    if (type == TYPE_BOOL) return ((const uint8_t *)memory)[at] ? 1.0F : 0.0F;
    if (type == TYPE_F32) {
        memcpy(&value, (const char *)memory + 4 * at, 4);
        return value;
    }
    memcpy(&half, (const char *)memory + 2 * at, 2);
    return type == TYPE_BF16 ? bf16_to_float(half) : load_f16(&(Halves){half})[0];
}

INLINE void store_one(void *memory, DType type, int64_t at, float value) {
    Halves halves;
    if (type == TYPE_BOOL) {
        ((uint8_t *)memory)[at] = value != 0;
    } else if (type == TYPE_F32) {
        memcpy((char *)memory + 4 * at, &value, 4);
    } else if (type == TYPE_BF16) {
        memcpy((char *)memory + 2 * at, &(uint16_t){bf16_from_float(value, ROUND_NEAREST)}, 2);
    } else {
        store_f16(&halves, splat(value));
        memcpy((char *)memory + 2 * at, &halves, 2);
    }
}

INLINE Floats load_any(const void *memory, DType type, int64_t at) {
    return type == TYPE_F16 ? load_f16((const char *)memory + 2 * at) : load_vector(memory, type, at);
}

/* Gives each type a copy of the loop in which the type is a constant. */
#define FOR_EACH_TYPE(function, type, ...)                                                                             \
    ((type) == TYPE_F32    ? function(TYPE_F32, __VA_ARGS__)                                                           \
     : (type) == TYPE_BF16 ? function(TYPE_BF16, __VA_ARGS__)                                                          \
     : (type) == TYPE_F16  ? function(TYPE_F16, __VA_ARGS__)                                                           \
                           : function(TYPE_BOOL, __VA_ARGS__))

INLINE void load_as(DType type, float *row, int64_t row_stride, const void *memory, int64_t stride, int64_t count) {
    int64_t i = 0;
    if (row_stride == 1 && stride == 1 && type != TYPE_BOOL)
        for (; i + LANES <= count; i += LANES) store_floats(row + i, load_any(memory, type, i));
    /* The last vector reaches back over elements that are done. */
    if (i && i < count) {
        store_floats(row + count - LANES, load_any(memory, type, count - LANES));
        return;
    }
    if (row_stride == 1 && !stride)
        for (Floats same = splat(load_one(memory, type, 0)); i + LANES <= count; i += LANES)
            store_floats(row + i, same);
    for (; i < count; i++) row[i * row_stride] = load_one(memory, type, i * stride);
}

static void load(float *row, int64_t row_stride, const void *memory, DType type, int64_t stride, int64_t count) {
    FOR_EACH_TYPE(load_as, type, row, row_stride, memory, stride, count);
}

INLINE void store_any(void *memory, DType type, int64_t at, Floats x) {
    if (type == TYPE_F32)
        store_floats((char *)memory + 4 * at, x);
    else if (type == TYPE_BF16)
        store_bf16((char *)memory + 2 * at, x);
    else
        store_f16((char *)memory + 2 * at, x);
}

INLINE void store_as(DType type, const float *row, int64_t row_stride, void *memory, int64_t stride, int64_t count) {
    if (row_stride != 1 || stride != 1 || type == TYPE_BOOL || count < LANES) {
        for (int64_t i = 0; i < count; i++) store_one(memory, type, i * stride, row[i * row_stride]);
        return;
    }
    for (int64_t i = 0; i + LANES < count; i += LANES) store_any(memory, type, i, load_floats(row + i));
    store_any(memory, type, count - LANES, load_floats(row + count - LANES));
}

static void store(const float *row, int64_t row_stride, void *memory, DType type, int64_t stride, int64_t count) {
    FOR_EACH_TYPE(store_as, type, row, row_stride, memory, stride, count);
}

INLINE Floats accumulate_column(DType type, Reduction reduction, Floats total, Strided rows, int64_t at) {
    for (int64_t row = 0; row < rows.count; row++)
        total = combine(reduction, total, load_any(rows.data, type, row * rows.stride + at));
    return total;
}

INLINE void accumulate_as(DType type, Reduction reduction, float *totals, Strided rows) {
    if (type != TYPE_BOOL && rows.width >= LANES) {
        /* The last vector reaches back over others, so it starts from what they were. */
        const int64_t last = rows.width - LANES;
        const Floats before = load_floats(totals + last);
        for (int64_t i = 0; i < last; i += LANES)
            store_floats(totals + i, accumulate_column(type, reduction, load_floats(totals + i), rows, i));
        store_floats(totals + last, accumulate_column(type, reduction, before, rows, last));
        return;
    }

    for (int64_t i = 0; i < rows.width; i++) {
        Floats total = splat(totals[i]);
        for (int64_t row = 0; row < rows.count; row++)
            total = combine(reduction, total, splat(load_one(rows.data, type, row * rows.stride + i)));
        totals[i] = total[0];
    }
}

static void accumulate(Reduction reduction, float *totals, const Strided *rows) {
    if (reduction == REDUCE_MAX)
        FOR_EACH_TYPE(accumulate_as, rows->type, REDUCE_MAX, totals, *rows);
    else if (reduction == REDUCE_MIN)
        FOR_EACH_TYPE(accumulate_as, rows->type, REDUCE_MIN, totals, *rows);
    else
        FOR_EACH_TYPE(accumulate_as, rows->type, REDUCE_SUM, totals, *rows);
}

INLINE Floats sine_or_cosine(Floats x, bool cosine) {
    Masks large = ~(magnitude(x) <= LARGEST_REDUCED_ANGLE);
    Floats y = shifted_sine(pick(large, splat(0), x), cosine ? 0.5F : 0);
    if (!cosine) y = pick(x == 0, x, y);
    if (across(REDUCE_SUM, truth(large)) == 0) return y;
    for (int lane = 0; lane < LANES; lane++)
        if (large[lane]) y[lane] = cosine ? cosf(x[lane]) : sinf(x[lane]);
    return y;
}

#define X load_floats(first + i)
#define Y load_floats(second + i)
#define Z load_floats(third + i)
#define EACH(formula)                                                                                                  \
    for (int64_t i = 0; i < count; i += LANES) store_floats(result + i, formula);                                      \
    break
#define EACH_SCALAR(formula)                                                                                           \
    for (int64_t i = 0; i < count; i++) result[i] = formula;                                                           \
    break

static void apply(const MapInstruction *instruction, float *result, const float *const *operands, int64_t count) {
    const float *first = operands[0], *second = operands[1], *third = operands[2];
    const float alpha = instruction->alpha, beta = instruction->beta, gelu_gain = (float)(M_2_SQRTPI * M_SQRT2);
    switch (instruction->op) {
    case MAP_CONSTANT: EACH(splat(alpha));
    case MAP_COPY: EACH(X);
    case MAP_ROUND_BF16: EACH((Floats)(rounded_bits(X) & 0xFFFF0000));
    case MAP_NEG: EACH(-X);
    case MAP_ABS: EACH(magnitude(X));
    case MAP_SIGN: EACH(pick(magnitude(X) > 0, with_sign_of(splat(1), X), X));
    case MAP_NOT: EACH(truth(X == 0));
    case MAP_IS_NAN: EACH(truth(is_nan(X)));
    case MAP_SQRT: EACH(square_root(X));
    case MAP_RECIPROCAL: EACH(1 / X);
    case MAP_EXP: EACH(exponential(X));
    case MAP_LOG: EACH(logarithm(X));
    case MAP_SIN: EACH(sine_or_cosine(X, false));
    case MAP_COS: EACH(sine_or_cosine(X, true));
    case MAP_TAN: EACH_SCALAR(tanf(first[i]));
    case MAP_ATAN: EACH_SCALAR(atanf(first[i]));
    case MAP_ASIN: EACH_SCALAR(asinf(first[i]));
    case MAP_ACOS: EACH_SCALAR(acosf(first[i]));
    case MAP_SINH: EACH_SCALAR(sinhf(first[i]));
    case MAP_COSH: EACH_SCALAR(coshf(first[i]));
    case MAP_ASINH: EACH_SCALAR(asinhf(first[i]));
    case MAP_ACOSH: EACH_SCALAR(acoshf(first[i]));
    case MAP_ATANH: EACH_SCALAR(atanhf(first[i]));
    case MAP_EXPM1: EACH_SCALAR(expm1f(first[i]));
    case MAP_LOG1P: EACH_SCALAR(log1pf(first[i]));
    case MAP_FLOOR: EACH(nearest_whole(X) - truth(nearest_whole(X) > X));
    case MAP_CEIL: EACH(nearest_whole(X) + truth(nearest_whole(X) < X));
    case MAP_ROUND: EACH(nearest_whole(X));
    case MAP_TANH: EACH(hyperbolic_tangent(X));
    case MAP_SIGMOID: EACH(logistic(X));
    case MAP_ERF: EACH(error_function(X));
    case MAP_GELU: EACH(gelu(X));
    case MAP_GELU_TANH: EACH(X * logistic(X * (gelu_gain + gelu_gain * 0.044715F * X * X)));
    case MAP_SWISH: EACH(X * logistic(alpha * X));
    case MAP_HARD_SIGMOID: EACH(at_most(at_least(alpha * X + beta, 0), 1));
    case MAP_HARD_SWISH: EACH(X * at_most(at_least(alpha * X + beta, 0), 1));
    case MAP_RELU: EACH(at_least(X, 0));
    case MAP_LEAKY_RELU: EACH(pick(X < 0, alpha * X, X));
    case MAP_CLIP: EACH(at_most(at_least(X, alpha), beta));
    case MAP_ELU: EACH(beta * pick(X > 0, X, alpha * exponential_minus_one(X)));
    case MAP_SOFTPLUS: EACH(soft_plus(X));
    case MAP_MISH: EACH(X * hyperbolic_tangent(soft_plus(X)));
    case MAP_ADD: EACH(X + Y);
    case MAP_SUB: EACH(X - Y);
    case MAP_MUL: EACH(X * Y);
    case MAP_DIV: EACH(X / Y);
    case MAP_POW: EACH_SCALAR(powf(first[i], second[i]));
    case MAP_MIN: EACH(smaller(X, Y));
    case MAP_MAX: EACH(larger(X, Y));
    case MAP_PRELU: EACH(pick(X < 0, X * Y, X));
    case MAP_EQUAL: EACH(truth(X == Y));
    case MAP_LESS: EACH(truth(X < Y));
    case MAP_LESS_OR_EQUAL: EACH(truth(X <= Y));
    case MAP_GREATER: EACH(truth(X > Y));
    case MAP_GREATER_OR_EQUAL: EACH(truth(X >= Y));
    case MAP_XOR: EACH(truth(X != Y));
    case MAP_SELECT: EACH(pick(X != 0, Y, Z));
    }
}

INLINE void pad_with(float *row, int64_t count, float value) {
    for (; count % LANES; count++) row[count] = value;
}

INLINE float fold_as(Reduction reduction, float *row, int64_t count) {
    Floats even = splat(reduction_start(reduction)), odd = even;
    int64_t i = 0;
    pad_with(row, count, even[0]);
    for (; i + LANES < count; i += (int64_t)2 * LANES) {
        even = combine(reduction, even, load_floats(row + i));
        odd = combine(reduction, odd, load_floats(row + i + LANES));
    }
    return across(reduction,
                  combine(reduction, i < count ? combine(reduction, even, load_floats(row + i)) : even, odd));
}

static float fold(Reduction reduction, float *row, int64_t count) {
    if (reduction == REDUCE_MAX) return fold_as(REDUCE_MAX, row, count);
    if (reduction == REDUCE_MIN) return fold_as(REDUCE_MIN, row, count);
    return fold_as(REDUCE_SUM, row, count);
}

static bool softmax(float *row, int64_t count, bool log) {
    Floats largest = splat(-INFINITY), sums = splat(0);
    for (int64_t i = 0; i < count; i += LANES) {
        Floats x = load_floats(row + i);
        if (i + LANES > count) x = pick(within(i, count), x, splat(-INFINITY));
        store_floats(row + i, x);
        largest = max_or_second(x, largest);
    }

    float shift = across(REDUCE_MAX, largest);
    for (int64_t i = 0; i < count; i += LANES) {
        Floats shifted = load_floats(row + i) - shift, power = exponential(shifted);
        store_floats(row + i, log ? shifted : power);
        sums += power;
    }
    float sum = across(REDUCE_SUM, sums), factor = log ? 1 : 1 / sum, offset = log ? -logf(sum) : 0;
    for (int64_t i = 0; i < count; i += LANES) store_floats(row + i, load_floats(row + i) * factor + offset);
    return !isnan(sum);
}

static void normalise(float *row, int64_t count, const float *scale, const float *bias, float epsilon, bool centred) {
    float mean = centred ? fold_as(REDUCE_SUM, row, count) / (float)count : 0;
    Floats squares = splat(0);
    pad_with(row, count, mean);
    for (int64_t i = 0; i < count; i += LANES) squares += (load_floats(row + i) - mean) * (load_floats(row + i) - mean);
    float inverse = 1 / sqrtf(across(REDUCE_SUM, squares) / (float)count + epsilon);
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store_floats(row + i, (load_floats(row + i) - mean) * inverse * (scale ? load_floats(scale + i) : splat(1)) +
                                  (bias ? load_floats(bias + i) : splat(0)));
    for (; i < count; i++)
        row[i] = (row[i] - mean) * inverse * (scale ? load_one(scale, TYPE_F32, i) : 1) +
                 (bias ? load_one(bias, TYPE_F32, i) : 0);
}

const Routines TABLE = {
    .name = ISA_NAME,
    .load = load,
    .store = store,
    .accumulate = accumulate,
    .apply = apply,
    .fold = fold,
    .softmax = softmax,
    .normalise = normalise,
};
