/* A layer or RMS norm over the last axis, spelled out in single ops, becomes one node. */
#include "passes/fuse/internal.h"

/* The operand of a mean over the last axis that keeps that axis; else NULL. */
static Value *averaged_by(Value *mean) {
    const Node *node = match_producer(mean, &op_reduce_mean);
    KernelSpec spec;
    if (!node || !node->op->lower(node, &spec) || !mean->shape.rank || mean->shape.rank != node->inputs[0]->shape.rank)
        return NULL;
    return spec.axes == 1U << (mean->shape.rank - 1) ? match_before_widening(node->inputs[0]) : NULL;
}

static Value *base_of_power(Value *value, double exponent) {
    const Node *power = match_producer(value, &op_pow);
    double number;
    return power && value_scalar(power->inputs[1], &number) && number == exponent
               ? match_before_widening(power->inputs[0])
               : NULL;
}

static Value *base_of_square(Value *square) {
    const Node *product = match_producer(square, &op_mul);
    return product && product->inputs[0] == product->inputs[1] ? match_before_widening(product->inputs[0])
                                                               : base_of_power(square, 2);
}

static Value *under_root(Value *root) {
    const Node *node = match_producer(root, &op_sqrt);
    return node ? node->inputs[0] : base_of_power(root, 0.5);
}

static Value *under_inverse_root(Value *inverse) {
    const Node *reciprocal = match_producer(inverse, &op_reciprocal), *division = match_producer(inverse, &op_div);
    double one;
    if (division && value_scalar(division->inputs[0], &one) && one == 1) return under_root(division->inputs[1]);
    return reciprocal ? under_root(reciprocal->inputs[0]) : base_of_power(inverse, -0.5);
}

/* Moves `result` past a sole reader that applies a fixed vector along the last axis, and returns that vector. */
static Value *take_vector(const Fuser *fuser, Value **result, const OpDef *op) {
    const Node *node = match_sole_reader(*result, op);
    Value *vector = node ? match_other_operand(node, *result) : NULL;
    if (!vector || !fuser_is_fixed(fuser, vector) ||
        !match_vector_along(vector, &(*result)->shape, (*result)->shape.rank - 1))
        return NULL;
    *result = node->outputs[0];
    return vector;
}

/* If the node is x / sqrt(v) or x * (1 / sqrt(v)), gives v and returns x; else NULL. */
static Value *divided_by_root(const Node *node, Value **variance) {
    if (node->op != &op_div && node->op != &op_mul) return NULL;
    Value *data = node->inputs[0], *other = node->inputs[1];
    if (node->op == &op_mul && under_inverse_root(data)) {
        data = node->inputs[1];
        other = node->inputs[0];
    }
    *variance = node->op == &op_div ? under_root(other) : under_inverse_root(other);
    return match_before_widening(data);
}

void fuse_norm(const Fuser *fuser, Emitter *emitter, Node *node) {
    Value *variance;
    Value *x = divided_by_root(node, &variance);
    if (!x || !shape_equal(&x->shape, &node->outputs[0]->shape)) return;
    double epsilon;
    Value *mean_square = match_number_operand(match_producer(variance, &op_add), &epsilon);
    if (base_of_square(averaged_by(mean_square)) != x) return;

    const Node *centring = match_producer(x, &op_sub);
    bool centred = centring && averaged_by(centring->inputs[1]) == match_before_widening(centring->inputs[0]);
    Value *result = node->outputs[0];
    Value *scale = take_vector(fuser, &result, &op_mul);
    Value *bias = take_vector(fuser, &result, &op_add);

    Value *operands[] = {emit_widen(emitter, centred ? centring->inputs[0] : x), emit_widen(emitter, scale),
                         emit_widen(emitter, bias)};
    Node *norm =
        emit_begin(emitter, centred ? &op_layer_normalization : &op_rms_normalization, COUNT_OF(operands), operands);
    attribute_set_float(norm, "epsilon", (float)epsilon);
    emit_replace(emitter, result, emit_end(emitter, norm));
}
