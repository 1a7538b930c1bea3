/* Needs: an inferred model. Guarantees: each output is declared with as much as ONNX requires and is known. */
#include "ops/op.h"
#include "ops/schema.h"
#include "passes/passes.h"

/* ONNX's checker wants a rank for every output, and a loop's has no sizes that could be inferred. */
static int rank_without_sizes(const Value *value) {
    const Node *node = value->producer;
    if (!node || !node->op || !node->op->control.result_rank) return UNKNOWN;
    return node->op->control.result_rank(node, value_slot(value));
}

void model_declare_outputs(Model *model) {
    const Node *sink = model->graph->sink;
    for (int slot = 0; slot < sink->input_count; slot++) {
        Value *value = sink->inputs[slot];
        if (!value->declared)
            value->declared = arena_copy(&model->arena, &(Declaration){.shape = UNKNOWN_SHAPE}, sizeof(Declaration));
        Declaration *declared = value->declared;
        if (declared->whole_type.size || value->type >= TYPE_SEQUENCE) continue;
        if (!declared->type) declared->type = value->type;
        if (declared->shape.rank != UNKNOWN || value->is_input) continue;
        declared->shape = value->shape;
        bool sized = value->shape.rank != UNKNOWN && !value->guessed;
        if (value->shape.rank == UNKNOWN) declared->shape.rank = rank_without_sizes(value);
        if (!sized)
            for (int axis = 0; axis < declared->shape.rank; axis++) declared->shape.dims[axis] = UNKNOWN;
    }
}
