/* Needs: an inferred model. Guarantees: the same results at a newer opset. */
#include "ops/upgrade.h"

#include "ops/emit.h"
#include "passes/passes.h"

int model_upgrade_limit(const Model *model, int wanted, const Node **obstacle) {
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

static void correct_declaration(Model *model, Value *value) {
    if (!value->declared || value->declared->shape.rank != value->shape.rank) return;
    for (int axis = 0; axis < value->shape.rank; axis++) {
        int64_t stated = value->declared->shape.dims[axis];
        if (stated == UNKNOWN || stated == value->shape.dims[axis]) continue;
        value->declared = arena_copy(&model->arena, value->declared, sizeof(Declaration));
        value->declared->shape.dims[axis] = value->guessed ? UNKNOWN : value->shape.dims[axis];
        value->declared->whole_type = (Bytes){0};
    }
}

/* Before this opset, ONNX's inference counted a pool's window that starts in the padding, though no runtime computes
 * one. Files hold the sizes that follow from that, and the checker refuses them from this opset on. */
enum { POOLS_SIZED_AS_RUN = 22 };

static void correct_sizes_after_pools(Model *model) {
    Arena scratch = {0};
    Nodes nodes = model_nodes(model, &scratch);
    bool *suspect = NEW_ARRAY(&scratch, bool, model->value_count);
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        Values operands = node_operands(node, &scratch);
        bool reached = attribute_int(node, "ceil_mode", 0);
        for (int j = 0; j < operands.count; j++) reached |= suspect[operands.items[j]->id];
        if (reached)
            for (int slot = 0; slot < node->output_count; slot++) {
                if (!node->outputs[slot]) continue;
                suspect[node->outputs[slot]->id] = true;
                correct_declaration(model, node->outputs[slot]);
            }
    }
    arena_free(&scratch);
}

bool model_upgrade(Model *model, int opset, Error *error) {
    const Node *obstacle;
    int limit = model_upgrade_limit(model, opset, &obstacle);
    if (obstacle) return FAIL_UNSUPPORTED(error, "it has no form past opset %d", limit) || node_blame(obstacle, error);

    Arena scratch = {0};
    Nodes nodes = model_nodes(model, &scratch);
    for (int i = 0; i < nodes.count; i++) {
        /* A new node that does not fit a guessed shape is no failure; inference judges below. */
        Emitter emitter = emitter_at(nodes.items[i], error);
        emitter.for_file = true;
        emitter.ignores_misfits = true;
        node_upgrade(&emitter, nodes.items[i], graph_opset(emitter.graph), opset);
    }

    arena_free(&scratch);
    bool resizes_pools = graph_opset(model->graph) < POOLS_SIZED_AS_RUN && opset >= POOLS_SIZED_AS_RUN;
    raise_import(&model->opsets, opset);
    for (int i = 0; i < model->functions.count; i++) raise_import(&model->functions.items[i]->opsets, opset);
    model_require_ir_for(model, opset);
    if (!model_infer(model, error)) return false;
    if (resizes_pools) correct_sizes_after_pools(model);
    return true;
}
