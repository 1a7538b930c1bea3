/* Needs: an inferred model. Guarantees: ONNX allows each 16-bit operand and result where it stands. */
#include "ops/op.h"
#include "ops/schema.h"
#include "passes/passes.h"

/* TYPE_UNKNOWN if there is none. */
static DType find_refused(const Schema *schema, const char *pattern, Value *const *values, int count) {
    for (int slot = 0; slot < count; slot++) {
        int variable = schema_variable(pattern, slot);
        DType type = values[slot] ? values[slot]->type : TYPE_UNKNOWN;
        if (dtype_is_narrow(type) && variable != NO_VARIABLE && !(schema->allowed[variable] >> type & 1)) return type;
    }
    return TYPE_UNKNOWN;
}

bool model_verify_formats(const Model *model, Error *error) {
    Arena scratch = {0};
    Nodes nodes = model_nodes(model, &scratch);
    bool ok = true;
    for (int i = 0; ok && i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        const Schema *schema = schema_of(node);
        if (!schema || schema->foreign) continue;
        DType refused = find_refused(schema, schema->inputs, node->inputs, node->input_count);
        if (!refused) refused = find_refused(schema, schema->outputs, node->outputs, node->output_count);
        if (refused)
            ok = FAIL(error, "ONNX does not allow it %s operands at opset %d", format_name(refused),
                      graph_opset(node->graph)) ||
                 node_blame(node, error);
    }
    arena_free(&scratch);
    return ok;
}
