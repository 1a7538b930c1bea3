/* What comes between the last change to a model and its file. */
#include "ops/op.h"
#include "ops/schema.h"
#include "passes/passes.h"

/* ONNX's checker wants a rank for every output, and a loop's has no sizes that could be inferred. */
static int rank_from_loop(const Value *value) {
    const Node *loop = value->producer;
    const Graph *body = loop && loop->op == &op_loop ? attribute_graph(loop, "body") : NULL;
    if (!body || body->sink->input_count != loop->output_count + 1) return UNKNOWN;
    int slot = 0;
    while (loop->outputs[slot] != value) slot++;
    int rank = body->sink->inputs[slot + 1]->shape.rank;
    const Value *initial = node_input(loop, slot + 2);
    if (initial) return initial->shape.rank == rank ? rank : UNKNOWN;
    return rank == UNKNOWN || rank == MAX_RANK ? UNKNOWN : rank + 1;
}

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
        bool sized = value->shape.rank != UNKNOWN && !value->guessed;
        if (value->shape.rank == UNKNOWN) declared->shape.rank = rank_from_loop(value);
        for (int axis = 0; !sized && axis < declared->shape.rank; axis++) declared->shape.dims[axis] = UNKNOWN;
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
