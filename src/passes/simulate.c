/* Needs: an inferred model. Guarantees: the same roundings, with only Cast nodes touching the low format. */
#include "ops/emit.h"
#include "ops/schema.h"
#include "passes/passes.h"

/* Right after the value is made, so that one cast serves all its readers. */
static Value *widen(Value *value, Error *error) {
    Graph *graph = value->graph;
    Emitter emitter = {
        .graph = graph,
        .before = value->producer ? value->producer->next : graph->first,
        .origin = value->producer,
        .for_file = true,
        .error = error,
    };
    return emit_cast(&emitter, value, TYPE_F32);
}

static void round_result(Node *node, int slot, Error *error) {
    Model *model = node->graph->model;
    Value *rounded = node->outputs[slot];
    Value *wide = graph_add_value(node->graph,
                                  model_fresh_name(model, arena_printf(&model->arena, "%s.unrounded", rounded->name)));
    wide->type = TYPE_F32;
    node_set_output(node, slot, wide);
    Emitter emitter = {.graph = node->graph, .before = node->next, .origin = node, .for_file = true, .error = error};
    node_set_output(emit_cast(&emitter, wide, rounded->type)->producer, 0, rounded);
    if (node->op && node->op->retype) node->op->retype(node, TYPE_F32);
}

void model_simulate(Model *model, DType low) {
    Arena scratch = {0};
    Error unused;
    Nodes nodes = model_nodes(model, &scratch);
    Value **widened = NEW_ARRAY(&scratch, Value *, model->value_count);
    for (int i = 0; i < nodes.count; i++) {
        Node *node = nodes.items[i];
        if (!schema_of(node) || node_next_body(node, NULL) || node->op == &op_cast || node->op == &op_constant)
            continue;
        for (int slot = 0; slot < node->input_count; slot++) {
            Value *value = node->inputs[slot];
            if (!value || value->type != low) continue;
            if (!widened[value->id]) widened[value->id] = widen(value, &unused);
            node_set_input(node, slot, widened[value->id]);
        }
        for (int slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot] && node->outputs[slot]->type == low) round_result(node, slot, &unused);
    }
    arena_free(&scratch);
}
