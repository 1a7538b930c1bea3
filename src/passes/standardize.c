/* Needs: an inferred model. Guarantees: the same results, with standard ops in the place of each foreign op that asks
 * for it, as far as the opset can be raised to hold them. */
#include "ops/define.h"
#include "passes/passes.h"

/* Their definitions are written in the forms of this opset. */
enum { OPSET_OF_DEFINITIONS = 18 };

static const char *why_replaced(const Node *node) {
    if (!node->op || !node->op->why_replaced || attributes_have_references(node)) return NULL;
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && !node->inputs[slot]->type) return NULL;
    return node_output(node, 0) && node->outputs[0]->type == TYPE_F32 ? node->op->why_replaced(node) : NULL;
}

/* The node's own result keeps its name and its declaration, and gets another producer. */
static void hand_over_result(Emitter *emitter, Node *node, int slot, Value *computed, int first_new_id) {
    Value *result = node->outputs[slot];
    if (computed->id < first_new_id || !computed->producer) computed = EMIT(emitter, identity, computed);
    node_set_output(node, slot, NULL);
    value_replace_uses(computed, result);
    node_set_output(computed->producer, value_slot(computed), result);
}

/* A definition may have cut a weight into parts. */
static void drop_if_unread(const Value *value) {
    if (value->uses || !value_is_constant(value) || value->producer) return;
    Values *initializers = &value->graph->initializers;
    int kept = 0;
    for (int i = 0; i < initializers->count; i++)
        if (initializers->items[i] != value) initializers->items[kept++] = initializers->items[i];
    initializers->count = kept;
}

/* A variant that has no definition stays as it is. */
static void replace(Node *node, const char *reason) {
    Model *model = node->graph->model;
    Replacement *replacement = NEW(&model->arena, Replacement);
    replacement->type = node->type;
    replacement->label = node_label(node);
    replacement->reason =
        arena_printf(&model->arena, "stands for %s \"%s\", since %s", node->type, replacement->label, reason);

    Error ignored;
    Emitter emitter = emitter_at(node, &ignored);
    emitter.for_file = true;
    emitter.ignores_misfits = true;
    emitter.replacement = replacement;
    const Node *before = node->previous;
    int first_new_id = model->value_count, initializers = node->graph->initializers.count;
    Value **results = emit_definition(&emitter, node);
    if (emitter.failed) {
        while (node->previous != before) node_remove(node->previous);
        node->graph->initializers.count = initializers;
        return;
    }

    /* The first result names a node that has no name, so it goes last. */
    for (int slot = node->output_count - 1; slot >= 0; slot--)
        if (node->outputs[slot]) hand_over_result(&emitter, node, slot, results[slot], first_new_id);
    Values operands = node_operands(node, &model->arena);
    node_remove(node);
    for (int i = 0; i < operands.count; i++) drop_if_unread(operands.items[i]);
}

bool model_standardize(Model *model, Error *error) {
    Arena scratch = {0};
    Nodes nodes = model_nodes(model, &scratch), foreign = {0};
    for (int i = 0; i < nodes.count; i++)
        if (why_replaced(nodes.items[i])) PUSH(&scratch, foreign, nodes.items[i]);

    const Node *obstacle;
    bool ok = true;
    if (foreign.count && model_upgrade_limit(model, OPSET_OF_DEFINITIONS, &obstacle) >= OPSET_OF_DEFINITIONS) {
        ok = graph_opset(model->graph) >= OPSET_OF_DEFINITIONS || model_upgrade(model, OPSET_OF_DEFINITIONS, error);
        for (int i = 0; ok && i < foreign.count; i++) {
            const char *reason = why_replaced(foreign.items[i]);
            if (reason) replace(foreign.items[i], reason);
        }
        ok = ok && model_infer(model, error);
    }
    arena_free(&scratch);
    return ok;
}
