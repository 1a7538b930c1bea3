/* A layer or RMS norm over the last axis, spelled out in single ops, becomes one node. */
#include "passes/fuse/internal.h"

/* The operand of a mean over the last axis that keeps that axis; else NULL. */
static Value *averaged_by(Value *mean) {
    const Node *node = made_by(mean, &op_reduce_mean);
    KernelSpec spec;
    if (!node || !node->op->lower(node, &spec) || !mean->shape.rank || mean->shape.rank != node->inputs[0]->shape.rank)
        return NULL;
    return spec.axes == 1U << (mean->shape.rank - 1) ? unwidened(node->inputs[0]) : NULL;
}

static Value *base_of_power(Value *value, double exponent) {
    const Node *power = made_by(value, &op_pow);
    double number;
    return power && value_scalar(power->inputs[1], &number) && number == exponent ? unwidened(power->inputs[0]) : NULL;
}

static Value *base_of_square(Value *square) {
    const Node *product = made_by(square, &op_mul);
    return product && product->inputs[0] == product->inputs[1] ? unwidened(product->inputs[0])
                                                               : base_of_power(square, 2);
}

static Value *under_root(Value *root) {
    const Node *node = made_by(root, &op_sqrt);
    return node ? node->inputs[0] : base_of_power(root, 0.5);
}

static Value *under_inverse_root(Value *inverse) {
    const Node *reciprocal = made_by(inverse, &op_reciprocal), *division = made_by(inverse, &op_div);
    double one;
    if (division && value_scalar(division->inputs[0], &one) && one == 1) return under_root(division->inputs[1]);
    return reciprocal ? under_root(reciprocal->inputs[0]) : base_of_power(inverse, -0.5);
}

/* Moves `result` past a sole reader that applies a fixed vector along the last axis, and returns that vector. */
static Value *take_vector(const Fuser *fuser, Value **result, const OpDef *op) {
    const Node *node = read_by(*result, op);
    Value *vector = node ? other_operand(node, *result) : NULL;
    if (!vector || !is_fixed(fuser, vector) || !runs_along(vector, &(*result)->shape, (*result)->shape.rank - 1))
        return NULL;
    *result = node->outputs[0];
    return vector;
}

void fuse_norm(const Fuser *fuser, Emitter *emitter, Node *node) {
    if (node->op != &op_div && node->op != &op_mul) return;
    int data = node->op == &op_mul && under_inverse_root(node->inputs[0]);
    double epsilon;
    Value *x = unwidened(node->inputs[data]),
          *shifted = node->op == &op_div ? under_root(node->inputs[1]) : under_inverse_root(node->inputs[!data]);
    if (base_of_square(averaged_by(beside_number(made_by(shifted, &op_add), &epsilon))) != x ||
        !shape_equal(&x->shape, &node->outputs[0]->shape))
        return;
    const Node *centring = made_by(x, &op_sub);
    bool centred = centring && averaged_by(centring->inputs[1]) == unwidened(centring->inputs[0]);
    Value *result = node->outputs[0], *scale = take_vector(fuser, &result, &op_mul),
          *bias = take_vector(fuser, &result, &op_add);
    Value *operands[] = {emit_widen(emitter, centred ? centring->inputs[0] : x), emit_widen(emitter, scale),
                         emit_widen(emitter, bias)};
    Node *norm = emit_begin(emitter, centred ? &op_layer_normalization : &op_rms_normalization, 3, operands);
    attribute_set_float(norm, "epsilon", (float)epsilon);
    emit_replace(emitter, result, emit_end(emitter, norm));
}
