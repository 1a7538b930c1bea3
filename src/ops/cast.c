/* Conversions between element types, quantisation among them. */
#include "ops/common.h"

static void cast_types(Node *node) {
    int64_t to = attribute_int(node, "to", 0);
    set_type(node, 0, to > 0 && to < TYPE_SEQUENCE ? (DType)to : TYPE_UNKNOWN);
}

static void cast_retype(Node *node, DType type) {
    attribute_set_int(node, "to", type);
}

static bool cast_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)node, (void)error;
    tensor_copy(out, 0, in, 0, shape_count(&out->shape));
    return true;
}

static bool cast_expand(Emitter *emitter, Node *node) {
    if (node->op == &op_cast && node->inputs[0]->type != node->outputs[0]->type) return false;
    emit_replace(emitter, node->outputs[0], emit_cast(emitter, node->inputs[0], node->outputs[0]->type));
    return true;
}

static bool cast_lower(const Node *node, KernelSpec *spec) {
    DType to = node->outputs[0]->type;
    if (to == TYPE_BOOL)
        map_append(&spec->program, (MapInstruction){MAP_NOT, {map_append(&spec->program, (MapInstruction){MAP_NOT})}});
    else
        map_append(&spec->program, (MapInstruction){to == TYPE_BF16 ? MAP_ROUND_BF16 : MAP_COPY});
    return true;
}

/* The reverse cast, which autodiff emits for any gradient of another type than its value. */
static void cast_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    (void)emitter;
    /* A gradient that was computed in fp32 need not be rounded only to be widened again. */
    const Node *maker = dy[0]->producer;
    dx[0] =
        maker && maker->op == &op_cast && maker->inputs[0]->type == node->inputs[0]->type ? maker->inputs[0] : dy[0];
}

const OpDef op_cast = {
    .name = "Cast",
    .aliases = "amp_cast",
    .amp = AMP_GRAY,
    .paddle = AMP_GRAY,
    .traits = OP_ELEMENTWISE | OP_CONVERTS,
    .types = cast_types,
    .infer = infer_like_input,
    .retype = cast_retype,
    .eval = cast_eval,
    .expand = cast_expand,
    .lower = cast_lower,
    .grad = cast_grad,
};

const OpDef op_cast_like = {
    .name = "CastLike",
    .amp = AMP_GRAY,
    .traits = OP_CONVERTS,
    .infer = infer_like_input,
    .eval = cast_eval,
    .expand = cast_expand,
};

/* Fails unless there is one scale for the tensor, for each index of `axis`, or for each block along it. */
static bool quantization_infer(Node *node, Error *error) {
    const Shape *data = input_shape(node, 0), *scale = input_shape(node, 1);
    int64_t block = attribute_int(node, "block_size", 0);
    if (node_input(node, 2) && shape_count(input_shape(node, 2)) != shape_count(scale))
        return FAIL(error, "scale and zero point differ in size");
    if (shape_count(scale) != 1) {
        if (!check_node_axis(node, 1, error)) return false;
        int axis = node_axis(node, 1);
        Shape expected = block > 0 ? *data : SHAPE(data->dims[axis]);
        if (block > 0) expected.dims[axis] = (data->dims[axis] - 1) / block + 1;
        if (!shape_equal(scale, &expected))
            return FAIL(error, "the scale has shape %s, and must have %s", shape_text(scale).text,
                        shape_text(&expected).text);
    }
    return infer_like_input(node, error);
}

static bool quantization_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    bool per_tensor = shape_count(&in[1].shape) == 1,
         is_signed = out->type == TYPE_I8 || out->type == TYPE_I16 || out->type == TYPE_I32;
    int axis = per_tensor ? 0 : node_axis(node, 1);
    int64_t block = attribute_int(node, "block_size", 0);
    double levels = ldexp(1, dtype_bits(out->type)), lowest = is_signed ? -levels / 2 : 0;
    EACH_INDEX (index, &out->shape) {
        int64_t at = per_tensor ? 0 : index.at[axis];
        if (!per_tensor && block > 0) {
            Index of_block = index;
            of_block.at[axis] /= block;
            at = shape_offset(&in[1].shape, of_block.at, out->shape.rank);
        }
        double x = tensor_get(in, index.flat), scale = tensor_get(&in[1], at),
               zero = in[2].type ? tensor_get(&in[2], at) : 0;
        if (node->op == &op_dequantize_linear)
            tensor_set(out, index.flat, (x - zero) * scale);
        else
            tensor_set(out, index.flat, fmin(fmax(nearbyintf((float)(x / scale)) + zero, lowest), lowest + levels - 1));
    }
    return true;
}

static void quantization_types(Node *node) {
    if (!node->outputs[0]->type && !node_input(node, 2) && node->op == &op_quantize_linear) set_type(node, 0, TYPE_U8);
    if (!node->outputs[0]->type && node->op == &op_dequantize_linear) set_type(node, 0, node->inputs[1]->type);
}

#define QUANTIZATION(title)                                                                                            \
    .name = (title), .precise_operands = SLOT(1), .statistic_operands = SLOT(1), .types = quantization_types,          \
    .infer = quantization_infer, .eval = quantization_eval

const OpDef op_quantize_linear = {QUANTIZATION("QuantizeLinear")};
const OpDef op_dequantize_linear = {QUANTIZATION("DequantizeLinear")};
