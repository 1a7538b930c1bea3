/* One streaming pass over a constant. */
#include "passes/amp/weight_sizes.h"
#include "base/widest.h"

#include <float.h>
#include <math.h>

typedef struct {
    DType type;
    int64_t row_length, column; /* where in its row the next element lies */
    float *column_sums;         /* NULL unless it is a matrix */
    double row_sum, squares;
    WeightSizes sizes;
} Reading;

/* Sizes are compared by their bits, which vectorises where floats would not. */
static inline uint32_t finite_size_at(const uint8_t *floats, int64_t at) {
    uint32_t bits;
    memcpy(&bits, floats + 4 * at, 4);
    bits &= 0x7FFFFFFF;
    return bits & -((bits - 0x7F800000) >> 31);
}

static inline float float_of(uint32_t bits) {
    float number;
    memcpy(&number, &bits, 4);
    return number;
}

/* Of elements in one row, which need not be aligned. */
ON_WIDER_VECTORS static void read_run(Reading *reading, const uint8_t *floats, int64_t count) {
    uint32_t peak = 0, below_least = UINT32_MAX; /* one below zero wraps around, and so never counts */
    float sum = 0, squares = 0;
#pragma omp simd reduction(max : peak) reduction(min : below_least) reduction(+ : sum, squares)
    for (int64_t i = 0; i < count; i++) {
        uint32_t size = finite_size_at(floats, i);
        peak = MAX(peak, size);
        below_least = MIN(below_least, size - 1);
        sum += float_of(size);
        squares += float_of(size) * float_of(size);
    }
    reading->sizes.peak = fmax(reading->sizes.peak, float_of(peak));
    if (peak) reading->sizes.least = fmin(reading->sizes.least, float_of(below_least + 1));
    reading->row_sum += sum;
    reading->squares += squares;
    if (!reading->column_sums) return;

    float *sums = reading->column_sums + reading->column;
#pragma omp simd
    for (int64_t i = 0; i < count; i++) sums[i] += float_of(finite_size_at(floats, i));
}

static void read_floats(Reading *reading, const uint8_t *floats, int64_t count) {
    for (int64_t done = 0, run; done < count; done += run) {
        run = MIN(count - done, reading->row_length - reading->column);
        read_run(reading, floats + 4 * done, run);
        reading->column = (reading->column + run) % reading->row_length;
        if (reading->column) continue;
        reading->sizes.row_sum = fmax(reading->sizes.row_sum, reading->row_sum);
        reading->row_sum = 0;
    }
}

static void read_piece(void *argument, Bytes piece) {
    Reading *reading = argument;
    int64_t count = (int64_t)(piece.size / dtype_size(reading->type));
    if (reading->type == TYPE_F32) {
        read_floats(reading, piece.data, count);
        return;
    }
    Tensor doubles = {.type = reading->type, .data = (void *)piece.data};
    for (int64_t i = 0; i < count; i++) {
        double size = fabs(tensor_get(&doubles, i));
        float nearest = isfinite(size) ? (float)fmin(size, FLT_MAX) : 0;
        read_floats(reading, (const uint8_t *)&nearest, 1);
    }
}

static WeightSizes measure(const Constant *constant) {
    const Shape *shape = &constant->shape;
    const int64_t count = shape_count(shape);
    if (!count) return (WeightSizes){0};

    Arena scratch = {0};
    Reading reading = {.type = constant->type, .row_length = count, .sizes.least = INFINITY};
    if (shape->rank > 1) reading.row_length = count / shape->dims[0];
    if (shape->rank == 2) reading.column_sums = NEW_ARRAY(&scratch, float, reading.row_length);
    constant_stream(constant, read_piece, &reading);

    WeightSizes sizes = reading.sizes;
    if (!sizes.peak) sizes.least = 0;
    sizes.root_mean_square = fmin(sqrt(reading.squares / (double)count), sizes.peak);
    if (reading.column_sums)
        for (int64_t i = 0; i < reading.row_length; i++)
            sizes.column_sum = fmax(sizes.column_sum, reading.column_sums[i]);
    arena_free(&scratch);
    return sizes;
}

const WeightSizes *weight_sizes_of(Pass *pass, const Constant *constant) {
    if (!constant || constant->sparse || (constant->type != TYPE_F32 && constant->type != TYPE_F64)) return NULL;
    const void *key = arena_copy(pass->arena, (const void *)&constant, sizeof(void *));
    void **known = table_slot_bytes(&pass->weight_sizes, pass->arena, key, sizeof(void *));
    if (!*known) {
        WeightSizes sizes = measure(constant);
        *known = arena_copy(pass->arena, &sizes, sizeof sizes);
    }
    return *known;
}
