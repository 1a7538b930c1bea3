/* The two losses that ONNX has as ops. */
#include "ops/define.h"

static Value *emit_total(Emitter *emitter, Value *value) {
    Node *node = BEGIN(emitter, reduce_sum, value);
    attribute_set_int(node, "keepdims", 0);
    return emit_end(emitter, node);
}

/* `logarithms` is [batch, classes, ...], and the labels lack the second of those axes. */
static Value *emit_likelihood_loss(Emitter *emitter, const Node *node, Value *logarithms) {
    Value *labels = emit_cast(emitter, node->inputs[1], TYPE_I64), *zero = emit_number(emitter, logarithms, 0);
    const Attribute *ignore = attribute_get(node, "ignore_index", ATTRIBUTE_INT);
    Value *ignored = ignore ? EMIT(emitter, equal, labels, emit_ints(emitter, INTS(ignore->ints[0]))) : NULL;
    if (ignored) labels = EMIT(emitter, where, ignored, emit_number(emitter, labels, 0), labels);

    Node *pick = BEGIN(emitter, gather_elements, logarithms, emit_unsqueeze(emitter, labels, 1U << 1));
    attribute_set_int(pick, "axis", 1);
    Value *losses = EMIT(emitter, neg, emit_squeeze(emitter, emit_end(emitter, pick), 1U << 1));
    Value *weights = node_input(node, 2) ? emit_gather(emitter, emit_widen(emitter, node->inputs[2]), labels, 0)
                                         : EMIT(emitter, expand, emit_number(emitter, losses, 1),
                                                emit_sizes(emitter, labels, 0, MAX_RANK));
    losses = EMIT(emitter, mul, losses, weights);
    if (ignored) {
        losses = EMIT(emitter, where, ignored, zero, losses);
        weights = EMIT(emitter, where, ignored, zero, weights);
    }

    if (attribute_is(node, "reduction", "mean", "none")) return losses;
    if (attribute_is(node, "reduction", "mean", "sum")) return emit_total(emitter, losses);
    return EMIT(emitter, div, emit_total(emitter, losses), emit_total(emitter, weights));
}

static void likelihood_define(Emitter *emitter, const Node *node, Value **results) {
    results[0] = emit_likelihood_loss(emitter, node, emit_widen(emitter, node->inputs[0]));
}

static void cross_entropy_define(Emitter *emitter, const Node *node, Value **results) {
    Node *logarithms = BEGIN(emitter, log_softmax, emit_widen(emitter, node->inputs[0]));
    attribute_set_int(logarithms, "axis", 1);
    results[1] = emit_end(emitter, logarithms);
    results[0] = emit_likelihood_loss(emitter, node, results[1]);
}

const OpDef op_negative_log_likelihood_loss = {.name = "NegativeLogLikelihoodLoss", DEFINED_BY(likelihood_define)};
const OpDef op_softmax_cross_entropy_loss = {.name = "SoftmaxCrossEntropyLoss", DEFINED_BY(cross_entropy_define)};
