/* If. It is never run: a plan is made for the branch that is taken. */
#include "ir/clone.h"
#include "ops/common.h"

static bool if_infer(Node *node, Error *error) {
    static const char *const branches[] = {"then_branch", "else_branch"};
    for (int i = 0; i < COUNT_OF(branches); i++) {
        const Graph *branch = attribute_graph(node, branches[i]);
        if (!branch || branch->inputs.count || branch->sink->input_count != node->output_count)
            return FAIL(error, "%s must be a graph with no inputs and %d outputs", branches[i], node->output_count);
    }
    return node_require_scalars(node, SLOT(0), error);
}

static bool if_expand(Emitter *emitter, Node *node) {
    const Graph *branch =
        attribute_graph(node, tensor_get_int(node->inputs[0]->known, 0) ? "then_branch" : "else_branch");
    Arena scratch = {0};
    Cloner cloner = {.scratch = &scratch};
    Values operands = node_operands(node, &scratch);
    for (int i = 0; i < operands.count; i++) cloner_bind(&cloner, operands.items[i], operands.items[i]);
    clone_contents(&cloner, branch, emitter->graph, node);
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot])
            value_replace_uses(node->outputs[slot], cloner_find(&cloner, branch->sink->inputs[slot]));
    arena_free(&scratch);
    return true;
}

const OpDef op_if = {
    .name = "If",
    .aliases = "conditional_block cond",
    .traits = OP_EXPANDS_ALIKE,
    .shape_operands = SLOT(0),
    .infer = if_infer,
    .expand = if_expand,
    .control = {.passes_results_on = true},
};
