/* Normalisations. Layer and RMS norms have a kernel; the others expand into them or into arithmetic. */
#include "ops/common.h"
#include "ops/define.h"

static float epsilon_of(const Node *node) {
    return attribute_float(node, "epsilon", 1e-5F);
}

static unsigned trailing_axes(const Node *node) {
    return ((1U << input_shape(node, 0)->rank) - 1) & ~((1U << node_axis(node, -1)) - 1);
}

static void layer_types(Node *node) {
    DType stash = attribute_int(node, "stash_type", TYPE_F32) == TYPE_BF16 ? TYPE_BF16 : TYPE_F32;
    if (!node->outputs[0]->type) set_type(node, 0, node->inputs[0]->type);
    set_type(node, 1, stash);
    set_type(node, 2, stash);
}

static bool layer_infer(Node *node, Error *error) {
    if (!node_check_axis(node, -1, error)) return false;
    Shape shape = *input_shape(node, 0);
    for (int slot = 1; slot < node->input_count; slot++)
        if (node->inputs[slot] && !shape_broadcast(&shape, input_shape(node, slot), error)) return false;
    if (!shape_equal(&shape, input_shape(node, 0)))
        return FAIL(error, "scale or bias is larger than the input, %s", shape_text(input_shape(node, 0)).text);

    set_shape(node, 0, shape);
    for (int axis = node_axis(node, -1); axis < shape.rank; axis++) shape.dims[axis] = 1;
    set_shape(node, 1, shape);
    set_shape(node, 2, shape);
    return true;
}

typedef struct {
    double mean, inverse_deviation;
} RowStatistics;

static RowStatistics measure_row(const Node *node, const Tensor *x, int64_t first, int64_t length) {
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < length; i++) sum += tensor_get(x, first + i);
    double mean = node->op == &op_layer_normalization ? sum / (double)length : 0;
    for (int64_t i = 0; i < length; i++) squares += pow(tensor_get(x, first + i) - mean, 2);
    return (RowStatistics){mean, 1 / sqrt(squares / (double)length + epsilon_of(node))};
}

static bool layer_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    int rank = in->shape.rank;
    int64_t length = shape_span(&in->shape, node_axis(node, -1), rank);
    RowStatistics row = {0};
    EACH_INDEX (index, &in->shape) {
        if (index.flat % length == 0) {
            row = measure_row(node, in, index.flat, length);
            if (out[1].type) tensor_set(&out[1], index.flat / length, row.mean);
            if (out[2].type) tensor_set(&out[2], index.flat / length, row.inverse_deviation);
        }

        double y = (tensor_get(in, index.flat) - row.mean) * row.inverse_deviation;
        if (in[1].type) y *= tensor_get(&in[1], shape_offset(&in[1].shape, index.at, rank));
        if (in[2].type) y += tensor_get(&in[2], shape_offset(&in[2].shape, index.at, rank));
        tensor_set(out, index.flat, y);
    }
    return true;
}

typedef struct {
    Value *mean, *inverse, *normal;
} Moments;

static Moments emit_moments(Emitter *emitter, const Node *node) {
    Moments moments = {0};
    Value *x = emit_widen(emitter, node->inputs[0]);
    if (node->op == &op_layer_normalization) {
        moments.mean = emit_reduce(emitter, &op_reduce_mean, x, trailing_axes(node));
        x = EMIT(emitter, sub, x, moments.mean);
    }

    Value *variance = emit_reduce(emitter, &op_reduce_mean, EMIT(emitter, mul, x, x), trailing_axes(node));
    moments.inverse =
        EMIT(emitter, reciprocal,
             EMIT(emitter, sqrt, EMIT(emitter, add, variance, emit_number(emitter, x, epsilon_of(node)))));
    moments.normal = EMIT(emitter, mul, x, moments.inverse);
    return moments;
}

static Value *emit_affine(Emitter *emitter, Value *value, Value *scale, Value *bias) {
    if (scale) value = EMIT(emitter, mul, value, emit_cast(emitter, scale, value->type));
    return bias ? EMIT(emitter, add, value, emit_cast(emitter, bias, value->type)) : value;
}

/* The kernel gives one result, and takes a scale and a bias that span exactly the normalised axes. */
static bool fits_kernel(const Node *node) {
    const Shape *shape = input_shape(node, 0);
    int64_t length = shape_span(shape, node_axis(node, -1), shape->rank);
    for (int slot = 1; slot <= 2; slot++) {
        const Value *operand = node_input(node, slot);
        if (node_output(node, slot)) return false;
        if (operand && (shape_count(&operand->shape) != length ||
                        shape_span(&operand->shape, 0, operand->shape.rank - shape->rank + node_axis(node, -1)) != 1))
            return false;
    }
    return true;
}

static bool layer_expand(Emitter *emitter, Node *node) {
    if (fits_kernel(node)) return false;
    Moments moments = emit_moments(emitter, node);
    emit_replace(emitter, node->outputs[0],
                 emit_affine(emitter, moments.normal, node_input(node, 1), node_input(node, 2)));
    emit_replace(emitter, node_output(node, 1), moments.mean);
    emit_replace(emitter, node_output(node, 2), moments.inverse);
    return true;
}

static bool layer_lower(const Node *node, KernelSpec *spec) {
    *spec = (KernelSpec){KERNEL_NORM, .axis = node_axis(node, -1), .centred = node->op == &op_layer_normalization,
                         .epsilon = epsilon_of(node)};
    return fits_kernel(node);
}

static void layer_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    Moments moments = emit_moments(emitter, node);
    Value *g = emit_cast(emitter, dy[0], moments.normal->type);
    if (node_input(node, 1)) dx[1] = emit_sum_to(emitter, EMIT(emitter, mul, g, moments.normal), *input_shape(node, 1));
    if (node_input(node, 2)) dx[2] = emit_sum_to(emitter, g, *input_shape(node, 2));
    g = emit_affine(emitter, g, node_input(node, 1), NULL);
    Value *along = emit_reduce(emitter, &op_reduce_mean, EMIT(emitter, mul, g, moments.normal), trailing_axes(node));
    if (moments.mean) g = EMIT(emitter, sub, g, emit_reduce(emitter, &op_reduce_mean, g, trailing_axes(node)));
    dx[0] = EMIT(emitter, mul, EMIT(emitter, sub, g, EMIT(emitter, mul, moments.normal, along)), moments.inverse);
}

#define OVER_TRAILING_AXES(title)                                                                                      \
    .name = (title), .traits = OP_BOUNDED | OP_EXPANDS_ALIKE, .types = layer_types, .infer = layer_infer,              \
    .eval = layer_eval, .expand = layer_expand, .lower = layer_lower, .grad = layer_grad

const OpDef op_layer_normalization = {OVER_TRAILING_AXES("LayerNormalization"), .aliases = "layer_norm",
                                      .paddle = AMP_GRAY};
const OpDef op_rms_normalization = {OVER_TRAILING_AXES("RMSNormalization"), .aliases = "rms_norm"};

static int64_t channels_of(const Node *node) {
    return input_shape(node, 0)->rank > 1 ? input_shape(node, 0)->dims[1] : 1;
}

static bool per_channel_infer(Node *node, Error *error) {
    for (int slot = 1; slot < node->input_count; slot++)
        if (shape_count(input_shape(node, slot)) != channels_of(node))
            return FAIL(error, "\"%s\" has shape %s, and the input has %" PRId64 " channels", node->inputs[slot]->name,
                        shape_text(input_shape(node, slot)).text, channels_of(node));
    return node_require_rank(node, 0, node->op == &op_batch_normalization ? 1 : 2, MAX_RANK, error) &&
           infer_like_input(node, error);
}

static Value *per_channel(Emitter *emitter, const Node *node, int slot, DType type) {
    return emit_along(emitter, emit_cast(emitter, node->inputs[slot], type), 1, input_shape(node, 0)->rank);
}

static int64_t groups_of(const Node *node) {
    return node->op == &op_group_normalization ? attribute_int(node, "num_groups", 0) : MAX(channels_of(node), 1);
}

static bool group_infer(Node *node, Error *error) {
    if (groups_of(node) < 1 || channels_of(node) % groups_of(node))
        return FAIL(error, "%" PRId64 " groups do not divide %" PRId64 " channels", groups_of(node), channels_of(node));
    return per_channel_infer(node, error);
}

static bool group_expand(Emitter *emitter, Node *node) {
    Value *x = node->inputs[0];
    const int64_t groups = groups_of(node);
    Value *grouped = shape_count(&x->shape)
                         ? emit_reshape_symbolic(emitter, emit_widen(emitter, x), INTS(0, groups, -1))
                         : emit_reshape(emitter, emit_widen(emitter, x), SHAPE(0, groups, 1));
    Node *norm = BEGIN(emitter, layer_normalization, grouped);
    attribute_set_float(norm, "epsilon", epsilon_of(node));
    Value *normal = emit_reshape_to(emitter, emit_end(emitter, norm), EMIT(emitter, shape, x));
    /* The groups of an instance norm are its channels. */
    EMIT(emitter, assume, emit_sizes(emitter, x, 1, 2));
    emit_replace(emitter, node->outputs[0],
                 emit_affine(emitter, normal, per_channel(emitter, node, 1, normal->type),
                             per_channel(emitter, node, 2, normal->type)));
    return true;
}

static bool has_groups(const Node *node) {
    return groups_of(node) > 0;
}

static Value *emit_group_size(Emitter *emitter, const Node *node) {
    Value *x = node->inputs[0];
    if (x->guessed || x->shape.rank < 2)
        return EMIT(emitter, div, emit_sizes(emitter, x, 1, 2), emit_ints(emitter, INTS(groups_of(node))));
    return emit_ints(emitter, INTS(channels_of(node) / groups_of(node)));
}

/* Before opset 21, scale and bias had an entry for each group. */
static void repeat_per_channel(Emitter *emitter, Node *node) {
    Value *size = emit_group_size(emitter, node);
    for (int slot = 1; slot <= 2; slot++) {
        Value *column = EMIT(emitter, unsqueeze, node->inputs[slot], emit_ints(emitter, INTS(1)));
        Value *table = EMIT(emitter, expand, column, size);
        node_set_input(node, slot, EMIT(emitter, reshape, table, emit_ints(emitter, INTS(-1))));
    }
}

#define OVER_GROUPS(title)                                                                                             \
    .name = (title), .traits = OP_BOUNDED | OP_EXPANDS_ALIKE, .infer = group_infer, .expand = group_expand

const OpDef op_instance_normalization = {OVER_GROUPS("InstanceNormalization"), .aliases = "instance_norm"};
const OpDef op_group_normalization = {OVER_GROUPS("GroupNormalization"), .aliases = "group_norm",
                                      .upgrades = {{21, .apply = repeat_per_channel, has_groups}}};

static bool batch_supports(const Node *node, Error *error) {
    bool trains = attribute_int(node, "training_mode", 0) || node_output(node, 1) || node_output(node, 2);
    return !trains || FAIL_UNSUPPORTED(error, "training mode cannot be executed; export the model in eval mode");
}

static bool batch_infer(Node *node, Error *error) {
    return batch_supports(node, error) && per_channel_infer(node, error);
}

static bool batch_expand(Emitter *emitter, Node *node) {
    Value *x = emit_widen(emitter, node->inputs[0]);
    Value *deviation =
        EMIT(emitter, sqrt,
             EMIT(emitter, add, per_channel(emitter, node, 4, x->type), emit_number(emitter, x, epsilon_of(node))));
    Value *scale = EMIT(emitter, div, per_channel(emitter, node, 1, x->type), deviation);
    Value *shift = EMIT(emitter, sub, per_channel(emitter, node, 2, x->type),
                        EMIT(emitter, mul, per_channel(emitter, node, 3, x->type), scale));
    emit_replace(emitter, node->outputs[0], emit_affine(emitter, x, scale, shift));
    return true;
}

static bool is_spatial(const Node *node) {
    return attribute_int(node, "spatial", 1);
}

static bool saved_statistics_are_unread(const Node *node) {
    for (int slot = 3; slot < node->output_count; slot++)
        if (node->outputs[slot] && node->outputs[slot]->uses) return false;
    return node->output_count == 1 || !node_output(node, 1) == !node_output(node, 2);
}

/* Before opset 14, having more outputs was what meant training. */
static void state_training_mode(Emitter *emitter, Node *node) {
    (void)emitter;
    node->output_count = node_output(node, 1) ? 3 : 1;
    if (node->output_count > 1) attribute_set_int(node, "training_mode", 1);
}

const OpDef op_batch_normalization = {
    .name = "BatchNormalization",
    .aliases = "batch_norm",
    .amp = AMP_GRAY,
    .traits = OP_ADDS | OP_EXPANDS_ALIKE,
    .precise_operands = ~SLOT(0),
    .statistic_operands = SLOT(3) | SLOT(4),
    .supports = batch_supports,
    .infer = batch_infer,
    .expand = batch_expand,
    .upgrades = {{7, .dropped = {"is_test"}},
                 {9, .dropped = {"spatial"}, .possible = is_spatial},
                 {14, .apply = state_training_mode, saved_statistics_are_unread}},
};

/* The meaning is the same, but from opset 18 on ONNX's checker cannot expand the op without this default. */
static void state_default_axes(Emitter *emitter, Node *node) {
    (void)emitter;
    if (!attribute_ints(node, "axes").items) attribute_set_ints(node, "axes", INTS(0, 2, 3));
}

static void mean_variance_define(Emitter *emitter, const Node *node, Value **results) {
    Ints given = attribute_ints(node, "axes");
    Value *x = emit_widen(emitter, node->inputs[0]);
    Value *axes = emit_ints(emitter, attribute_get(node, "axes", ATTRIBUTE_INTS) ? given : INTS(0, 2, 3));
    Value *centred = EMIT(emitter, sub, x, EMIT(emitter, reduce_mean, x, axes));
    Value *deviation = EMIT(emitter, sqrt, EMIT(emitter, reduce_mean, EMIT(emitter, mul, centred, centred), axes));
    results[0] = EMIT(emitter, div, centred,
                      EMIT(emitter, add, deviation, emit_number(emitter, x, attribute_float(node, "epsilon", 1e-9F))));
}

const OpDef op_mean_variance_normalization = {.name = "MeanVarianceNormalization",
                                              .traits = OP_BOUNDED,
                                              DEFINED_BY(mean_variance_define),
                                              .upgrades = {{18, .apply = state_default_axes}}};

static bool lrn_infer(Node *node, Error *error) {
    if (attribute_int(node, "size", 0) < 1) return FAIL(error, "size must be at least 1");
    return node_require_rank(node, 0, 2, MAX_RANK, error) && infer_like_input(node, error);
}

/* The mean of the squares around each channel is an average pool along the channels. */
static bool lrn_expand(Emitter *emitter, Node *node) {
    Value *x = emit_widen(emitter, node->inputs[0]);
    int64_t size = attribute_int(node, "size", 0);
    Shape as_image = SHAPE(x->shape.dims[0], x->shape.dims[1], shape_span(&x->shape, 2, x->shape.rank));
    Node *pool = BEGIN(emitter, average_pool,
                       emit_swap_last_two(emitter, emit_reshape(emitter, EMIT(emitter, mul, x, x), as_image)));
    attribute_set_ints(pool, "kernel_shape", INTS(size));
    attribute_set_ints(pool, "pads", INTS((size - 1) / 2, size / 2));
    attribute_set_int(pool, "count_include_pad", 1);
    Value *mean = emit_reshape(emitter, emit_swap_last_two(emitter, emit_end(emitter, pool)), x->shape);
    Value *base = EMIT(emitter, add, emit_scale(emitter, mean, attribute_float(node, "alpha", 1e-4F)),
                       emit_number(emitter, x, attribute_float(node, "bias", 1)));
    emit_replace(
        emitter, node->outputs[0],
        EMIT(emitter, div, x, EMIT(emitter, pow, base, emit_number(emitter, x, attribute_float(node, "beta", 0.75F)))));
    return true;
}

const OpDef op_lrn = {.name = "LRN", .infer = lrn_infer, .expand = lrn_expand};
