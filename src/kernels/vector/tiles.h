/* The inner loops of the tiled kernels, which keep a tile of sums in registers.
 *
 * A product multiplies rows by a panel: a few vectors' worth of neighbouring columns, packed step after step along the
 * depth. Each step of a column is a cell, which holds `kr` neighbours along the depth. */
#pragma once

#include "kernels/vector/routines.h"

/* Staged rows are written in whole vectors, so each needs this many bytes after it. */
enum { IM2COL_SLACK = 64, DEPTHWISE_PIXELS = 7, STREAMS = 4, MOST_FORMS = 5, MOST_TERMS = 3 };

/* Rows of fp32 or bf16, whose elements are neighbours. */
typedef struct {
    char *data;
    DType type;
    int64_t stride;
} Matrix;

/* What is added to each column, or multiplies it. */
typedef struct {
    const float *vector; /* padded */
    bool multiplies;
} TileTerm;

typedef struct {
    int count;
    TileTerm items[MOST_TERMS];
} TileTerms;

/* How sums become results: biased, scaled and shifted, added to a residual, activated, and scaled and shifted again. */
typedef struct {
    Matrix result, residual; /* the latter zeroed if there is none */
    const float *bias;       /* NULL, or one for each column, padded */
    const float *row_scale;  /* NULL, or a further scale for each row */
    MapInstruction activation;
    bool residual_last;
    bool residual_gates; /* it multiplies */
    TileTerms before, after;
    const Routines *routines; /* which apply the activation */
} TileEpilogue;

/* How rows meet a panel. A panel of another type than its rows is widened in registers on its way. */
typedef struct {
    DType rows, panel;
    int kr;
    bool pairs_rows; /* they must have been through the tiles' `pair_rows` */
} TileForm;

/* Rows times a panel, or times a slice of its depth. */
typedef struct {
    Matrix rows;
    int64_t row_count;
    const char *panel;
    DType panel_type;
    int64_t steps;
    const char *next_panel;        /* is fetched into the cache meanwhile, unless NULL */
    int64_t first_column, columns; /* of the result, which the panel gives */
    char *widened;                 /* room for the panel in fp32, where the first tile leaves it for the others */
    float *partial_sums;           /* between slices, a whole number of vectors for each row */
    bool resumes, suspends;        /* the sums start as those; they end as those, unfinished */
} PanelProduct;

/* A few rows in fp32, and the keys or values of one head, which are read where they lie. */
typedef struct {
    Matrix rows, results; /* both padded */
    int64_t row_count;
    float scale;  /* of scores */
    Matrix cache; /* a row for each token */
    int64_t tokens, width;
} CacheProduct;

/* Images, seen as a matrix with a row for each position of a window and a column for each element under it. Each image
 * is one or more planes, which are channels-last. A plain matrix is the case of a window of one pixel. */
typedef struct {
    DType type;
    int64_t images, planes, channels, pixel_stride;
    int64_t in[2], out[2], size[2], strides[2], dilations[2], pad[2];
} Patches;

/* Up to DEPTHWISE_PIXELS neighbouring results of a depthwise convolution, in all channels. Seven divide the usual
 * widths of pictures. */
typedef struct {
    /* For each row of the window, the `span` pixels of the input that the results read; or zeros, for the padding. */
    const char *const *pixels;
    DType type;
    const float *weights; /* by tap, then by channel */
    int64_t channels, span, height, width, stride, dilation;
    int64_t first, count; /* of the results */
} DepthwiseRun;

typedef struct Tiles {
    const char *name;
    int lanes;
    int mr, nr[2]; /* the most rows in a tile; the columns that fill the registers, the better number first */
    TileForm forms[MOST_FORMS]; /* fp32 first, and zeros after the last */

    /* Makes a panel from a matrix with these strides along depth and columns. Only fp32 may have the other type. */
    void (*pack)(void *panel, TileForm form, const void *from, DType type, const int64_t *strides, int64_t depth,
                 int64_t columns);
    /* Writes out `count` rows of patches from `first` on, each followed by the zeros that complete a step. */
    void (*im2col)(Matrix to, const Patches *patches, const void *from, int64_t first, int64_t count);
    /* Stages rows likewise, each multiplied by the one row of `gates`. */
    void (*gate_rows)(Matrix to, Matrix from, Matrix gates, int64_t rows, int64_t columns);
    /* Arm's matrix instruction takes four elements each of two rows as one vector. This completes the rows' last step
     * with zeros, and lets each two trade half of every step, in place. An odd row is left as it is. */
    void (*pair_rows)(Matrix rows, int64_t count, int64_t depth);
    void (*multiply)(const PanelProduct *product, const TileEpilogue *epilogue);
    /* For one row and STREAMS whole panels, which are so many columns apart. */
    void (*multiply_streams)(const PanelProduct *product, int64_t apart, const TileEpilogue *epilogue);
    void (*depthwise)(const DepthwiseRun *run, const TileEpilogue *epilogue);
    /* Turns padded rows of fp32 scores into exp(score - largest), in place and in `type`, and gives each row's largest
     * score and its sum. A row of -inf becomes zeros. */
    void (*exponentiate)(Matrix scores, int64_t rows, int64_t count, DType type, float *largest, float *sums);
    /* The largest size of an element; not finite if one of them is not. */
    float (*peak)(Matrix matrix, int64_t rows, int64_t columns);
    /* The rows are queries, and each result is a score for each token. */
    void (*score_keys)(const CacheProduct *product);
    /* The rows hold a weight for each token, and each result is the weighted sum of the values. */
    void (*weigh_values)(const CacheProduct *product);
} Tiles;

extern const Tiles tiles_sse2, tiles_avx2, tiles_avx512, tiles_avx512bf16, tiles_neon, tiles_neonbf16;

/* The form that keeps the panel's type and, if it can, that of the rows; else that of fp32. */
static inline TileForm tiles_form(const Tiles *tiles, DType rows, DType panel) {
    TileForm best = tiles->forms[0];
    for (const TileForm *form = tiles->forms; form->kr; form++) {
        if (form->panel != panel) continue;
        if (form->rows == rows) return *form;
        if (form->rows == TYPE_F32) best = *form;
    }
    return best;
}

static inline char *matrix_at(Matrix matrix, int64_t row, int64_t column) {
    return matrix.data + (row * matrix.stride + column) * (matrix.type == TYPE_F32 ? 4 : 2);
}
