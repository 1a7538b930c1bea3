/* What the tiled kernels share: our own products with fixed weights, convolutions and attention. */
#pragma once

#include "kernels/epilogue.h"
#include "kernels/internal.h"
#include "kernels/tiled/tasks.h"
#include "kernels/vector/tiles.h"

#include <math.h>

#define NO_ACTIVATION ((MapInstruction){MAP_CLIP, .alpha = -INFINITY, .beta = INFINITY})

static inline DType bf16_or_f32(DType type) {
    return dtype_is_f32_or_bf16(type) ? type : TYPE_F32;
}

/* bf16 if the first two operands are, else fp32. */
static inline DType product_type(const KernelRequest *request) {
    return request->operands[0].layout.type == TYPE_BF16 ? bf16_or_f32(request->operands[1].layout.type) : TYPE_F32;
}

/* That of the product, or a narrower one that holds fixed weights exactly. */
static inline DType weights_type(const KernelRequest *request) {
    const Operand *weights = &request->operands[1];
    if (product_type(request) != TYPE_F32 || !weights->fixed) return product_type(request);
    if (weights->layout.type == TYPE_F16) return TYPE_F16;
    return weights->widened_from ? weights->widened_from : TYPE_F32;
}

static inline bool is_for_onednn(const KernelRequest *request) {
    if (product_type(request) == TYPE_BF16) return request->target.bf16_on_onednn;
    return weights_type(request) == TYPE_F32 && request->target.fp32_on_onednn;
}

/* "tiles:avx2" */
static inline void kernel_set_tiled_name(Kernel *kernel, const char *what, const Tiles *tiles) {
    kernel->name = arena_printf(kernel->arena, "%s:%s", what, tiles->name);
}

enum { TERM_BIAS, TERM_BEFORE, TERM_AFTER = TERM_BEFORE + MOST_TERMS, TERM_COUNT = TERM_AFTER + MOST_TERMS };

/* A kernel's bias and epilogue, as far as a TileEpilogue can say them. */
typedef struct {
    EpilogueOp terms[TERM_COUNT]; /* by channel, and zeroed where there is none */
    EpilogueOp residual;
    MapInstruction activation;
    bool residual_last;
    bool overhangs; /* columns start off a whole vector, so the last load of a term may reach a vector further */
    int64_t channels;
    const Routines *routines;
} TileEpiloguePlan;

/* False if the epilogue has another form. `bias` is an operand, or NO_OPERAND. */
bool tile_epilogue_plan(TileEpiloguePlan *plan, const KernelRequest *request, int channel_axis, int bias);
/* Sets the layouts of the operands that it reads, once the result has its own. */
void tile_epilogue_set_layouts(const TileEpiloguePlan *plan, const KernelRequest *request, Kernel *kernel);
size_t tile_epilogue_scratch_size(const TileEpiloguePlan *plan);
/* For a result with a row for each pixel or token. */
TileEpilogue tile_epilogue_prepare(const TileEpiloguePlan *plan, const Kernel *kernel, void *const *operands,
                                   void *result, void *scratch);
/* The same, for the rows from this one on. */
TileEpilogue tile_epilogue_from_row(TileEpilogue epilogue, int64_t row);
void tile_epilogue_skip_columns(TileEpilogue *epilogue, int64_t count);

/* The right-hand matrix of a product, cut into panels. */
typedef struct {
    const Tiles *tiles;
    TileForm form;
    int64_t depth, columns;
    int64_t width, count; /* the last panel may be narrower */
    int64_t slices;       /* of the depth, which are multiplied in turn */
} Panels;

/* In one slice. */
Panels panels_plan(const Tiles *tiles, TileForm form, int64_t depth, int64_t columns);
/* Where a panel starts, in bytes. At `count` that is the size of all. */
size_t panels_offset(const Panels *panels, int64_t index);
/* `strides` are those of the matrix, along its depth and its columns. */
void panels_pack(const Panels *panels, int64_t index, char *packed, const void *matrix, DType type,
                 const int64_t *strides);
/* Puts staged rows, or a part of their depth, in the order in which the panels are to meet them. */
void panels_prepare_rows(const Panels *panels, Matrix rows, int64_t count, int64_t depth);

/* What a thread multiplies. */
typedef struct {
    Matrix rows;
    int64_t row_count;
    const char *packed;   /* all the panels */
    int64_t prefetch_end; /* the thread will go on with the panels up to this one */
    char *scratch;
} Factors;

/* For so many rows and panels at a time. Panels of the type of their rows, in one slice, need none. */
size_t panels_scratch_size(const Panels *panels, int64_t rows, int64_t count);
void panels_multiply(const Panels *panels, const Factors *factors, Range some, const TileEpilogue *epilogue);

/* For a part of the depth of panels in one slice, which starts at a whole step. The rest counts as zeros. */
void panels_multiply_part(const Panels *panels, const Factors *factors, Range depth, const TileEpilogue *epilogue);

/* The left-hand matrix of a product. It is read where it lies if it can be, else staged a block of rows at a time. */
typedef struct {
    Patches patches;
    DType type;     /* as the tiles read it */
    int64_t stride; /* likewise */
    bool copied;
    const Kernel *gating; /* NULL, or a map that multiplies each channel of each image, and is done on the way */
    int gates;            /* which of its two operands those are */
} Rows;

/* Those of a plain matrix. */
Patches patches_of_matrix(DType type, int64_t rows, int64_t columns, int64_t stride);
Rows rows_plan(Patches patches, const Panels *panels);
size_t rows_scratch_size(const Rows *rows, int64_t count);
Matrix rows_fetch(const Rows *rows, const Panels *panels, void *source, Range some, void *scratch);
/* Lets planned rows do the work of the kernel that makes them, if that gates channels as squeeze-and-excite does. */
bool rows_plan_gated(Rows *rows, const Kernel *gating, const Panels *panels);
/* `operands` are that kernel's. */
Matrix rows_fetch_gated(const Rows *rows, const Panels *panels, void *const *operands, Range some, void *scratch);

/* Whether the kernel is a tiled product that can as well make a few rows at a time, wherever they are wanted. */
bool gemm_can_feed(const Kernel *kernel);
/* These two take one thread's share of its scratch. The result and its type are the caller's to set. */
TileEpilogue gemm_prepare_epilogue(const Kernel *kernel, void *const *operands, void *scratch);
void gemm_feed(const Kernel *kernel, void *const *operands, Range rows, TileEpilogue epilogue, char *scratch);

/* Of a convolution of up to two dimensions, in all its channels. */
Patches patches_of_conv(const Kernel *kernel, DType type);
