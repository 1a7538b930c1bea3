/* A mask that the graph computes for attention is seldom worth its square. Causality, a window or a distance has one
 * number for each diagonal, and padding one for each key. So it is computed on those, and read through a view. */
#include "passes/fuse/internal.h"

enum { MOST_OPERANDS = 3 }; /* those of a Where */

static const Node *made_by(const Value *value, const OpDef *op) {
    return value->producer && value->producer->op == op ? value->producer : NULL;
}

static Value *emit_like(Emitter *emitter, const Node *node, Value *const *operands) {
    Node *copy = emit_begin(emitter, node->op, node->input_count, operands);
    attributes_copy(copy, node);
    copy->annotations.implied = node->annotations.implied;
    return emit_end(emitter, copy);
}

/* Whether each of its integers is one more than the last. */
static bool counts_up(const Value *value, int steps) {
    const Node *node = value->producer;
    double delta;
    if (!node || !steps || value->type != TYPE_I64) return false;
    if (node->op == &op_range) return value_scalar(node->inputs[2], &delta) && delta == 1;
    const bool shifts = (node->op == &op_add || node->op == &op_sub) && shape_count(input_shape(node, 1)) == 1;
    return (shifts || node->op == &op_unsqueeze || node->op == &op_reshape) && counts_up(node->inputs[0], steps - 1);
}

/* `back` is 1 for a row of indices, and 2 for a column. */
static bool counts_along(const Value *value, int back) {
    enum { LONGEST_WAY = 8 };
    return size_from_end(value, back) > 1 && size_from_end(value, back) == shape_count(&value->shape) &&
           counts_up(value, LONGEST_WAY);
}

/* The row of indices is continued to the left, and meets only the first of the column. */
static Value *start_diagonals(Emitter *emitter, const Node *node) {
    if (node->input_count != 2 || (node->op != &op_sub && !op_has(node, OP_COMPARES))) return NULL;
    const int across = counts_along(node->inputs[0], 1) ? 0 : 1;
    if (!counts_along(node->inputs[across], 1) || !counts_along(node->inputs[1 - across], 2)) return NULL;

    Value *row = emit_reshape_symbolic(emitter, node->inputs[across], INTS(-1));
    Value *column = emit_reshape_symbolic(emitter, node->inputs[1 - across], INTS(-1));
    Value *top = emit_slice_symbolic(emitter, column, 0, 0, 1);
    Value *depths = EMIT(emitter, sub, emit_slice(emitter, column, 0, -1, 0, -1), top);
    Value *parts[] = {EMIT(emitter, sub, emit_slice_symbolic(emitter, row, 0, 0, 1), depths), row}, *operands[2];
    operands[across] = emit_to_rank(emitter, emit_concat(emitter, parts, 2, 0), node->outputs[0]->shape.rank);
    operands[1 - across] = top;
    return EMIT(emitter, toeplitz, emit_like(emitter, node, operands), column);
}

/* Where each operand is a Toeplitz of the result's sizes, or has one number for a matrix. */
static Value *keep_diagonals(Emitter *emitter, const Node *node) {
    const Value *result = node->outputs[0];
    Value *operands[MOST_OPERANDS] = {0}, *column = NULL;
    for (int slot = 0; slot < node->input_count; slot++) {
        Value *operand = operands[slot] = node->inputs[slot];
        const Node *toeplitz = operand ? made_by(operand, &op_toeplitz) : NULL;
        if (!operand || (slot && node->op == &op_unsqueeze)) continue;
        for (int back = 1; back <= 2; back++)
            if (size_from_end(operand, back) != (toeplitz ? size_from_end(result, back) : 1)) return NULL;
        if (!toeplitz) continue;
        operands[slot] = toeplitz->inputs[0];
        column = toeplitz->inputs[1];
    }
    return column ? EMIT(emitter, toeplitz, emit_like(emitter, node, operands), column) : NULL;
}

static Value *on_diagonals(Emitter *emitter, const Node *node) {
    Value *started = start_diagonals(emitter, node);
    return started ? started : keep_diagonals(emitter, node);
}

/* What an Expand or a ConstantOfShape repeats, and to which sizes; NULL for any other value. */
static Value *repeated_in(Emitter *emitter, const Value *value, Value **sizes) {
    const Node *expand = made_by(value, &op_expand), *fill = made_by(value, &op_constant_of_shape);
    if (!expand && !fill) return NULL;
    *sizes = expand ? expand->inputs[1] : fill->inputs[0];
    if (expand) return expand->inputs[0];

    const Attribute *number = attribute_get(fill, "value", ATTRIBUTE_TENSOR);
    if (!number) return emit_number(emitter, value, 0);
    Value *constant = graph_add_initializer(emitter->graph, value->name, number->tensor);
    value_learn(constant);
    return emit_cast(emitter, emit_to_rank(emitter, constant, 0), value->type);
}

/* Computes first, and repeats afterwards. The sizes may vary, and so not be known. */
static Value *before_repeating(Emitter *emitter, const Node *node) {
    Value *operands[MOST_OPERANDS] = {0}, *sizes = NULL;
    for (int slot = 0; slot < node->input_count; slot++) {
        Value *own_sizes = NULL;
        Value *repeated = node->inputs[slot] ? repeated_in(emitter, node->inputs[slot], &own_sizes) : NULL;
        const bool takes = repeated && (!sizes || sizes == own_sizes);
        operands[slot] = takes ? repeated : node->inputs[slot];
        if (takes) sizes = own_sizes;
    }
    if (!sizes) return NULL;

    Value *once = emit_like(emitter, node, operands), *diagonals = on_diagonals(emitter, once->producer);
    if (diagonals) once = diagonals;
    if (shape_equal(&once->shape, &node->outputs[0]->shape)) return once;
    Value *whole = BEGIN(emitter, expand, once, sizes)->outputs[0];
    whole->type = once->type;
    whole->shape = node->outputs[0]->shape;
    return whole;
}

static bool only_hands_on(const Node *node) {
    return node->op == &op_expand || node->op == &op_slice;
}

/* By node id: those from which attention's masks come, element by element. */
static const bool *find_masking(const Graph *graph, Arena *arena) {
    bool *masking = NEW_ARRAY(arena, bool, graph->model->node_count);
    EACH_NODE_REVERSED (node, graph) {
        const bool attends = node->op == &op_fused_attention;
        const bool computes = op_has(node, OP_ELEMENTWISE) && node->input_count <= MOST_OPERANDS;
        masking[node->id] &= (computes && !op_has(node, OP_RANDOM)) || node->op == &op_unsqueeze || only_hands_on(node);
        for (int slot = 0; slot < node->input_count; slot++) {
            const Node *maker = node->inputs[slot] ? node->inputs[slot]->producer : NULL;
            if (maker && (masking[node->id] || (attends && slot >= ATTENTION_BIAS && slot <= ATTENTION_VISIBLE)))
                masking[maker->id] = true;
        }
    }
    return masking;
}

bool fuse_masks(Fuser *fuser, Error *error) {
    const bool *masking = find_masking(fuser->graph, &fuser->scratch);
    EACH_NODE (node, fuser->graph) {
        if (!masking[node->id] || only_hands_on(node) || !shape_count(&node->outputs[0]->shape)) continue;
        Emitter emitter = emitter_at(node, error);
        Value *compact = op_has(node, OP_ELEMENTWISE) ? before_repeating(&emitter, node) : NULL;
        if (!compact) compact = on_diagonals(&emitter, node);
        if (emitter.failed) return node_blame(node, error);
        if (compact) emit_replace(&emitter, node->outputs[0], compact);
    }
    return true;
}
