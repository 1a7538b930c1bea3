/* Inference for one node. Shapes are inferred only from fully known ones; docs/architecture.md says why that is enough.
 */
#include "ops/infer.h"

#include "ops/schema.h"

void value_learn(Value *value) {
    const Constant *constant = value->constant;
    if (value->known || !value_is_constant(value) || !dtype_size(constant->type) ||
        shape_count(&constant->shape) > FOLD_LIMIT)
        return;
    Arena *arena = &value->graph->model->arena;
    Tensor *known = NEW(arena, Tensor);
    *known = (Tensor){constant->type, constant->shape, arena_alloc(arena, constant_size(constant))};
    constant_read(constant, known->data);
    value->known = known;
}

Value *value_source_weight(Value *value) {
    /* Exporters chain one or two; the bound keeps a long chain from costing its square. */
    enum { LONGEST_CHAIN = 16 };
    for (int i = 0; i < LONGEST_CHAIN; i++) {
        if (!value->producer || !op_has(value->producer, OP_IDENTITY)) break;
        value = value->producer->inputs[0];
    }
    return value_is_constant(value) ? value : NULL;
}

bool value_decides_shapes(const Value *value) {
    EACH_USE (use, value)
        if (use->node->op && use->node->graph == value->graph && slots_have(use->node->op->shape_operands, use->slot))
            return true;
    return false;
}

/* The type of a result that shares its variable with no operand. */
static DType unbound_type(const Node *node, uint32_t allowed) {
    if (__builtin_popcount(allowed) == 1) return allowed >> 31 ? TYPE_OPAQUE : (DType)__builtin_ctz(allowed);
    int64_t stated =
        attribute_int(node, "dtype", attribute_int(node, "output_dtype", attribute_int(node, "output_datatype", 0)));
    return stated > 0 && stated < TYPE_SEQUENCE ? (DType)stated : TYPE_UNKNOWN;
}

static bool types_from_schema(Node *node, const Schema *schema, Error *error) {
    const Value *bound[MAX_TYPE_VARIABLES] = {0};
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *value = node->inputs[slot];
        int variable = schema_variable(schema->inputs, slot);
        if (!value || !value->type || variable == NO_VARIABLE) continue;
        if (bound[variable] && bound[variable]->type != value->type)
            return FAIL(error, "\"%s\" is %s and \"%s\" is %s, but they must have one type", bound[variable]->name,
                        dtype_name(bound[variable]->type), value->name, dtype_name(value->type));
        bound[variable] = value;
    }

    for (int slot = 0; slot < node->output_count; slot++) {
        Value *value = node->outputs[slot];
        int variable = schema_variable(schema->outputs, slot);
        if (!value || variable == NO_VARIABLE) continue;
        value->type = bound[variable] ? bound[variable]->type : unbound_type(node, schema->allowed[variable]);
        value->element = bound[variable] ? bound[variable]->element : TYPE_UNKNOWN;
    }
    return true;
}

bool node_infer_types(Node *node, int opset, Error *error) {
    const Schema *schema = node->callee ? NULL : schema_find(node->domain, node->type, opset);
    if (schema && !types_from_schema(node, schema, error)) return false;
    if (node->op && node->op->types) node->op->types(node);
    if (node->annotations.wide_result && node_output(node, 0)) node->outputs[0]->type = TYPE_F32;
    return true;
}

bool node_can_infer(const Node *node) {
    if (!node->op || attributes_have_references(node)) return false;
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *value = node->inputs[slot];
        if (value && (!value->type || value->type >= TYPE_SEQUENCE || !shape_is_known(&value->shape))) return false;
        if (value && slots_have(node->op->shape_operands, slot) && !value->known) return false;
    }
    return true;
}

enum { MOST_OPTIONAL_SLOTS = 10 };

Tensor *node_tensors(int slot_count, Arena *arena) {
    return NEW_ARRAY(arena, Tensor, MAX(slot_count, MOST_OPTIONAL_SLOTS));
}

bool node_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    if (!node->op->view) return node->op->eval(node, in, out, error);
    for (int slot = 0; slot < node->output_count; slot++) {
        if (!out[slot].type) continue;
        Layout from = layout_dense(in->type, &in->shape), to = layout_dense(out[slot].type, &out[slot].shape);
        node->op->view(node, slot, &from);
        layout_copy(out[slot].data, &to, in->data, &from);
    }
    return true;
}

bool node_could_fold(const Node *node) {
    const OpDef *op = node->op;
    if (!(op->view || op->eval || op->eval_dynamic_shape) ||
        op->traits & (OP_MATMUL_OR_CONV | OP_WINDOWED | OP_INTERNAL | OP_RANDOM))
        return false;

    bool needs_contents = !(op->traits & OP_READS_SHAPE);
    for (int slot = 0; slot < node->input_count; slot++)
        if (needs_contents && node->inputs[slot] && !node->inputs[slot]->known) return false;
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot] && !dtype_size(node->outputs[slot]->type)) return false;
    return true;
}

bool node_results_are_small(const Node *node) {
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot] && shape_count(&node->outputs[slot]->shape) > FOLD_LIMIT) return false;
    return true;
}

/* A fold that fails, as on an index out of range, is left for the run to report: that code may never be reached. */
static void fold(Node *node, Arena *arena) {
    /* Most nodes of a large graph are folded, and few of them need the heap. */
    Arena scratch = {0};
    Tensor few_in[MOST_OPTIONAL_SLOTS] = {0}, few_out[MOST_OPTIONAL_SLOTS] = {0};
    Tensor *in = node->input_count <= MOST_OPTIONAL_SLOTS ? few_in : node_tensors(node->input_count, &scratch);
    Tensor *out = node->output_count <= MOST_OPTIONAL_SLOTS ? few_out : node_tensors(node->output_count, &scratch);
    Error error;
    bool ok = true, measured = op_has(node, OP_READS_SHAPE);

    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *value = node->inputs[slot];
        if (value) in[slot] = value->known ? *value->known : (Tensor){value->type, value->shape, NULL};
        measured |= value && value->measured;
    }

    for (int slot = 0; ok && slot < node->output_count; slot++) {
        if (!node->outputs[slot]) continue;
        out[slot] = (Tensor){node->outputs[slot]->type, node->outputs[slot]->shape, NULL};
        ok = node->op->eval_dynamic_shape || tensor_allocate(&out[slot], arena, &error);
    }

    ok = ok && (node->op->eval_dynamic_shape ? node->op->eval_dynamic_shape(node, in, out, arena, &error)
                                             : node_eval(node, in, out, &error));
    for (int slot = 0; ok && slot < node->output_count; slot++) {
        if (!node->outputs[slot]) continue;
        node->outputs[slot]->known = arena_copy(arena, &out[slot], sizeof *out);
        node->outputs[slot]->shape = out[slot].shape;
        node->outputs[slot]->measured = measured;
    }
    arena_free(&scratch);
}

static bool operands_are_guessed(const Node *node) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && node->inputs[slot]->guessed) return true;
    return false;
}

static void forget_shapes(Node *node) {
    bool guessed = operands_are_guessed(node);
    for (int slot = 0; slot < node->output_count; slot++) {
        Value *value = node->outputs[slot];
        if (!value || value->constant) continue;
        value->shape = UNKNOWN_SHAPE;
        value->known = NULL;
        value->guessed = guessed;
    }
}

bool node_infer_shapes(Node *node, Arena *arena, Error *error) {
    forget_shapes(node);
    bool ok = !node->op->infer || node->op->infer(node, error), shaped = true;
    for (int slot = 0; ok && slot < node->output_count; slot++) {
        if (!node->outputs[slot]) continue;
        shaped &= node->outputs[slot]->shape.rank != UNKNOWN;
        ok = shape_check(&node->outputs[slot]->shape, error);
    }

    if (!ok)
        forget_shapes(node);
    else if ((node->op->eval_dynamic_shape || (shaped && node_results_are_small(node))) && node_could_fold(node))
        fold(node, arena);
    return ok;
}

bool node_infer(Node *node, Error *error) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot]) value_learn(node->inputs[slot]);
    forget_shapes(node);
    if (!node_infer_types(node, NEWEST_OPSET, error)) return false;
    if (!node_can_infer(node) || !(node->op->infer || node->op->eval_dynamic_shape)) return true;
    return node_infer_shapes(node, node_arena(node), error);
}
