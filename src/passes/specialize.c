/* Needs: ops in their newest form, and no calls. Guarantees: every node of known shapes is one that the runtime runs.
 */
#include "ops/define.h"
#include "ops/schema.h"
#include "passes/execution.h"

/* Makes initializers of the results, if they are all constant or known. */
static bool fold_to_initializers(Node *node) {
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot] && !node->outputs[slot]->known && !node->outputs[slot]->constant) return false;
    for (int slot = 0; slot < node->output_count; slot++) {
        Value *value = node->outputs[slot];
        if (!value) continue;
        if (!value->constant) value_set_constant(value, constant_of(node_arena(node), value->known));
        PUSH(node_arena(node), node->graph->initializers, value);
    }
    node_remove(node);
    return true;
}

/* Optional results that nobody reads would keep a node off its kernel. */
static void drop_unread_results(Node *node) {
    /* The gradient of a ranking reads its indices. */
    if ((node->op->lower && !op_has(node, OP_RANKS)) || node->op->define)
        for (int slot = 1; slot < node->output_count; slot++)
            if (node->outputs[slot] && !node->outputs[slot]->uses) node_set_output(node, slot, NULL);
}

static bool check_operand_types(const Node *node, Error *error) {
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *value = node->inputs[slot];
        if (value && value->type == TYPE_SEQUENCE && !op_is_dynamic(node->op) && !op_has(node, OP_IDENTITY))
            return FAIL(error, "\"%s\" is a sequence, and must be a tensor", value->name);
    }
    return true;
}

/* A definition holds for any sizes, so a trace needs to see only its parts. */
static bool replace_by_definition(Node *node, Error *error) {
    Emitter emitter = emitter_at(node, error);
    if (!node_infer_types(node, NEWEST_OPSET, error)) return false;
    Value **results = emit_definition(&emitter, node);
    for (int slot = 0; slot < node->output_count; slot++) emit_replace(&emitter, node->outputs[slot], results[slot]);
    if (!emitter.failed) node_remove(node);
    return !emitter.failed;
}

static bool specialize_node(Node *node, Trace *trace, Error *error) {
    drop_unread_results(node);
    if (!check_operand_types(node, error)) return false;
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot]) value_learn(node->inputs[slot]);
    if (node->op->define && node_can_infer(node)) return replace_by_definition(node, error);

    if (!node_infer(node, error)) return false;
    if (trace) trace_node(trace, node);
    if (fold_to_initializers(node)) return true;

    Emitter emitter = emitter_at(node, error);
    bool ready = node->op == &op_identity || node_can_infer(node);
    if (!ready || !node->op->expand || !node->op->expand(&emitter, node)) return true;
    if (emitter.failed) return false;
    if (trace) trace_expansion(trace, node);
    node_remove(node);
    return true;
}

bool graph_specialize(Graph *graph, Trace *trace, Error *error) {
    graph_prune(graph);
    for (Node *node = graph->first; node;) {
        Node *previous = node->previous;
        if (!specialize_node(node, trace, error)) return node_blame(node, error);

        /* What took the place of a removed node may expand in its turn. */
        const Node *done = node->graph ? node : previous;
        node = done ? done->next : graph->first;
    }
    graph_prune(graph);
    return true;
}
