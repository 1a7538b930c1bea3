/* Products of 8-bit integers, on the bf16 kernels and exact all the same. An operand less its zero point is a whole
 * number up to 255, which bf16 holds; and a sum of up to 256 of their products stays below 2^24, which fp32 holds. */
#include "ops/define.h"

enum { EXACT_TERMS = 256 };

/* Gives a vector of parameters the axes that it lacks after its own. Single numbers broadcast as they are. */
static Value *emit_spread(Emitter *emitter, Value *parameter, int trailing) {
    Value *wide = emit_cast(emitter, parameter, TYPE_F32);
    if (shape_count(&parameter->shape) == 1) return emit_to_rank(emitter, wide, 0);
    return parameter->shape.rank == 1 ? emit_unsqueeze(emitter, wide, (1U << (trailing + 1)) - 2) : wide;
}

static Value *emit_centred(Emitter *emitter, Value *levels, Value *zero, int trailing) {
    Value *wide = emit_cast(emitter, levels, TYPE_F32);
    return emit_cast(emitter, zero ? EMIT(emitter, sub, wide, emit_spread(emitter, zero, trailing)) : wide, TYPE_BF16);
}

/* `total` may be NULL. */
static Value *emit_add_exactly(Emitter *emitter, Value *total, Value *sums) {
    sums = emit_cast(emitter, sums, TYPE_I32);
    return total ? EMIT(emitter, add, total, sums) : sums;
}

static bool matmul_infer(Node *node, Error *error) {
    return op_matmul.infer(node, error);
}

static double matmul_work(const Node *node) {
    return op_matmul.work(node);
}

static bool matmul_expand(Emitter *emitter, Node *node) {
    Value *a = emit_centred(emitter, node->inputs[0], node_input(node, 2), 1),
          *b = emit_centred(emitter, node->inputs[1], node_input(node, 3), 0);
    int64_t depth = input_shape(node, 0)->dims[input_shape(node, 0)->rank - 1];
    Value *total = NULL;
    for (int64_t first = 0; first < MAX(depth, 1); first += EXACT_TERMS) {
        Value *rows =
            emit_slice_symbolic(emitter, b, input_shape(node, 1)->rank > 1 ? -2 : -1, first, first + EXACT_TERMS);
        total = emit_add_exactly(
            emitter, total,
            emit_product(emitter, emit_slice_symbolic(emitter, a, -1, first, first + EXACT_TERMS), rows));
    }
    emit_replace(emitter, node->outputs[0], total);
    return true;
}

const OpDef op_matmul_integer = {.name = "MatMulInteger",
                                 .traits = OP_MATMUL_OR_CONV | OP_QUANTIZED,
                                 .infer = matmul_infer,
                                 .work = matmul_work,
                                 .expand = matmul_expand};

/* Conv's hooks would take the zero point for a bias. */
static Node as_conv(const Node *node) {
    Node conv = *node;
    conv.op = &op_conv;
    conv.input_count = 2;
    return conv;
}

static bool conv_infer(Node *node, Error *error) {
    Node conv = as_conv(node);
    return op_conv.infer(&conv, error);
}

static double conv_work(const Node *node) {
    Node conv = as_conv(node);
    return op_conv.work(&conv);
}

/* Some of the channels of each group. */
static Value *emit_channels(Emitter *emitter, Value *x, int64_t groups, int64_t first, int64_t count) {
    Shape shape = x->shape;
    Value *grouped = emit_reshape(
        emitter, x, SHAPE(shape.dims[0], groups, shape.dims[1] / groups, shape_span(&shape, 2, shape.rank)));
    shape.dims[1] = groups * count;
    return emit_reshape(emitter, emit_slice_symbolic(emitter, grouped, 2, first, first + count), shape);
}

static bool conv_expand(Emitter *emitter, Node *node) {
    const Shape *filters = input_shape(node, 1);
    Value *x = emit_centred(emitter, node->inputs[0], node_input(node, 2), 0),
          *w = emit_centred(emitter, node->inputs[1], node_input(node, 3), filters->rank - 1);
    int64_t channels = filters->dims[1], step = EXACT_TERMS / shape_span(filters, 2, filters->rank);
    /* A window of more taps than that is left to f64. */
    if (!step) {
        x = emit_cast(emitter, x, TYPE_F64);
        w = emit_cast(emitter, w, TYPE_F64);
        step = MAX(channels, 1);
    }

    Value *total = NULL;
    for (int64_t first = 0; first < MAX(channels, 1); first += step) {
        int64_t count = MIN(step, channels - first);
        Node *conv = BEGIN(emitter, conv, emit_channels(emitter, x, attribute_int(node, "group", 1), first, count),
                           emit_slice_symbolic(emitter, w, 1, first, first + count));
        attributes_copy(conv, node);
        total = emit_add_exactly(emitter, total, emit_end_wide(emitter, conv));
    }
    emit_replace(emitter, node->outputs[0], total);
    return true;
}

const OpDef op_conv_integer = {.name = "ConvInteger",
                               .traits = OP_MATMUL_OR_CONV | OP_QUANTIZED,
                               .infer = conv_infer,
                               .work = conv_work,
                               .expand = conv_expand};

enum { X, X_SCALE, X_ZERO, W, W_SCALE, W_ZERO, Y_SCALE, Y_ZERO, BIAS };

static Value *emit_requantized(Emitter *emitter, const Node *node, Value *sums, Value *scale) {
    Value *factor = EMIT(emitter, div, scale, emit_spread(emitter, node->inputs[Y_SCALE], 1));
    Value *scaled = EMIT(emitter, mul, emit_cast(emitter, sums, TYPE_F32), factor);
    return EMIT(emitter, quantize_linear, scaled, emit_number(emitter, scaled, 1),
                emit_reshape_symbolic(emitter, node->inputs[Y_ZERO], INTS(1)));
}

static void linear_matmul_define(Emitter *emitter, const Node *node, Value **results) {
    Value *const *in = node->inputs;
    Value *scale = EMIT(emitter, mul, emit_spread(emitter, in[X_SCALE], 1), emit_spread(emitter, in[W_SCALE], 0));
    results[0] =
        emit_requantized(emitter, node, EMIT(emitter, matmul_integer, in[X], in[W], in[X_ZERO], in[W_ZERO]), scale);
}

static void linear_conv_define(Emitter *emitter, const Node *node, Value **results) {
    Value *const *in = node->inputs;
    int spatial = MAX(in[X]->shape.rank - 2, 0);
    Node *conv = BEGIN(emitter, conv_integer, in[X], in[W], in[X_ZERO], in[W_ZERO]);
    attributes_copy(conv, node);
    Value *sums = emit_end(emitter, conv);
    if (node_input(node, BIAS))
        sums = EMIT(emitter, add, sums, emit_unsqueeze(emitter, in[BIAS], (1U << (spatial + 1)) - 2));
    results[0] = emit_requantized(
        emitter, node, sums,
        EMIT(emitter, mul, emit_spread(emitter, in[X_SCALE], 0), emit_spread(emitter, in[W_SCALE], spatial)));
}

#define QUANTIZED_PRODUCT(definition)                                                                                  \
    .traits = OP_MATMUL_OR_CONV | OP_QUANTIZED, .precise_operands = ~0U, PRODUCT_DEFINED_BY(definition)
const OpDef op_q_linear_matmul = {.name = "QLinearMatMul", QUANTIZED_PRODUCT(linear_matmul_define)};
const OpDef op_q_linear_conv = {.name = "QLinearConv", QUANTIZED_PRODUCT(linear_conv_define)};

/* ONNX Runtime's forms. The operands are a and b, their scales, their zero points and a bias. A vector
 * of scales lies along the columns, even a's. */
static Value *emit_scaled_product(Emitter *emitter, Value *const *in) {
    Value *sums = emit_cast(emitter, EMIT(emitter, matmul_integer, in[0], in[1], in[4], in[5]), TYPE_F32);
    Value *scaled =
        EMIT(emitter, mul, sums, EMIT(emitter, mul, emit_spread(emitter, in[2], 0), emit_spread(emitter, in[3], 0)));
    return in[6] ? EMIT(emitter, add, scaled, emit_widen(emitter, in[6])) : scaled;
}

static void to_float_define(Emitter *emitter, const Node *node, Value **results) {
    Value *in[7];
    for (int slot = 0; slot < COUNT_OF(in); slot++) in[slot] = node_input(node, slot);
    results[0] = emit_scaled_product(emitter, in);
}

static void dynamic_define(Emitter *emitter, const Node *node, Value **results) {
    Node *quantize = emit_begin_with_results(emitter, &op_dynamic_quantize_linear, 1, node->inputs, 3);
    emit_end(emitter, quantize);
    Value *const *a = quantize->outputs;
    results[0] = emit_scaled_product(emitter, (Value *[]){a[0], node->inputs[1], a[1], node->inputs[2], a[2],
                                                          node_input(node, 3), node_input(node, 4)});
}

const OpDef op_ms_matmul_integer_to_float = {MICROSOFT("MatMulIntegerToFloat"), QUANTIZED_PRODUCT(to_float_define)};
const OpDef op_ms_dynamic_quantize_matmul = {MICROSOFT("DynamicQuantizeMatMul"), QUANTIZED_PRODUCT(dynamic_define)};
