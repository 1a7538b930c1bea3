/* Needs: an inferred model without calls. Guarantees: a body that reads a 16-bit weight behind a cast captures the
 * weight itself, since only a constant is packed ahead. */
#include "ops/emit.h"
#include "passes/execution.h"

static bool widens_weight(const Node *node) {
    return node->op == &op_cast && value_is_constant(node->inputs[0]) && dtype_is_narrow(node->inputs[0]->type);
}

void model_capture_weights(Model *model) {
    Arena scratch = {0};
    Nodes nodes = model_nodes(model, &scratch);
    for (int i = 0; i < nodes.count; i++) {
        const Node *cast = nodes.items[i];
        if (!widens_weight(cast)) continue;
        EACH_USE (use, cast->outputs[0]) {
            if (use->node->graph == cast->graph || node_is_sink(use->node)) continue;
            Emitter emitter = emitter_at(use->node, &(Error){0});
            node_set_input(use->node, use->slot, emit_cast(&emitter, cast->inputs[0], cast->outputs[0]->type));
        }
    }
    arena_free(&scratch);
}
