/* ONNX Runtime's fused layers: activations, norms and products. */
#include "ops/define.h"

#include "ops/schema.h"
#include <string.h>

static Value *emit_biased(Emitter *emitter, Value *value, Value *bias) {
    value = emit_widen(emitter, value);
    return bias ? EMIT(emitter, add, value, emit_widen(emitter, bias)) : value;
}

static void gelu_define(Emitter *emitter, const Node *node, Value **results) {
    Node *gelu = BEGIN(emitter, gelu, emit_biased(emitter, node->inputs[0], node_input(node, 1)));
    if (node->op == &op_ms_fast_gelu) attribute_set_string(gelu, "approximate", "tanh");
    results[0] = emit_end(emitter, gelu);
}

static void quick_gelu_define(Emitter *emitter, const Node *node, Value **results) {
    Value *x = emit_widen(emitter, node->inputs[0]);
    Value *gate = EMIT(emitter, sigmoid, emit_scale(emitter, x, attribute_float(node, "alpha", 1.702F)));
    results[0] = EMIT(emitter, mul, x, gate);
}

#define ACTIVATION(definition) .amp = AMP_GRAY, .traits = OP_ELEMENTWISE | OP_ACTIVATES, DEFINED_BY(definition)
const OpDef op_ms_gelu = {MICROSOFT("Gelu"), ACTIVATION(gelu_define)};
const OpDef op_ms_bias_gelu = {MICROSOFT("BiasGelu"), ACTIVATION(gelu_define)};
const OpDef op_ms_fast_gelu = {MICROSOFT("FastGelu"), ACTIVATION(gelu_define)};
const OpDef op_ms_quick_gelu = {MICROSOFT("QuickGelu"), ACTIVATION(quick_gelu_define)};

static float epsilon_of(const Node *node) {
    return attribute_float(node, "epsilon", node->op->domain ? 1e-12F : 1e-5F);
}

/* Gives the node, whose further results are the mean and the inverse deviation. */
static Node *emit_layer_norm(Emitter *emitter, const Node *node, Value *const *operands, int result_count) {
    Node *norm = emit_begin_with_results(emitter, &op_layer_normalization, 3, operands, result_count);
    attribute_set_float(norm, "epsilon", epsilon_of(node));
    emit_end(emitter, norm);
    return norm;
}

static Value *emit_rms_norm(Emitter *emitter, const Node *node, Value *x, Value *scale) {
    Node *norm = BEGIN(emitter, rms_normalization, x, scale);
    attribute_set_float(norm, "epsilon", epsilon_of(node));
    attribute_set_int(norm, "axis", attribute_int(node, "axis", -1));
    return emit_end(emitter, norm);
}

static Value *emit_inverse_rms(Emitter *emitter, const Node *node, Value *x) {
    int axis;
    if (!axis_check(attribute_int(node, "axis", -1), x->shape.rank, &axis, emitter->error))
        return emit_refuse(emitter, x, "an axis out of range");
    Value *mean = emit_reduce(emitter, &op_reduce_mean, EMIT(emitter, mul, x, x), ~0U << axis);
    return EMIT(emitter, reciprocal,
                EMIT(emitter, sqrt, EMIT(emitter, add, mean, emit_number(emitter, mean, epsilon_of(node)))));
}

static void simplified_norm_define(Emitter *emitter, const Node *node, Value **results) {
    results[0] = emit_rms_norm(emitter, node, node->inputs[0], node->inputs[1]);
    if (node_output(node, 1)) results[1] = emit_inverse_rms(emitter, node, emit_widen(emitter, node->inputs[0]));
}

enum { NORMALIZED, MEAN, INVERSE_DEVIATION, SUM };

static Value *emit_skip_sum(Emitter *emitter, const Node *node, int bias_slot) {
    return emit_biased(emitter, emit_biased(emitter, node->inputs[0], node_input(node, bias_slot)), node->inputs[1]);
}

static void skip_norm_define(Emitter *emitter, const Node *node, Value **results) {
    results[SUM] = emit_skip_sum(emitter, node, 4);
    Value *operands[] = {results[SUM], emit_widen(emitter, node->inputs[2]), emit_widen(emitter, node_input(node, 3))};
    bool gives_moments = node_output(node, MEAN) || node_output(node, INVERSE_DEVIATION);
    const Node *norm = emit_layer_norm(emitter, node, operands, gives_moments ? 3 : 1);
    for (int slot = 0; slot < norm->output_count; slot++) results[slot] = norm->outputs[slot];
}

static void skip_simplified_norm_define(Emitter *emitter, const Node *node, Value **results) {
    results[SUM] = emit_skip_sum(emitter, node, 3);
    results[NORMALIZED] = emit_rms_norm(emitter, node, results[SUM], emit_widen(emitter, node->inputs[2]));
    if (!node_output(node, MEAN) && !node_output(node, INVERSE_DEVIATION)) return;
    results[INVERSE_DEVIATION] = emit_inverse_rms(emitter, node, results[SUM]);
    results[MEAN] = emit_zeros(emitter, results[SUM], results[INVERSE_DEVIATION]->shape);
}

const OpDef op_simplified_layer_normalization = {
    .name = "SimplifiedLayerNormalization", .traits = OP_BOUNDED, DEFINED_BY(simplified_norm_define)};
const OpDef op_ms_skip_layer_normalization = {MICROSOFT("SkipLayerNormalization"), DEFINED_BY(skip_norm_define)};
const OpDef op_ms_skip_simplified_layer_normalization = {MICROSOFT("SkipSimplifiedLayerNormalization"),
                                                         DEFINED_BY(skip_simplified_norm_define)};

enum { WORD_IDS, SEGMENT_IDS, WORDS, POSITIONS, SEGMENTS, GAMMA, BETA, MASK, POSITION_IDS };

/* How many tokens of each sequence count. */
static Value *emit_mask_lengths(Emitter *emitter, const Node *node) {
    Value *one = emit_typed_number(emitter, TYPE_I32, 1), *mask = node_input(node, MASK);
    if (!mask)
        return EMIT(emitter, expand, emit_typed_number(emitter, TYPE_I32, 0),
                    emit_sizes(emitter, node->inputs[WORD_IDS], 0, 1));
    Value *counted = emit_cast(emitter, EMIT(emitter, equal, mask, one), TYPE_I32);
    return emit_reshape_symbolic(emitter, EMIT(emitter, reduce_sum, counted, emit_ints(emitter, INTS(1))), INTS(-1));
}

static void embed_norm_define(Emitter *emitter, const Node *node, Value **results) {
    Value *const *in = node->inputs;
    Value *positions = node_input(node, POSITION_IDS) ? in[POSITION_IDS] : emit_indices(emitter, in[WORD_IDS], 1);
    Value *sum = emit_gather(emitter, in[WORDS], in[WORD_IDS], 0);
    sum = EMIT(emitter, add, sum, emit_gather(emitter, in[POSITIONS], positions, 0));
    if (in[SEGMENT_IDS] && in[SEGMENTS])
        sum = EMIT(emitter, add, sum, emit_gather(emitter, in[SEGMENTS], in[SEGMENT_IDS], 0));

    results[0] = emit_layer_norm(emitter, node, (Value *[]){sum, in[GAMMA], in[BETA]}, 1)->outputs[0];
    if (node_output(node, 1)) results[1] = emit_mask_lengths(emitter, node);
    results[2] = sum;
}

static const char *has_no_bf16_form(const Node *node) {
    (void)node;
    return "it has no bf16 form";
}

const OpDef op_ms_embed_layer_normalization = {MICROSOFT("EmbedLayerNormalization"), .why_replaced = has_no_bf16_form,
                                               DEFINED_BY(embed_norm_define)};

static Value *emit_factor(Emitter *emitter, const Node *node, int slot) {
    Value *factor = node->inputs[slot];
    int rank = factor->shape.rank;
    if (rank > 2 && attribute_int(node, slot ? "transBatchB" : "transBatchA", 0))
        factor = emit_move_axis(emitter, factor, 0, rank - 2);
    return rank > 1 && attribute_int(node, slot ? "transB" : "transA", 0) ? emit_swap_last_two(emitter, factor)
                                                                          : factor;
}

static void fused_matmul_define(Emitter *emitter, const Node *node, Value **results) {
    Value *a = emit_factor(emitter, node, 0), *b = emit_factor(emitter, node, 1);
    double alpha = attribute_float(node, "alpha", 1);
    results[0] = alpha == 1 ? EMIT(emitter, matmul, a, b) : emit_scale(emitter, emit_product(emitter, a, b), alpha);
}

const OpDef op_ms_fused_matmul = {MICROSOFT("FusedMatMul"), .amp = AMP_LOW, .traits = OP_MATMUL_OR_CONV,
                                  PRODUCT_DEFINED_BY(fused_matmul_define)};

/* The product, without the attributes that describe its activation. */
static Value *emit_bare_product(Emitter *emitter, const Node *node, const OpDef *op) {
    Node *product = emit_begin(emitter, op, node_input(node, 2) ? 3 : 2, node->inputs);
    for (int i = 0; i < node->attributes.count; i++)
        if (!strstr(node->attributes.items[i].name, "activation")) attribute_set(product, node->attributes.items[i]);
    return emit_end(emitter, product);
}

/* The parameters are alpha, beta and gamma, of which any may be NaN; or a Clip's bounds. */
static Value *emit_activation(Emitter *emitter, const Node *node, Value *x, const float *parameters) {
    static const char *const names[] = {"alpha", "beta", "gamma"};
    const char *name = attribute_string(node, "activation", "Identity");
    const OpDef *op = op_find("", name);
    if (op == &op_clip && !isnan(parameters[0]) && !isnan(parameters[1]))
        return EMIT(emitter, clip, x, emit_number(emitter, x, parameters[0]), emit_number(emitter, x, parameters[1]));
    if (op == &op_identity) return x;
    const Schema *schema = schema_find("", name, NEWEST_OPSET);
    if (!op || !schema || op == &op_clip || !(op->traits & OP_ELEMENTWISE) || schema->min_inputs != 1)
        return emit_refuse(emitter, x, "its activation");

    Node *activation = emit_begin(emitter, op, 1, &x);
    for (int i = 0; i < COUNT_OF(names); i++)
        if (!isnan(parameters[i]) && schema_kind_of(schema, names[i]))
            attribute_set_float(activation, names[i], parameters[i]);
    return emit_end(emitter, activation);
}

static void fused_gemm_define(Emitter *emitter, const Node *node, Value **results) {
    float parameters[] = {attribute_float(node, "activation_alpha", NAN), attribute_float(node, "activation_beta", NAN),
                          attribute_float(node, "activation_gamma", NAN)};
    results[0] = emit_activation(emitter, node, emit_bare_product(emitter, node, &op_gemm), parameters);
}

static void fused_conv_define(Emitter *emitter, const Node *node, Value **results) {
    float parameters[] = {NAN, NAN, NAN};
    const Attribute *given = attribute_get(node, "activation_params", ATTRIBUTE_FLOATS);
    for (int i = 0; given && i < MIN(given->count, COUNT_OF(parameters)); i++) parameters[i] = given->floats[i];

    Value *sums = emit_bare_product(emitter, node, &op_conv);
    if (node_input(node, 3)) sums = EMIT(emitter, add, sums, node->inputs[3]);
    results[0] = emit_activation(emitter, node, sums, parameters);
}

#define ACTIVATED_PRODUCT(definition)                                                                                  \
    .traits = OP_MATMUL_OR_CONV, .why_replaced = has_no_bf16_form, PRODUCT_DEFINED_BY(definition)
const OpDef op_ms_fused_gemm = {MICROSOFT("FusedGemm"), ACTIVATED_PRODUCT(fused_gemm_define)};
const OpDef op_ms_fused_conv = {MICROSOFT("FusedConv"), ACTIVATED_PRODUCT(fused_conv_define)};

enum { ROWS, CODES, SCALES, ZERO_POINTS, GROUP_INDICES, BIAS };

/* The first `count` codes of each column of the weights, in fp32. */
static Value *emit_codes(Emitter *emitter, const Node *node, int slot, int64_t count) {
    Value *lines = emit_reshape_symbolic(emitter, node->inputs[slot], INTS(attribute_int(node, "N", 0), -1));
    if (lines->type != TYPE_U8) return emit_cast(emitter, lines, TYPE_F32);
    Node *unpack = BEGIN(emitter, unpack, lines, emit_typed_number(emitter, TYPE_I64, (double)count));
    attribute_set_int(unpack, "bits", attribute_int(node, "bits", 4));
    return emit_cast(emitter, emit_end(emitter, unpack), TYPE_F32);
}

/* The weights are decoded once, when they are packed for the kernel. */
static void matmul_n_bits_define(Emitter *emitter, const Node *node, Value **results) {
    int64_t depth = attribute_int(node, "K", 0), block = attribute_int(node, "block_size", 0),
            bits = attribute_int(node, "bits", 4);
    Value *rows = node->inputs[ROWS];
    if (node_input(node, GROUP_INDICES) || attribute_int(node, "weight_prepacked", 0) ||
        MIN(depth, MIN(block, bits)) < 1 || MAX(depth, block) > INT32_MAX || bits > 8) {
        results[0] = emit_refuse(emitter, rows, "its layout of weights");
        return;
    }

    int64_t blocks = (depth + block - 1) / block;
    Value *codes =
        emit_reshape_symbolic(emitter, emit_codes(emitter, node, CODES, blocks * block), INTS(0, blocks, block));
    Value *zero = node_input(node, ZERO_POINTS)
                      ? emit_unsqueeze(emitter, emit_codes(emitter, node, ZERO_POINTS, blocks), 1U << 2)
                      : emit_number(emitter, codes, 1 << (bits - 1));
    Value *scales = emit_reshape_symbolic(emitter, emit_widen(emitter, node->inputs[SCALES]), INTS(-1, blocks, 1));
    Value *columns =
        emit_reshape_symbolic(emitter, EMIT(emitter, mul, EMIT(emitter, sub, codes, zero), scales), INTS(0, -1));
    Value *weights =
        emit_swap_last_two(emitter, emit_cast(emitter, emit_slice_symbolic(emitter, columns, 1, 0, depth), rows->type));
    results[0] = node_input(node, BIAS) ? emit_biased(emitter, emit_product(emitter, rows, weights), node->inputs[BIAS])
                                        : EMIT(emitter, matmul, rows, weights);
}

const OpDef op_ms_matmul_n_bits = {MICROSOFT("MatMulNBits"), .amp = AMP_LOW, .traits = OP_MATMUL_OR_CONV | OP_QUANTIZED,
                                   .addend_operands = SLOT(BIAS), PRODUCT_DEFINED_BY(matmul_n_bits_define)};
