/* What comes between the last change to a model and its file. */
#include "ops/schema.h"
#include "passes/passes.h"

void declare_outputs(Model *model) {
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
        for (int axis = 0; value->guessed && axis < value->shape.rank; axis++) declared->shape.dims[axis] = UNKNOWN;
    }
}

static bool allows_bf16(const Schema *schema, const char *pattern, Value *const *values, int count) {
    for (int slot = 0; slot < count; slot++) {
        int variable = schema_variable(pattern, slot);
        if (values[slot] && values[slot]->type == TYPE_BF16 && variable != NO_VARIABLE &&
            !(schema->allowed[variable] >> TYPE_BF16 & 1))
            return false;
    }
    return true;
}

bool verify_bf16(const Model *model, Error *error) {
    Arena scratch = {0};
    Nodes nodes = model_nodes(model, &scratch);
    bool ok = true;
    for (int i = 0; ok && i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        const Schema *schema = schema_of(node);
        if (schema && !(allows_bf16(schema, schema->inputs, node->inputs, node->input_count) &&
                        allows_bf16(schema, schema->outputs, node->outputs, node->output_count)))
            ok = FAIL(error, "ONNX does not allow it bf16 operands at opset %d", graph_opset(node->graph)) ||
                 node_blame(node, error);
    }
    arena_free(&scratch);
    return ok;
}
