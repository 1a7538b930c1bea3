/* What the fusions use to read their patterns, and to emit what replaces them. */
#include "passes/fuse/internal.h"

bool fuser_is_fixed(const Fuser *fuser, const Value *value) {
    if (value->id < fuser->value_count) return fuser->fixed[value->id];
    const Node *node = value->producer;
    if (!node) return true;
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && !fuser_is_fixed(fuser, node->inputs[slot])) return false;
    return true;
}

Value *match_before_widening(Value *value) {
    const Node *node = value->producer;
    bool widens = node && node->op == &op_cast && value->type == TYPE_F32 && node->inputs[0]->type == TYPE_BF16;
    return widens ? node->inputs[0] : value;
}

Node *match_producer(Value *value, const OpDef *op) {
    Node *node = value ? match_before_widening(value)->producer : NULL;
    return node && node->op == op ? node : NULL;
}

Node *match_sole_reader(const Value *value, const OpDef *op) {
    Node *node = value_sole_reader(value);
    return node && node->op == op ? node : NULL;
}

Value *match_after_cast(Value *value) {
    const Node *cast = match_sole_reader(value, &op_cast);
    return cast && dtype_is_f32_or_bf16(cast->outputs[0]->type) ? cast->outputs[0] : value;
}

Value *match_other_operand(const Node *node, const Value *operand) {
    return node->inputs[0] == operand ? node->inputs[1] : node->inputs[0];
}

Value *match_number_operand(const Node *node, double *number) {
    if (!node) return NULL;
    Value *left = node->inputs[0], *right = node->inputs[1];
    const Shape *shape = &node->outputs[0]->shape;
    if (value_scalar(right, number) && shape_equal(&left->shape, shape)) return left;
    if (value_scalar(left, number) && shape_equal(&right->shape, shape)) return right;
    return NULL;
}

bool match_vector_along(const Value *value, const Shape *shape, int axis) {
    int own = axis - (shape->rank - value->shape.rank);
    return own >= 0 && value->shape.rank <= shape->rank && value->shape.dims[own] == shape->dims[axis] &&
           shape_count(&value->shape) == shape->dims[axis];
}

Value *fuse_emit(Emitter *emitter, const OpDef *op, const KernelSpec *spec, Value *const *operands, int count,
                 const Value *like) {
    Node *node = emit_begin(emitter, op, count, operands);
    node->annotations.spec = arena_copy(node_arena(node), spec, sizeof *spec);
    node->outputs[0]->type = like->type;
    node->outputs[0]->shape = like->shape;
    return node->outputs[0];
}

Value *match_before_scaling(Value *value, double *scale) {
    const Node *division = match_producer(value, &op_div);
    double number;
    Value *operand = match_number_operand(division ? division : match_producer(value, &op_mul), &number);
    if (!operand || (division && operand != division->inputs[0])) return value;
    /* Far from 1, a scale makes scores overflow or vanish at one place and not at another. */
    double merged = division ? *scale / number : *scale * number;
    if (!(merged >= 0x1p-20 && merged <= 0x1p20)) return value;
    *scale = merged;
    return operand;
}
