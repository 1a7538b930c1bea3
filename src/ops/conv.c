/* Convolution and its two gradients, the first of which is the transposed convolution.
 * All three sum the products of one relation between x, the weights and y, each for a different unknown. */
#include "ops/window.h"

typedef enum { FIND_Y, FIND_X, FIND_WEIGHTS } Unknown;

/* The size along an axis before the padding is taken off. */
static bool unpadded_size(const Window *window, int axis, int64_t in, int64_t extra, int64_t *size, Error *error) {
    int64_t spread;
    if (__builtin_mul_overflow(in, window->strides[axis], &spread) || spread > MAX_ELEMENTS || extra < 0 ||
        extra > MAX_ELEMENTS)
        return FAIL(error, "the output's size is out of range");
    *size = spread - window->strides[axis] + window_extent(window, axis) + extra;
    return true;
}

static bool transposed_geometry(const Node *node, Window *window, Shape *out, Error *error) {
    Ints extra = attribute_ints(node, "output_padding"), wanted = attribute_ints(node, "output_shape");
    if ((extra.count && extra.count != window->rank) || (wanted.count && wanted.count < window->rank))
        return FAIL(error, "output_padding and output_shape need %d entries", window->rank);

    *out = *input_shape(node, 0);
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t *size = &out->dims[2 + axis];
        int64_t full;
        if (!unpadded_size(window, axis, *size, extra.count ? extra.items[axis] : 0, &full, error)) return false;

        if (wanted.count) {
            *size = wanted.items[wanted.count - window->rank + axis];
            if (*size < 0 || *size > MAX_ELEMENTS) return FAIL(error, "the output's size is out of range");
            window_share_padding(node, window, axis, full - *size);
            continue;
        }
        if (window_pads_to_same(node)) window_share_padding(node, window, axis, full - *size * window->strides[axis]);
        *size = full - window->pad_begin[axis] - window->pad_end[axis];
    }
    return true;
}

static bool conv_geometry(const Node *node, Window *window, Shape *out, Error *error) {
    const Shape *in = input_shape(node, 0), *weights = input_shape(node, 1);
    bool transposed = node->op == &op_conv_transpose;
    if (!node_require_rank(node, 0, 3, MAX_RANK, error) || !node_require_rank(node, 1, in->rank, in->rank, error) ||
        !window_read(node, in->rank - 2, weights, window, error))
        return false;

    int64_t narrow = weights->dims[1] * window->groups, takes = transposed ? weights->dims[0] : narrow;
    if (takes != in->dims[1])
        return FAIL(error, "weight has %" PRId64 " input channels, input has %" PRId64, takes, in->dims[1]);
    if (weights->dims[0] % window->groups)
        return FAIL(error, "%" PRId64 " groups do not divide %" PRId64 " channels", window->groups, weights->dims[0]);
    if (!(transposed ? transposed_geometry(node, window, out, error) : window_slide(node, in, window, out, error)))
        return false;

    out->dims[1] = transposed ? narrow : weights->dims[0];
    return !node_input(node, 2) || shape_equal(input_shape(node, 2), &SHAPE(out->dims[1])) ||
           FAIL(error, "bias has shape %s, and there are %" PRId64 " output channels",
                shape_text(input_shape(node, 2)).text, out->dims[1]);
}

static Window window_of(const Node *node) {
    Window window = {0};
    Error unused;
    if (node->op == &op_conv_weight_grad)
        window_read(node, input_shape(node, 0)->rank - 2, NULL, &window, &unused);
    else
        conv_geometry(node, &window, &(Shape){0}, &unused);
    return window;
}

static bool conv_infer(Node *node, Error *error) {
    return conv_geometry(node, &(Window){0}, &node->outputs[0]->shape, error);
}

static double conv_work(const Node *node) {
    const Shape *weights = input_shape(node, 1);
    const Shape *y = node->op == &op_conv ? &node->outputs[0]->shape : input_shape(node, 0);
    if (node->op == &op_conv_weight_grad) {
        weights = &node->outputs[0]->shape;
        y = input_shape(node, 1);
    }
    return (double)shape_count(y) * (double)shape_span(weights, 1, weights->rank);
}

/* The unknown one of the three tensors is a zeroed sum in f64. */
typedef struct {
    Unknown unknown;
    const Tensor *x, *weights, *y;
} Relation;

static void add_product(const Relation *of, int64_t at_x, int64_t at_weight, int64_t at_y) {
    switch (of->unknown) {
    case FIND_Y: ((double *)of->y->data)[at_y] += tensor_get(of->x, at_x) * tensor_get(of->weights, at_weight); break;
    case FIND_X: ((double *)of->x->data)[at_x] += tensor_get(of->y, at_y) * tensor_get(of->weights, at_weight); break;
    case FIND_WEIGHTS:
        ((double *)of->weights->data)[at_weight] += tensor_get(of->y, at_y) * tensor_get(of->x, at_x);
        break;
    }
}

static void accumulate(const Window *window, Relation relation) {
    const Shape *x = &relation.x->shape, *y = &relation.y->shape;
    Shape taps = window_shape(window);
    int64_t plane = shape_span(x, 2, x->rank);
    int64_t narrow = relation.weights->shape.dims[1];
    int64_t per_group = y->dims[1] / window->groups;
    if (!shape_count(&relation.weights->shape)) return;

    EACH_INDEX (position, y) {
        int64_t first_channel = position.at[0] * x->dims[1] + position.at[1] / per_group * narrow;
        EACH_INDEX (tap, &taps) {
            int64_t offset = window_offset(window, x, position.at + 2, tap.at);
            if (offset == UNKNOWN) continue;
            for (int64_t channel = 0; channel < narrow; channel++) {
                int64_t at_weight = (position.at[1] * narrow + channel) * tap.count + tap.flat;
                add_product(&relation, (first_channel + channel) * plane + offset, at_weight, position.flat);
            }
        }
    }
}

static void sum_each_channel(const Tensor *dy, const Tensor *sums) {
    Lines channels = lines_along(&dy->shape, 1);
    for (int64_t channel = 0; channel < channels.length; channel++) {
        double total = 0;
        for (int64_t line = 0; line < channels.count; line++)
            total += tensor_get(dy, line_element(&channels, line, channel));
        tensor_set(sums, channel, total);
    }
}

static bool conv_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    Arena scratch = {0};
    Window window = window_of(node);
    Tensor sums = {TYPE_F64, out->shape, NULL};
    if (!tensor_allocate(&sums, &scratch, error)) return false;

    if (node->op == &op_conv)
        accumulate(&window, (Relation){FIND_Y, .x = &in[0], .weights = &in[1], .y = &sums});
    else if (node->op == &op_conv_transpose)
        accumulate(&window, (Relation){FIND_X, .x = &sums, .weights = &in[1], .y = &in[0]});
    else
        accumulate(&window, (Relation){FIND_WEIGHTS, .x = &in[0], .weights = &sums, .y = &in[1]});
    EACH_INDEX (index, &out->shape)
        tensor_set(out, index.flat, tensor_get(&sums, index.flat) + (in[2].type ? tensor_get(&in[2], index.at[1]) : 0));
    if (out[1].type) sum_each_channel(&in[1], &out[1]);
    arena_free(&scratch);
    return true;
}

static bool conv_lower(const Node *node, KernelSpec *spec) {
    spec->kind = KERNEL_CONV;
    if (node->op == &op_conv_transpose) spec->kind = KERNEL_CONV_DATA_GRAD;
    if (node->op == &op_conv_weight_grad) spec->kind = KERNEL_CONV_WEIGHT_GRAD;
    spec->window = window_of(node);
    return true;
}

/* The kernel of a transposed convolution takes no bias. */
static bool transposed_expand(Emitter *emitter, Node *node) {
    if (!node_input(node, 2)) return false;
    Node *bare = BEGIN(emitter, conv_transpose, node->inputs[0], node->inputs[1]);
    attributes_copy(bare, node);
    Value *sums = emit_end_wide(emitter, bare);
    emit_replace(
        emitter, node->outputs[0],
        EMIT(emitter, add, sums, emit_along(emitter, emit_widen(emitter, node->inputs[2]), 1, sums->shape.rank)));
    return true;
}

static Node *emit_weight_grad(Emitter *emitter, Window window, Value *x, Value *dy) {
    /* A stride under a single tap is a slice. oneDNN 3.13's own shortcut for it gives wrong sums with few channels. */
    for (int axis = 0; axis < window.rank; axis++) {
        if (window.size[axis] > 1 || window.pad_begin[axis] || window.pad_end[axis]) continue;
        x = emit_slice(emitter, x, 2 + axis, 0, x->shape.dims[2 + axis], window.strides[axis]);
        window.strides[axis] = 1;
    }
    Node *node = emit_begin_with_results(emitter, &op_conv_weight_grad, 2, (Value *[]){x, dy}, 2);
    window_write(node, &window);
    emit_end(emitter, node);
    return node;
}

static void conv_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    Window window = window_of(node);
    Node *data = BEGIN(emitter, conv_transpose, dy[0], node->inputs[1]);
    /* The last window may stop short of the end, and what it leaves over has a gradient too. */
    int64_t left_over[MAX_RANK];
    for (int axis = 0; axis < window.rank; axis++)
        left_over[axis] = (input_shape(node, 0)->dims[2 + axis] + window.pad_begin[axis] + window.pad_end[axis] -
                           window_extent(&window, axis)) %
                          window.strides[axis];

    window_write(data, &window);
    attribute_set_ints(data, "output_padding", (Ints){left_over, window.rank});
    dx[0] = emit_end_wide(emitter, data);
    const Node *weights = emit_weight_grad(emitter, window, node->inputs[0], dy[0]);
    dx[1] = weights->outputs[0];
    if (node_input(node, 2)) dx[2] = weights->outputs[1];
}

static void transposed_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    Window window = window_of(node);
    Value *g = emit_cast(emitter, dy[0], node->inputs[0]->type);
    Node *data = BEGIN(emitter, conv, g, node->inputs[1]);
    window_write(data, &window);
    dx[0] = emit_end_wide(emitter, data);
    for (int axis = 2; axis < window.rank + 2; axis++)
        dx[0] = emit_slice(emitter, dx[0], axis, 0, input_shape(node, 0)->dims[axis], 1);
    dx[1] = emit_weight_grad(emitter, window, g, node->inputs[0])->outputs[0];
}

static void weight_grad_types(Node *node) {
    for (int slot = 0; slot < 2; slot++) set_type(node, slot, node->inputs[0]->type == TYPE_F64 ? TYPE_F64 : TYPE_F32);
}

static bool weight_grad_infer(Node *node, Error *error) {
    (void)error;
    Window window = window_of(node);
    Shape shape = {window.rank + 2,
                   {input_shape(node, 1)->dims[1], input_shape(node, 0)->dims[1] / attribute_int(node, "group", 1)}};
    for (int axis = 0; axis < window.rank; axis++) shape.dims[2 + axis] = window.size[axis];
    set_shape(node, 0, shape);
    set_shape(node, 1, SHAPE(shape.dims[0]));
    return true;
}

#define CONVOLUTION                                                                                                    \
    .amp = AMP_LOW, .addend_operands = SLOT(2), .work = conv_work, .eval = conv_eval, .lower = conv_lower

const OpDef op_conv = {
    .name = "Conv",
    .aliases = "conv2d conv3d depthwise_conv2d convolution",
    CONVOLUTION,
    .paddle = AMP_LOW,
    .traits = OP_MATMUL_OR_CONV,
    .infer = conv_infer,
    .grad = conv_grad,
};

const OpDef op_conv_transpose = {
    .name = "ConvTranspose",
    .aliases = "conv2d_transpose conv3d_transpose deconvolution",
    CONVOLUTION,
    .traits = OP_MATMUL_OR_CONV | OP_EXPANDS_ALIKE,
    .infer = conv_infer,
    .expand = transposed_expand,
    .grad = transposed_grad,
};

const OpDef op_conv_weight_grad = {
    .name = "ConvWeightGrad",
    CONVOLUTION,
    .traits = OP_MATMUL_OR_CONV | OP_INTERNAL,
    .types = weight_grad_types,
    .infer = weight_grad_infer,
};
