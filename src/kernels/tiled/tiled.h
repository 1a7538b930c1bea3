/* What the tiled kernels share: our own products with fixed weights, convolutions and attention. */
#pragma once

#include "kernels/chain.h"
#include "kernels/internal.h"
#include "kernels/tiled/tasks.h"
#include "kernels/vector/tiles.h"

#include <math.h>

#define NO_ACTIVATION ((MapInstruction){MAP_CLIP, .alpha = -INFINITY, .beta = INFINITY})

static inline DType fast_or_f32(DType type) {
    return dtype_is_fast(type) ? type : TYPE_F32;
}

/* bf16 if the kernel's first two operands are, else fp32. */
static inline DType product_type(const Kernel *kernel) {
    return kernel->operands[0].layout.type == TYPE_BF16 ? fast_or_f32(kernel->operands[1].layout.type) : TYPE_F32;
}

/* AMX multiplies bf16 many times faster than vectors can, and oneDNN knows how. */
static inline bool is_for_amx(const Kernel *kernel) {
    return product_type(kernel) == TYPE_BF16 && cpu_has_amx();
}

/* A kernel's bias and epilogue, as far as a Finish can say them. */
typedef struct {
    Chain affine; /* scales and shifts each channel */
    Link residual;
    MapInstruction activation;
    bool residual_last;
    int64_t channels;
} Ending;

/* False if the epilogue has another form. `bias` is an operand, or NO_OPERAND. */
bool ending_plan(Ending *ending, const Kernel *kernel, int channel_axis, int bias);
/* Sets the layouts of the operands that it reads, once the result has its own. */
void ending_settle(const Ending *ending, Kernel *kernel);
size_t ending_scratch_size(const Ending *ending);
/* For a result with a row for each pixel or token. */
Finish ending_prepare(const Ending *ending, const Kernel *kernel, void *const *operands, void *result, void *scratch);
/* The same, for the rows from this one on. */
Finish finish_from_row(Finish finish, int64_t row);

/* The right-hand matrix of a product, cut into panels. */
typedef struct {
    const Tiles *tiles;
    DType type;
    int64_t depth, columns;
    int64_t width, count; /* the last panel may be narrower */
} Panels;

/* Without bf16 instructions they are widened to fp32. */
Panels panels_plan(DType type, int64_t depth, int64_t columns);
/* Where a panel starts, in bytes. At `count` that is the size of all. */
size_t panels_offset(const Panels *panels, int64_t index);
/* `strides` are those of the matrix, along its depth and its columns. */
void panels_pack(const Panels *panels, int64_t index, char *packed, const void *matrix, DType type,
                 const int64_t *strides);
/* Multiplies rows by some of the panels, and prefetches as if they went on up to `end`. */
void panels_multiply(const Panels *panels, const char *packed, Range some, int64_t end, Matrix rows, int64_t count,
                     const Finish *finish);

/* The left-hand matrix of a product. It is read where it lies if it can be, else staged a block of rows at a time. */
typedef struct {
    Patches patches;
    DType type;     /* as the tiles read it */
    int64_t stride; /* likewise */
    bool staged;
} Rows;

/* Those of a plain matrix. */
Patches patches_of_matrix(DType type, int64_t rows, int64_t columns, int64_t stride);
Rows rows_plan(Patches patches, const Panels *panels);
size_t rows_scratch_size(const Rows *rows, int64_t count);
Matrix rows_fetch(const Rows *rows, const Panels *panels, void *source, Range some, void *scratch);

/* Whether the kernel is a tiled product that can as well make a few rows at a time, wherever they are wanted. */
bool product_can_feed(const Kernel *kernel);
/* These two take one thread's share of its scratch. The result and its type are the caller's to set. */
Finish product_prepare(const Kernel *kernel, void *const *operands, void *scratch);
void product_feed(const Kernel *kernel, void *const *operands, Range rows, Finish finish, char *scratch);

/* Of a convolution that is neither grouped nor of more than two dimensions, or of a depthwise one. */
Patches patches_of_conv(const Kernel *kernel, DType type);
KernelCreate depthwise_create;
