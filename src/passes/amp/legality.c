/* The first rule: what ONNX allows to be in the low format, and from which opset. */
#include "ops/common.h"
#include "passes/amp/internal.h"

/* The variables that hold the node's data of this type, and that this version allows to be in the low format. */
static unsigned demotable_variables(const Schema *schema, const Node *node, DType type, DType low) {
    unsigned data = 0, allowed = 0;
    for (int slot = 0; slot < node->input_count; slot++) {
        int variable = schema_variable(schema->inputs, slot);
        if (variable != NO_VARIABLE && node->inputs[slot] && node->inputs[slot]->type == type &&
            !use_ignores_precision(&node->uses[slot]) && !(node->op && slots_have(node->op->precise_operands, slot)))
            data |= 1U << variable;
    }

    const Value *result = node_output(node, 0);
    if (node->op && node->op->retype && result && result->type == type)
        data |= 1U << schema_variable(schema->outputs, 0);
    for (int variable = 0; variable < MAX_TYPE_VARIABLES; variable++)
        allowed |= (schema->allowed[variable] >> low & 1) << variable;
    return data & allowed;
}

static bool demotes_alike(const Node *node, const Decision *a, const Decision *b) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && decision_covers_input(a, slot) != decision_covers_input(b, slot)) return false;
    return a->variables != 0;
}

/* Finds the oldest opset up to `ceiling` that demotes the node as the ceiling itself does. A batch norm may be bf16
 * from 14 on, for instance, but only from 15 may its scale stay fp32. */
static bool find_form(const Pass *pass, Decision *decision, DType type, int ceiling) {
    const DType low = pass->rewrite->format->type;
    const Node *node = decision->node;
    int opset = graph_opset(node->graph);
    Decision best = {.schema = schema_find(node->domain, node->type, MAX(ceiling, opset))};
    best.variables = demotable_variables(best.schema, node, type, low);
    if (!best.variables) return false;

    for (const Schema *schema = schema_find(node->domain, node->type, opset); schema <= best.schema; schema++) {
        Decision form = {.schema = schema, .variables = demotable_variables(schema, node, type, low)};
        if (!demotes_alike(node, &form, &best)) continue;
        decision->schema = schema;
        decision->variables = form.variables;
        decision->opset = schema->since;
        return schema->since <= MAX(ceiling, opset);
    }
    return false;
}

static bool has_operand(const Node *node, DType type) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && node->inputs[slot]->type == type && !use_ignores_precision(&node->uses[slot]))
            return true;
    return false;
}

static bool has_result(const Node *node, DType type) {
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot] && node->outputs[slot]->type == type) return true;
    return false;
}

/* Whether a result's type may follow an operand's in a way that the schema does not state, as EyeLike's does. */
static bool has_implicit_result(const Node *node, const Schema *schema) {
    /* A state that is not given takes the type of the data. */
    bool follows_operand =
        !node->op || node->op->define || node->op->state_operands || node->op->types == types_like_input_by_default;
    for (int slot = 0; slot < node->output_count; slot++) {
        int variable = schema_variable(schema->outputs, slot);
        if (!node->outputs[slot] || variable == NO_VARIABLE) continue;
        bool bound = false;
        for (int at = 0; at < node->input_count; at++)
            bound |= node->inputs[at] && schema_variable(schema->inputs, at) == variable;
        if (node->outputs[slot]->type >= TYPE_SEQUENCE ||
            (follows_operand && !bound && __builtin_popcount(schema->allowed[variable]) > 1))
            return true;
    }
    return false;
}

static void refuse(Decision *decision, Precision precision, const char *reason) {
    decision->precision = precision;
    decision->rule = RULE_LEGALITY;
    decision->reason = reason;
    decision->schema = NULL;
}

/* Gives an fp32 node its low form, or the reason why it has none. */
static void check_opset(const Pass *pass, Decision *decision) {
    const Node *node = decision->node;
    const char *low = pass->rewrite->format->name;
    if (find_form(pass, decision, TYPE_F32, pass->ceiling)) return;

    if (find_form(pass, decision, TYPE_F32, HIGHEST_RAISED_OPSET) && pass->why_ceiling) {
        refuse(decision, PRECISION_FP32,
               arena_printf(pass->arena, "%s needs opset %d, and %s", low, decision->opset, pass->why_ceiling));
        return;
    }
    decision->opset = 0;
    int newest = MAX(HIGHEST_RAISED_OPSET, graph_opset(node->graph));
    refuse(decision, PRECISION_FP32,
           arena_printf(pass->arena, "ONNX has no %s %s up to opset %d", low, node->type, newest));
    if (schema_of(node)->foreign)
        decision->reason = arena_printf(pass->arena, "ONNX Runtime has no %s %s", low, node->type);
}

static bool is_low_already(const Node *node, DType low, bool has_fp32) {
    return node_input(node, 0) && (has_result(node, low) || (!has_fp32 && has_operand(node, low)));
}

void amp_check_legality(const Pass *pass, Decision *decision) {
    const Node *node = decision->node;
    /* What is known of a foreign op without a record is enough to type it, and not to demote it. */
    bool standard = schema_of(node) && (node->op || !schema_of(node)->foreign),
         has_fp32 = has_operand(node, TYPE_F32) || has_result(node, TYPE_F32);
    const DType low = pass->rewrite->format->type;
    Precision as_it_is = has_fp32 ? PRECISION_FP32 : PRECISION_OTHER;
    if (node->callee || (standard && node_next_body(node, NULL))) {
        refuse(decision, as_it_is, "its signature is kept; the nodes inside it have decisions of their own");
    } else if (!standard) {
        refuse(decision, as_it_is, "an unknown op keeps its types");
    } else if (node_output(node, 0) && value_source_weight(node->outputs[0])) {
        refuse(decision, PRECISION_OTHER, "a constant is converted for each reader");
    } else if (op_has(node, OP_CONVERTS) && (node->inputs[0]->type == low || has_result(node, low))) {
        refuse(decision, PRECISION_OTHER,
               arena_printf(pass->arena, "it casts to or from %s already", format_name(low)));
    } else if (is_low_already(node, low, has_fp32)) {
        /* Another tool may have left the opset too low for it. */
        find_form(pass, decision, low, pass->ceiling);
        refuse(decision, PRECISION_LOW, arena_printf(pass->arena, "it is %s already", format_name(low)));
    } else if (has_operand(node, TYPE_UNKNOWN)) {
        refuse(decision, as_it_is, "the type of an operand is unknown");
    } else if (!has_fp32) {
        refuse(decision, PRECISION_OTHER, "it computes on no fp32 tensor");
    } else if (has_implicit_result(node, schema_of(node))) {
        refuse(decision, PRECISION_FP32, "the type of its result would change with its operand's");
    } else {
        check_opset(pass, decision);
    }
}
