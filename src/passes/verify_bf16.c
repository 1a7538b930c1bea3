/* Needs: an inferred model. Guarantees: ONNX allows each bf16 operand and result where it stands. */
#include "ops/op.h"
#include "ops/schema.h"
#include "passes/passes.h"

static bool allows_bf16(const Schema *schema, const char *pattern, Value *const *values, int count) {
    for (int slot = 0; slot < count; slot++) {
        int variable = schema_variable(pattern, slot);
        if (values[slot] && values[slot]->type == TYPE_BF16 && variable != NO_VARIABLE &&
            !(schema->allowed[variable] >> TYPE_BF16 & 1))
            return false;
    }
    return true;
}

bool model_verify_bf16(const Model *model, Error *error) {
    Arena scratch = {0};
    Nodes nodes = model_nodes(model, &scratch);
    bool ok = true;
    for (int i = 0; ok && i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        const Schema *schema = schema_of(node);
        if (schema && !schema->foreign &&
            !(allows_bf16(schema, schema->inputs, node->inputs, node->input_count) &&
              allows_bf16(schema, schema->outputs, node->outputs, node->output_count)))
            ok = FAIL(error, "ONNX does not allow it bf16 operands at opset %d", graph_opset(node->graph)) ||
                 node_blame(node, error);
    }
    arena_free(&scratch);
    return ok;
}
