/* Needs: an inferred model. Guarantees: the same results at a newer opset. */
#include "ops/upgrade.h"

#include "ops/emit.h"
#include "passes/passes.h"

int upgrade_limit(const Model *model, int wanted, const Node **obstacle) {
    Arena scratch = {0};
    Nodes nodes = model_nodes(model, &scratch);
    *obstacle = NULL;
    for (int i = 0; i < nodes.count; i++) {
        int limit = node_upgrade_limit(nodes.items[i], graph_opset(nodes.items[i]->graph), wanted);
        if (limit < wanted) *obstacle = nodes.items[i];
        wanted = MIN(wanted, limit);
    }
    arena_free(&scratch);
    return wanted;
}

static void raise_import(const Opsets *opsets, int version) {
    for (int i = 0; i < opsets->count; i++)
        if (!*opsets->items[i].domain) opsets->items[i].version = MAX(opsets->items[i].version, version);
}

bool upgrade_model(Model *model, int opset, Error *error) {
    const Node *obstacle;
    int limit = upgrade_limit(model, opset, &obstacle);
    if (obstacle) return FAIL_UNSUPPORTED(error, "it has no form past opset %d", limit) || node_blame(obstacle, error);
    Arena scratch = {0};
    Nodes nodes = model_nodes(model, &scratch);
    for (int i = 0; i < nodes.count; i++) {
        /* A new node that does not fit a guessed shape is no failure; inference judges below. */
        Emitter emitter = emitter_at(nodes.items[i], error);
        emitter.for_file = true;
        node_upgrade(&emitter, nodes.items[i], graph_opset(emitter.graph), opset);
    }
    arena_free(&scratch);
    raise_import(&model->opsets, opset);
    for (int i = 0; i < model->functions.count; i++) raise_import(&model->functions.items[i]->opsets, opset);
    model_require_ir_for(model, opset);
    return infer_model(model, error);
}
