/* Reading decisions: what they are called, and which precision they give to each value and each use. */
#include "passes/amp/internal.h"
#include "passes/estimate.h"

const char *precision_name(const Rewrite *rewrite, Precision precision) {
    static const char *const names[] = {[PRECISION_OTHER] = "-", [PRECISION_FP32] = "fp32", [PRECISION_GRAY] = "gray"};
    return precision == PRECISION_LOW ? rewrite->format->name : names[precision];
}

const char *rule_name(Rule rule) {
    static const char *const names[] = {
        [RULE_LEGALITY] = "legality",
        [RULE_NAME] = "name",
        [RULE_GUARD] = "guard",
        [RULE_USER_LIST] = "user list",
        [RULE_PROTECTION] = "protection",
        [RULE_DEFAULT_LIST] = "default list",
        [RULE_GRAY] = "gray",
    };
    return names[rule];
}

bool amp_refines(const Policy *policy) {
    return policy_target(policy) == TYPE_BF16 && !policy_last(policy, OPTION_WEIGHTS_ONLY) &&
           (!policy_last(policy, OPTION_PRESET) || policy_chooses(policy, OPTION_PRESET, "default"));
}

const char *decision_title(const Decision *decision, Arena *arena) {
    return arena_printf(arena, "%s \"%s\"", decision->node->type, decision->label);
}

bool use_ignores_precision(const Use *use) {
    const Node *node = use->node;
    return op_has(node, OP_READS_SHAPE) ||
           (op_has(node, OP_CONVERTS) && !use->slot && node->outputs[0]->type && node->outputs[0]->type != TYPE_F32);
}

static bool covers(const Decision *decision, const char *pattern, int slot) {
    int variable = schema_variable(pattern, slot);
    return variable != NO_VARIABLE && decision->variables >> variable & 1;
}

bool decision_covers_input(const Decision *decision, int slot) {
    return decision && decision->schema && covers(decision, decision->schema->inputs, slot);
}

bool decision_covers_output(const Decision *decision, int slot) {
    return decision && decision->schema && covers(decision, decision->schema->outputs, slot);
}

Precision amp_made_in(const Rewrite *rewrite, const Value *value) {
    const Node *node = value->producer;
    if (!node) return rewrite->low_io[value->id] ? PRECISION_LOW : PRECISION_FP32;
    const Decision *decision = decision_of(rewrite, node);
    return decision_covers_output(decision, value_slot(value)) ? decision->precision : PRECISION_FP32;
}

Precision amp_wanted_in(const Rewrite *rewrite, const Value *value, const Use *use) {
    if (use->node == value->graph->model->graph->sink)
        return rewrite->low_io[value->id] ? PRECISION_LOW : PRECISION_FP32;
    if (use_ignores_precision(use)) return PRECISION_OTHER;
    const Decision *decision = decision_of(rewrite, use->node);
    return decision_covers_input(decision, use->slot) ? decision->precision : PRECISION_FP32;
}

double *amp_sizes(Pass *pass) {
    double *sizes = estimate_elements(pass->model, &pass->scratch);
    for (int id = 0; id < pass->model->value_count; id++) sizes[id] *= sizeof(float);
    return sizes;
}
