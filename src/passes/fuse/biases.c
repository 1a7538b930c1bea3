/* The constants that are added to a bf16 product, one after another, become one in fp32. That reorders a sum by far
 * less than the rounding between them, which is skipped. */
#include "passes/fuse/internal.h"

static Value *before_casts(Value *value) {
    while (value_sole_reader(value) && value->producer && value->producer->op == &op_cast &&
           dtype_is_f32_or_bf16(value->producer->inputs[0]->type)) {
        if (value->type == TYPE_BF16 && !value->producer->annotations.implied) break;
        value = value->producer->inputs[0];
    }
    return value;
}

/* If the node adds a fixed vector along that axis to a value that nothing else reads: that value, before its casts. */
static Value *match_biased(const Fuser *fuser, const Node *add, int axis, Value **vector) {
    if (!add || add->op != &op_add) return NULL;
    const Shape *shape = &add->outputs[0]->shape;
    const int slot = fuser_is_fixed(fuser, add->inputs[0]) ? 0 : 1;
    Value *biased = before_casts(add->inputs[1 - slot]);
    *vector = add->inputs[slot];
    bool fits = fuser_is_fixed(fuser, *vector) && axis >= 0 && axis < shape->rank &&
                match_vector_along(*vector, shape, axis) && shape_equal(&biased->shape, shape);
    return fits && biased->producer && value_sole_reader(biased) ? biased : NULL;
}

static Value *emit_sum(Emitter *emitter, Value *first, Value *second) {
    const Shape flat = SHAPE(shape_count(&second->shape));
    second = emit_reshape(emitter, emit_widen(emitter, second), flat);
    return first ? EMIT(emitter, add, emit_reshape(emitter, emit_widen(emitter, first), flat), second) : second;
}

static bool is_low_product(const Node *node, const OpDef *op) {
    return node->op == op && node->inputs[0]->type == TYPE_BF16;
}

static void join_conv_bias(const Fuser *fuser, Emitter *emitter, Node *add) {
    Value *vector, *sums = match_biased(fuser, add, 1, &vector);
    if (!sums || !is_low_product(sums->producer, &op_conv)) return;
    const Node *conv = sums->producer;
    Value *bias = node_input(conv, 2);
    if (bias && !fuser_is_fixed(fuser, bias)) return;

    emitter->origin = conv;
    Value *whole = emit_sum(emitter, bias, vector);
    Node *joined = BEGIN(emitter, conv, conv->inputs[0], conv->inputs[1]);
    attributes_copy(joined, conv);
    Value *result = add->outputs[0]->type == TYPE_F32 ? emit_end_wide(emitter, joined) : emit_end(emitter, joined);
    /* The kernels take a bias in fp32, though the schema does not. */
    node_set_input(joined, 2, whole);
    emit_replace(emitter, add->outputs[0], result);
}

static void join_matrix_bias(const Fuser *fuser, Emitter *emitter, Node *add) {
    const int axis = add->outputs[0]->shape.rank - 1;
    Value *first, *second, *biased = match_biased(fuser, add, axis, &second);
    Value *sums = biased ? match_biased(fuser, biased->producer, axis, &first) : NULL;
    if (sums && is_low_product(sums->producer, &op_matmul))
        emit_replace(emitter, add->outputs[0],
                     EMIT(emitter, add, emit_widen(emitter, sums), emit_sum(emitter, first, second)));
}

void fuse_biases(const Fuser *fuser, Emitter *emitter, Node *node) {
    if (node->op != &op_add) return;
    join_conv_bias(fuser, emitter, node);
    if (node->outputs[0]->uses) join_matrix_bias(fuser, emitter, node);
}
