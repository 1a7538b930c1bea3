/* Exporters reshape the result of a Gemm before its activation. Doing the activation first lets the two fuse. */
#include "passes/fuse/internal.h"

/* Whether the value is a matrix product, or a few elementwise steps from one. All paths share the budget of visits. */
static bool follows_product(const Value *value, int *visits_left) {
    const Node *node = value->producer;
    if (!node || --*visits_left < 0) return false;
    if (!op_has(node, OP_ELEMENTWISE)) return node->op == &op_matmul;
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && follows_product(node->inputs[slot], visits_left)) return true;
    return false;
}

/* Does to a value what a Reshape does to one of the same shape. Its shape operand may vary, and so not be known. */
static Value *reshape_as(Emitter *emitter, Value *value, const Node *reshape) {
    Node *node = BEGIN(emitter, reshape, value, reshape->inputs[1]);
    attributes_copy(node, reshape);
    node->outputs[0]->type = value->type;
    node->outputs[0]->shape = reshape->outputs[0]->shape;
    return node->outputs[0];
}

/* The rows of a matrix are left open, so that it holds for any number. */
static Value *unreshape(Emitter *emitter, Value *value, const Shape *flat) {
    const Node *maker = value->producer;
    if (maker && maker->op == &op_reshape && shape_equal(&maker->inputs[0]->shape, flat)) return maker->inputs[0];
    if (flat->rank != 2) return emit_reshape(emitter, value, *flat);
    return EMIT(emitter, reshape, value, emit_ints(emitter, INTS(-1, flat->dims[1])));
}

/* The first Reshape of a product among the operands, if none of them but scalars is broadcast; else NULL. */
static const Node *find_reshape(const Node *node) {
    /* A spelled-out GELU, the longest activation, takes about half as many. */
    enum { MOST_VISITS = 24 };
    const Node *reshape = NULL;
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *operand = node->inputs[slot];
        if (!operand || !operand->shape.rank) continue;
        if (!shape_equal(&operand->shape, &node->outputs[0]->shape)) return NULL;

        const Node *maker = operand->producer;
        if (!reshape && maker && maker->op == &op_reshape && follows_product(maker->inputs[0], &(int){MOST_VISITS}))
            reshape = maker;
    }
    return reshape;
}

void fuse_sink_reshape(const Fuser *fuser, Emitter *emitter, Node *node) {
    enum { MOST_OPERANDS = 3 }; /* those of a Clip or a Where */
    (void)fuser;
    if (!op_has(node, OP_ELEMENTWISE) || node->input_count > MOST_OPERANDS) return;
    const Shape *shape = &node->outputs[0]->shape;
    const Node *reshape = find_reshape(node);

    /* Only a change of the leading axes is undone: it is a view of anything that has whole rows. */
    const Shape *flat = reshape ? &reshape->inputs[0]->shape : NULL;
    if (!flat || !flat->rank || flat->dims[flat->rank - 1] != shape->dims[shape->rank - 1]) return;

    Value *operands[MOST_OPERANDS] = {0};
    for (int slot = 0; slot < node->input_count; slot++) {
        Value *operand = node->inputs[slot];
        operands[slot] = operand && operand->shape.rank ? unreshape(emitter, operand, flat) : operand;
    }
    Node *sunk = emit_begin(emitter, node->op, node->input_count, operands);
    attributes_copy(sunk, node);
    emit_replace(emitter, node->outputs[0], reshape_as(emitter, emit_end(emitter, sunk), reshape));
}
