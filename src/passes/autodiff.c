/* Reverse-mode differentiation, from each op's `grad` hook.
 *
 * A node's gradient is computed in the node's own precision, so the backward pass follows the forward one. Gradients
 * that meet at one value are summed in fp32. */
#include "passes/execution.h"

static bool *find_dependents(const Graph *graph, const Node *last, const Values *targets, Arena *arena) {
    bool *depends = NEW_ARRAY(arena, bool, graph->model->value_count);
    for (int i = 0; i < targets->count; i++) depends[targets->items[i]->id] = true;
    if (!last) return depends;

    for (const Node *node = graph->first; node != last->next; node = node->next) {
        Values operands = node_operands(node, arena);
        bool any = false;
        for (int i = 0; i < operands.count; i++) any |= depends[operands.items[i]->id];
        if (any)
            for (int slot = 0; slot < node->output_count; slot++)
                if (node->outputs[slot])
                    depends[node->outputs[slot]->id] |=
                        dtype_is_float(node->outputs[slot]->type) || node->outputs[slot]->type == TYPE_SEQUENCE;
    }
    return depends;
}

static bool has_known_shapes(const Node *node) {
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot] && !shape_is_known(&node->outputs[slot]->shape)) return false;
    return true;
}

static void add_gradient(Emitter *emitter, const Gradients *gradients, const Value *value, Value *part) {
    Value **sum = &gradients->of[value->id];
    DType wide = value->type == TYPE_F64 ? TYPE_F64 : TYPE_F32;
    *sum = *sum ? EMIT(emitter, add, emit_cast(emitter, *sum, wide), emit_cast(emitter, part, wide)) : part;
}

static bool differentiate_node(Node *node, const bool *depends, Gradients *gradients, Arena *scratch, Error *error) {
    Emitter emitter = {.graph = node->graph, .origin = node, .error = error};
    Value **dy = NEW_ARRAY(scratch, Value *, node->output_count), **dx = NEW_ARRAY(scratch, Value *, node->input_count);
    Values operands = node_operands(node, scratch);
    bool wanted = false, given = false;
    for (int i = 0; i < operands.count; i++) wanted |= depends[operands.items[i]->id];
    if (!wanted) return true;

    for (int slot = 0; slot < node->output_count; slot++) {
        const Value *value = node->outputs[slot];
        if (!value || !gradients->of[value->id]) continue;
        dy[slot] = emit_cast(&emitter, gradients->of[value->id], value->type);
        given = true;
    }
    if (!given) return true;
    if (!node->op->grad || !has_known_shapes(node))
        return gradients->tolerant ||
               FAIL_UNSUPPORTED(error, "%s",
                                node->op->grad ? "its shapes depend on the data, so it has no gradient"
                                               : "this op has no gradient, and one is needed here");
    node->op->grad(&emitter, node, dy, dx);
    for (int slot = 0; slot < node->input_count; slot++)
        if (dx[slot] && depends[node->inputs[slot]->id])
            add_gradient(&emitter, gradients, node->inputs[slot], dx[slot]);
    return !emitter.failed;
}

bool autodiff_append(Graph *graph, Node *last, const Values *targets, Gradients *gradients, Error *error) {
    Arena scratch = {0};
    const bool *depends = find_dependents(graph, last, targets, &scratch);
    bool ok = true;
    for (Node *node = last; ok && node; node = node->previous)
        ok = differentiate_node(node, depends, gradients, &scratch, error) || node_blame(node, error);
    arena_free(&scratch);
    return ok;
}
