/* Reading a layer, and one streaming pass over its weights. */
#include "passes/amp/layer.h"

#include "ops/window.h"

static bool read_conv(Layer *layer) {
    const Shape *weights = &layer->weights->shape;
    layer->groups = attribute_int(layer->node, "group", 1);
    if (weights->rank < 3 || layer->groups < 1 || weights->dims[0] % layer->groups) return false;
    layer->axis = 1;
    layer->rank = weights->rank - 1;
    layer->inputs = weights->dims[1] * layer->groups;
    layer->outputs = weights->dims[0];
    layer->taps = shape_span(weights, 2, weights->rank);
    return true;
}

static bool read_matrix(Layer *layer) {
    const Shape *weights = &layer->weights->shape;
    if (weights->rank != 2 || attribute_int(layer->node, "transA", 0)) return false;
    if (!attribute_int(layer->node, "transB", 0)) layer->by_columns = !layer->by_columns;
    layer->inputs = weights->dims[!layer->by_columns];
    layer->outputs = weights->dims[layer->by_columns];
    layer->gain = attribute_float(layer->node, "alpha", 1);
    return true;
}

static bool swaps_two_axes(const Node *node) {
    if (!node || node->op != &op_transpose || attributes_have_references(node)) return false;
    Ints order = attribute_ints(node, "perm");
    return !order.count || (order.count == 2 && order.items[0] == 1);
}

bool layer_read(Node *node, Layer *layer) {
    if (node->op != &op_conv && node->op != &op_gemm && node->op != &op_matmul) return false;
    *layer = (Layer){.node = node, .axis = -1, .rank = 1, .groups = 1, .taps = 1, .gain = 1};
    Value *operand = node->inputs[1];
    layer->by_columns = node->op != &op_conv && swaps_two_axes(operand->producer);

    const Value *weight = value_source_weight(layer->by_columns ? operand->producer->inputs[0] : operand);
    if (!weight || weight->constant->sparse || !shape_count(&weight->constant->shape) ||
        attributes_have_references(node))
        return false;
    layer->weights = weight->constant;
    return node->op == &op_conv ? read_conv(layer) : read_matrix(layer);
}

bool layer_pads(const Layer *layer) {
    if (layer->node->op != &op_conv) return false;
    Ints pads = attribute_ints(layer->node, "pads");
    for (int i = 0; i < pads.count; i++)
        if (pads.items[i]) return true;
    return layer->taps > 1 && window_pads_to_same(layer->node);
}

static float coverage_along(const Window *window, int axis, int64_t tap, int64_t in, int64_t out) {
    const int64_t start = window_tap(window, axis, 0, tap), step = window->strides[axis];
    const int64_t first = divide_up(MAX(-start, 0), step), end = MIN(divide_up(MAX(in - start, 0), step), out);
    return (float)MAX(end - first, 0) / (float)out;
}

/* For each tap, the share of the windows in which it meets the input and not the padding. */
static float *find_coverage(const Layer *layer, Arena *arena) {
    const Shape *in = input_shape(layer->node, 0), *weights = &layer->weights->shape;
    float *coverage = NEW_ARRAY(arena, float, layer->taps);
    for (int64_t tap = 0; tap < layer->taps; tap++) coverage[tap] = 1;
    Window window;
    Shape out;
    if (!layer_pads(layer) || !shape_is_known(in) || in->rank != weights->rank ||
        !window_read(layer->node, in->rank - 2, weights, &window, &(Error){0}) ||
        !window_slide(layer->node, in, &window, &out, &(Error){0}) || !shape_count(&out))
        return coverage;

    Shape taps = window_shape(&window);
    EACH_INDEX (tap, &taps)
        for (int axis = 0; axis < window.rank; axis++)
            coverage[tap.flat] *= coverage_along(&window, axis, tap.at[axis], in->dims[2 + axis], out.dims[2 + axis]);
    return coverage;
}

/* The mean of what meets each weight of a filter, for one group after another. */
static float *spread_over_taps(const Layer *layer, const float *means, Arena *arena) {
    const float *coverage = find_coverage(layer, arena);
    float *terms = NEW_ARRAY(arena, float, layer->inputs * layer->taps);
    for (int64_t channel = 0; channel < layer->inputs; channel++)
        for (int64_t tap = 0; tap < layer->taps; tap++)
            terms[channel * layer->taps + tap] = means[channel] * coverage[tap];
    return terms;
}

static void add_row(const Layer *layer, int64_t index, const float *row, const float *terms, double *sums) {
    if (layer->by_columns) {
        const double term = terms[index] * layer->gain;
#pragma omp simd
        for (int64_t i = 0; i < layer->outputs; i++) sums[i] += term * row[i];
        return;
    }
    const int64_t length = layer->inputs / layer->groups * layer->taps;
    const float *own = terms + index / (layer->outputs / layer->groups) * length;
    double sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < length; i++) sum += (double)own[i] * row[i];
    sums[index] = sum * layer->gain;
}

Response layer_respond(const Layer *layer, const float *means, Arena *arena) {
    const Constant *rounded = layer->weights, *exact = constant_in_fp32(rounded);
    const int64_t rows = exact->shape.dims[0], length = shape_count(&exact->shape) / rows;
    Response response = {NEW_ARRAY(arena, double, layer->outputs), NEW_ARRAY(arena, double, layer->outputs)};
    Arena scratch = {0};
    const float *terms = spread_over_taps(layer, means, &scratch);
    float *row = NEW_ARRAY(&scratch, float, length);
    uint16_t *halves = NEW_ARRAY(&scratch, uint16_t, length);

    for (int64_t i = 0; i < rows; i++) {
        constant_read_part(exact, (Range){i * length, length}, row);
        add_row(layer, i, row, terms, response.exact);
        bf16_from_floats(halves, row, (size_t)length, rounded->rounding);
        bf16_to_floats(row, halves, (size_t)length);
        add_row(layer, i, row, terms, response.rounded);
    }
    constant_release(exact);
    arena_free(&scratch);
    return response;
}
