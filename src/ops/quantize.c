/* QuantizeLinear and DequantizeLinear. */
#include "base/exact.h"
#include "ops/common.h"
#include "ops/emit.h"

/* Fails unless there is one scale for the tensor, for each index of `axis`, or for each block along it. */
static bool quantization_infer(Node *node, Error *error) {
    const Shape *data = input_shape(node, 0), *scale = input_shape(node, 1);
    int64_t block = attribute_int(node, "block_size", 0);
    if (node_input(node, 2) && shape_count(input_shape(node, 2)) != shape_count(scale))
        return FAIL(error, "scale and zero point differ in size");

    if (shape_count(scale) != 1) {
        if (!node_check_axis(node, 1, error)) return false;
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

static Value *emit_parameter(Emitter *emitter, const Node *node, int slot) {
    Value *value = emit_cast(emitter, node->inputs[slot], TYPE_F32);
    if (shape_count(&value->shape) == 1) return emit_to_rank(emitter, value, 0);
    return emit_unsqueeze(emitter, value, (1U << (input_shape(node, 0)->rank - node_axis(node, 1))) - 2);
}

/* Into arithmetic, where fp32 holds the integers and there are no blocks. */
static bool quantization_expand(Emitter *emitter, Node *node) {
    bool quantizes = node->op == &op_quantize_linear;
    DType levels = quantizes ? node->outputs[0]->type : node->inputs[0]->type;
    if (attribute_int(node, "block_size", 0) > 0 || dtype_size(levels) > 2 ||
        (quantizes && !dtype_is_f32_or_bf16(node->inputs[0]->type)))
        return false;

    Value *x = emit_cast(emitter, node->inputs[0], TYPE_F32), *scale = emit_parameter(emitter, node, 1);
    Value *zero = node_input(node, 2) ? emit_parameter(emitter, node, 2) : emit_number(emitter, x, 0);
    if (!quantizes) {
        emit_replace(emitter, node->outputs[0], EMIT(emitter, mul, EMIT(emitter, sub, x, zero), scale));
        return true;
    }
    Value *level = EMIT(emitter, add, EMIT(emitter, round, EMIT(emitter, div, x, scale)), zero);
    emit_replace(emitter, node->outputs[0],
                 EMIT(emitter, clip, level, emit_number(emitter, x, (double)exact_lowest(levels)),
                      emit_number(emitter, x, (double)exact_highest(levels))));
    return true;
}

static void quantization_types(Node *node) {
    if (!node->outputs[0]->type && !node_input(node, 2) && node->op == &op_quantize_linear) set_type(node, 0, TYPE_U8);
    if (!node->outputs[0]->type && node->op == &op_dequantize_linear) set_type(node, 0, node->inputs[1]->type);
}

#define QUANTIZATION(title)                                                                                            \
    .name = (title), .precise_operands = SLOT(1), .statistic_operands = SLOT(1), .types = quantization_types,          \
    .infer = quantization_infer, .eval = quantization_eval, .expand = quantization_expand

const OpDef op_quantize_linear = {QUANTIZATION("QuantizeLinear"), .traits = OP_QUANTIZES | OP_EXPANDS_ALIKE};
const OpDef op_dequantize_linear = {QUANTIZATION("DequantizeLinear"), .traits = OP_DEQUANTIZES | OP_EXPANDS_ALIKE};
