/* The interpreter of Upgrade steps. */
#include "ops/upgrade.h"

#include "ops/emit.h"
#include "ops/schema.h"

/* The first step in (from, to], or NULL. */
static const Upgrade *next_step(const OpDef *op, int from, int to) {
    if (op)
        for (int i = 0; i < COUNT_OF(op->upgrades); i++)
            if (op->upgrades[i].opset && op->upgrades[i].opset > from && op->upgrades[i].opset <= to)
                return &op->upgrades[i];
    return NULL;
}

bool node_needs_upgrade(const Node *node, int from, int to) {
    return next_step(node->op, from, to);
}

static bool is_possible(const Upgrade *step, const Node *node) {
    if (step->apply && attributes_have_references(node)) return false;
    for (int i = 0; i < COUNT_OF(step->moved) && step->moved[i]; i++) {
        const Attribute *attribute = attributes_find(&node->attributes, step->moved[i]);
        if (attribute && !attribute->ints && !attribute->floats) return false;
        if (attribute && attribute->kind == ATTRIBUTE_FLOAT && !dtype_size(node->inputs[0]->type)) return false;
    }
    return !step->possible || step->possible(node);
}

int node_upgrade_limit(const Node *node, int from, int to) {
    const Schema *schema = from < OLDEST_OPSET && !*node->domain ? schema_find("", node->type, from) : NULL;
    if (schema && schema->obsolete) return from;
    for (const Upgrade *step; (step = next_step(node->op, from, to)); from = step->opset)
        if (!is_possible(step, node)) return step->opset - 1;
    return to;
}

static Value *attribute_as_operand(Emitter *emitter, const Node *node, const Attribute *attribute) {
    if (attribute->ints) return emit_ints(emitter, (Ints){attribute->ints, attribute->count});
    if (attribute->kind == ATTRIBUTE_FLOAT) return emit_number(emitter, node->inputs[0], attribute->floats[0]);
    Tensor contents;
    Value *value = emit_constant(emitter, TYPE_F32, SHAPE(attribute->count), &contents);
    for (int64_t i = 0; i < contents.shape.dims[0]; i++) tensor_set(&contents, i, attribute->floats[i]);
    return value;
}

void node_upgrade(Emitter *emitter, Node *node, int from, int to) {
    if (from < OLDEST_OPSET && !*node->domain) attribute_remove(node, "consumed_inputs");
    /* A step may turn the node into another op, whose later steps then apply. */
    for (const Upgrade *step; (step = next_step(node->op, from, to)); from = step->opset) {
        for (int i = 0; i < COUNT_OF(step->moved) && step->moved[i]; i++) {
            const Attribute *attribute = attributes_find(&node->attributes, step->moved[i]);
            if (attribute && attribute->count)
                node_set_input(node, i + 1, attribute_as_operand(emitter, node, attribute));
            attribute_remove(node, step->moved[i]);
        }
        if (step->apply) step->apply(emitter, node);
        for (int i = 0; i < COUNT_OF(step->dropped) && step->dropped[i]; i++) attribute_remove(node, step->dropped[i]);
    }
}
