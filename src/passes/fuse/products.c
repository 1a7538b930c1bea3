/* Fusions around matrix products with fixed weights. */
#include "passes/fuse/internal.h"

enum { MOST_PROJECTIONS = 4 };

/* x W + bias, whose result is only viewed, as queries, keys and values are. */
typedef struct {
    Value *weights, *bias, *result;
} Projection;

static bool is_projection(const Fuser *fuser, const Node *node, const Value *x, Projection *projection) {
    if (node->op != &op_matmul || node->inputs[0] != x || node->inputs[1]->shape.rank != 2 ||
        !is_fixed(fuser, node->inputs[1]))
        return false;
    Value *result = after_cast(node->outputs[0]);
    const Node *add = read_by(result, &op_add);
    *projection = (Projection){node->inputs[1], add ? other_operand(add, result) : NULL,
                               add ? after_cast(add->outputs[0]) : result};
    if (add &&
        !(is_fixed(fuser, projection->bias) && runs_along(projection->bias, &result->shape, result->shape.rank - 1)))
        return false;
    EACH_USE (use, projection->result)
        if (!use->node->op || !use->node->op->view) return false;
    return projection->result->uses;
}

/* Each projection searches the readers for its siblings, which must not take quadratic time. */
static bool has_many_readers(const Value *value) {
    enum { MOST_READERS = 256 };
    int readers = 0;
    EACH_USE (use, value)
        if (++readers > MOST_READERS) return true;
    return false;
}

/* Projections of one input become one product, which reads that input once and has more columns to share out. */
void fuse_projections(const Fuser *fuser, Emitter *emitter, Node *node) {
    Projection projections[MOST_PROJECTIONS];
    Value *x = node_input(node, 0), *weights[MOST_PROJECTIONS], *biases[MOST_PROJECTIONS];
    int count = 1;
    if (!is_projection(fuser, node, x, &projections[0]) || has_many_readers(x)) return;
    EACH_USE (use, x)
        if (count < MOST_PROJECTIONS && use->node != node && is_projection(fuser, use->node, x, &projections[count]))
            /* A product that was merged just now lies before this node, and cannot be merged again. */
            count += projections[count].result->type == projections[0].result->type &&
                     projections[count].result->id < fuser->identified;
    if (count == 1) return;
    bool biased = false;
    for (int i = 0; i < count; i++) {
        Shape row = SHAPE(projections[i].weights->shape.dims[1]);
        weights[i] = projections[i].weights;
        biases[i] = projections[i].bias ? emit_reshape(emitter, emit_widen(emitter, projections[i].bias), row)
                                        : emit_zeros(emitter, &(Value){.type = TYPE_F32}, row);
        biased |= projections[i].bias != NULL;
    }
    Value *all = emit_product(emitter, x, emit_concat(emitter, weights, count, 1));
    all = emit_cast(emitter, biased ? EMIT(emitter, add, all, emit_concat(emitter, biases, count, 0)) : all,
                    projections[0].result->type);
    for (int64_t i = 0, start = 0; i < count; start += weights[i++]->shape.dims[1])
        emit_replace(emitter, projections[i].result,
                     emit_slice(emitter, all, all->shape.rank - 1, start, start + weights[i]->shape.dims[1], 1));
}

/* Whether the value is a matrix product, or a few elementwise steps from one. All paths share the budget of visits. */
static bool follows_product(const Value *value, int *visits_left) {
    const Node *node = value->producer;
    if (!node || --*visits_left < 0) return false;
    for (int slot = 0; op_has(node, OP_ELEMENTWISE) && slot < node->input_count; slot++)
        if (node->inputs[slot] && follows_product(node->inputs[slot], visits_left)) return true;
    return node->op == &op_matmul;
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

/* Exporters reshape the result of a Gemm before its activation. Doing the activation first lets the two fuse. */
void sink_reshape(const Fuser *fuser, Emitter *emitter, Node *node) {
    enum { MOST_VISITS = 24, MOST_OPERANDS = 3 };
    (void)fuser;
    const Shape *shape = &node->outputs[0]->shape;
    const Node *reshape = NULL;
    if (!op_has(node, OP_ELEMENTWISE) || node->input_count > MOST_OPERANDS) return;
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *operand = node->inputs[slot];
        if (!operand || !operand->shape.rank) continue;
        if (!shape_equal(&operand->shape, shape)) return;
        const Node *maker = operand->producer;
        if (!reshape && maker && maker->op == &op_reshape && follows_product(maker->inputs[0], &(int){MOST_VISITS}))
            reshape = maker;
    }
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
