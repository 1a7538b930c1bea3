/* The structural verifier. */
#include "ir/link.h"

static bool verify_inputs(const Linker *linker, const Node *node, Error *error) {
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *value = node->inputs[slot];
        if (!value) continue;
        if (linker_visible(linker, value->name) != value)
            return FAIL(error, "reads \"%s\" where it is not defined", value->name);
        const Use *use = &node->uses[slot];
        if (use->node != node || use->slot != slot || (use->previous ? use->previous->next : value->uses) != use)
            return FAIL(error, "is missing among the uses of \"%s\"", value->name);
    }
    return true;
}

static bool define_inputs_and_weights(Linker *linker, Error *error) {
    const Graph *graph = linker->graph;
    for (int i = 0; i < graph->inputs.count; i++)
        if (!linker_define(linker, graph->inputs.items[i], error)) return false;
    for (int i = 0; i < graph->initializers.count; i++) {
        Value *value = graph->initializers.items[i];
        if (!value->is_input && !linker_define(linker, value, error)) return false;
    }
    return true;
}

static bool define_results(Linker *linker, const Node *node, Error *error) {
    for (int slot = 0; slot < node->output_count; slot++) {
        Value *value = node->outputs[slot];
        if (!value) continue;
        if (value->producer != node) return FAIL(error, "has lost a result");
        if (!linker_define(linker, value, error)) return false;
    }
    return true;
}

static bool verify_graph(Graph *graph, const Linker *outer, Arena *scratch, Error *error) {
    Linker linker = {.graph = graph, .outer = outer, .scratch = scratch};
    if (!define_inputs_and_weights(&linker, error)) return false;

    EACH_NODE (node, graph) {
        if (!verify_inputs(&linker, node, error)) return node_blame(node, error);
        EACH_BODY (body, node)
            if (!verify_graph(body, &linker, scratch, error)) return false;
        if (!define_results(&linker, node, error)) return node_blame(node, error);
    }
    return verify_inputs(&linker, graph->sink, error) || node_blame(graph->sink, error);
}

bool model_verify(const Model *model, Error *error) {
    Arena scratch = {0};
    bool ok = verify_graph(model->graph, NULL, &scratch, error);
    for (int i = 0; ok && i < model->functions.count; i++)
        ok = verify_graph(model->functions.items[i]->body, NULL, &scratch, error);
    arena_free(&scratch);
    return ok;
}
