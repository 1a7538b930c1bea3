/* A definition is tried in a model of its own, which is then thrown away. Assume and Require serve definitions. */
#include "ops/define.h"
#include "ir/clone.h"
#include "ops/infer.h"

enum { MOST_RESULTS = 4 };

Value **emit_definition(Emitter *emitter, const Node *node) {
    Value **results = NEW_ARRAY(&emitter->graph->model->arena, Value *, MAX(node->output_count, MOST_RESULTS));
    node->op->define(emitter, node, results);
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot] && !results[slot])
            results[slot] = emit_refuse(emitter, results[0], "one of its optional results");
    return results;
}

/* Gives NULL, after freeing the model, if the definition fails. */
static Model *try_definition(const Node *node, bool ignores_misfits, Value ***results, Error *error) {
    Model *model = model_create_like(node->graph->model);
    Cloner cloner = {.scratch = &model->arena};
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *operand = node->inputs[slot];
        if (operand && !cloner_find(&cloner, operand))
            clone_value(&cloner, operand, model->graph)->is_input = operand->is_input;
    }

    Node *copy = graph_add_node(model->graph, NULL, node->type, node->input_count, node->output_count);
    copy->op = node->op;
    attributes_copy(copy, node);
    for (int slot = 0; slot < node->input_count; slot++)
        node_set_input(copy, slot, cloner_find(&cloner, node->inputs[slot]));
    /* Definitions read the types of the results, and whether they are wanted. */
    copy->outputs = node->outputs;

    Emitter emitter = {.graph = model->graph, .ignores_misfits = ignores_misfits, .error = error};
    *results = emit_definition(&emitter, copy);
    if (!emitter.failed) return model;
    model_free(model);
    return NULL;
}

bool supports_by_definition(const Node *node, Error *error) {
    Value **results;
    Model *model = try_definition(node, true, &results, error);
    bool holds = model;
    model_free(model);
    return holds;
}

bool infer_by_definition(Node *node, Error *error) {
    Value **results;
    Model *model = try_definition(node, false, &results, error);
    if (!model) return false;

    for (int slot = 0; slot < node->output_count; slot++) {
        Value *result = node->outputs[slot];
        if (!result) continue;
        result->shape = results[slot]->shape;
        if (!result->type) result->type = results[slot]->type;
    }
    model_free(model);
    return true;
}

double work_by_definition(const Node *node) {
    Value **results;
    Model *model = try_definition(node, false, &results, &(Error){0});
    if (!model) return 0;
    double work = 0;
    for (const Node *part = model->graph->first->next; part; part = part->next)
        if (part->op->work && node_can_infer(part)) work += part->op->work(part);
    model_free(model);
    return work;
}

Value *emit_indices(Emitter *emitter, Value *value, int axis) {
    Value *size = emit_squeeze(emitter, emit_sizes(emitter, value, axis, axis + 1), 1);
    return EMIT(emitter, range, emit_number(emitter, size, 0), size, emit_number(emitter, size, 1));
}

Value *emit_split_heads(Emitter *emitter, Value *value, int64_t heads, int64_t size) {
    if (heads < 1) return emit_refuse(emitter, value, "attention without heads");
    return emit_transpose(emitter, emit_reshape_symbolic(emitter, value, INTS(0, 0, heads, size)), INTS(0, 2, 1, 3));
}

Value *emit_join_heads(Emitter *emitter, Value *value, int64_t width) {
    return emit_reshape_symbolic(emitter, emit_transpose(emitter, value, INTS(0, 2, 1, 3)), INTS(0, 0, width));
}

static bool assume_expand(Emitter *emitter, Node *node) {
    emit_replace(emitter, node->outputs[0], node->inputs[0]);
    return true;
}

/* It does nothing, but a trace pins the contents of a shape operand. */
const OpDef op_assume = {
    .name = "Assume",
    .traits = OP_INTERNAL | OP_EXPANDS_ALIKE,
    .shape_operands = SLOT(0),
    .types = types_like_input_by_default,
    .infer = infer_like_input,
    .expand = assume_expand,
};

static bool require_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    for (int64_t i = 0; i < shape_count(&in[1].shape); i++)
        if (!tensor_get_int(&in[1], i)) return FAIL(error, "%s", attribute_string(node, "complaint", ""));
    tensor_copy(out, 0, in, 0, shape_count(&out->shape));
    return true;
}

const OpDef op_require = {
    .name = "Require",
    .traits = OP_INTERNAL,
    .types = types_like_input_by_default,
    .infer = infer_like_input,
    .eval = require_eval,
};
