/* The inner loops of our own kernels. They compute in fp32, on rows that fit in the cache. */
#pragma once

#include "base/dtype.h"
#include "kernels/spec.h"

/* A padded row has room for a whole number of the widest vectors. */
enum { ROW_PADDING = 16 };

static inline int64_t padded(int64_t length) {
    return (length + ROW_PADDING - 1) / ROW_PADDING * ROW_PADDING;
}

/* Rows whose elements are neighbours. */
typedef struct {
    const char *data;
    DType type;
    int64_t count, width, stride;
} Strided;

/* Memory is f32, bf16, f16 or bool, and need not be aligned. Strides count elements. */
typedef struct Routines {
    const char *name;
    void (*load)(float *row, int64_t row_stride, const void *memory, DType type, int64_t stride, int64_t count);
    void (*store)(const float *row, int64_t row_stride, void *memory, DType type, int64_t stride, int64_t count);
    /* Takes the rows, in turn, into a running total for each column. A mean is summed. */
    void (*accumulate)(Reduction reduction, float *totals, const Strided *rows);

    /* These work on padded rows, and may change the padding. */
    void (*apply)(const MapInstruction *instruction, float *result, const float *const *operands, int64_t count);
    float (*fold)(Reduction reduction, float *row, int64_t count);
    /* In place. False if the result is NaN. */
    bool (*softmax)(float *row, int64_t count, bool log);
    /* In place. `scale` and `bias` are not padded, and may be NULL. */
    void (*normalise)(float *row, int64_t count, const float *scale, const float *bias, float epsilon, bool centred);
} Routines;

extern const Routines routines_sse2, routines_avx2, routines_avx512, routines_neon;
const Routines *routines_for_cpu(void);

static inline float reduction_start(Reduction reduction) {
    if (reduction == REDUCE_MAX) return -__builtin_inff();
    return reduction == REDUCE_MIN ? __builtin_inff() : 0;
}
