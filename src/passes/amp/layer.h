/* A product with fixed weights, seen as sums over the channels of its input. */
#pragma once

#include "ops/common.h"

typedef struct {
    Node *node;
    const Constant *weights;
    bool by_columns; /* the weights have a column for each output, and not a row */
    int axis;        /* of the channels in its input and its result: 1, or -1 for the last */
    int rank;        /* that a constant needs to broadcast along that axis */
    int64_t inputs, outputs, groups, taps;
    double gain; /* by which the sums are multiplied */
} Layer;

/* Itself, or what the pass has rounded it from; NULL if neither is fp32. */
static inline const Constant *constant_in_fp32(const Constant *constant) {
    if (constant->type == TYPE_BF16) constant = constant->source;
    return constant && constant->type == TYPE_F32 && !constant->sparse ? constant : NULL;
}

/* False for any other node, and for weights that are not in the file as they are read. */
bool layer_read(Node *node, Layer *layer);
bool layer_pads(const Layer *layer);

/* What the layer makes, in each output, of inputs that are everywhere at their means. */
typedef struct {
    double *exact, *rounded; /* by the weights before and after they were rounded */
} Response;

/* Its weights must have an fp32 form. */
Response layer_respond(const Layer *layer, const float *means, Arena *arena);
