/* What all protections share. */
#include "passes/amp/hazards.h"

void hazards_protect(Hazards *hazards, const Node *node, const Node *anchor) {
    if (hazards->protections[node->id].name) return;
    const char **reason = &hazards->reasons[anchor->id];
    Arena *arena = hazards->pass->arena;
    if (!*reason)
        *reason = arena_printf(
            arena, "%s protection: %s %s", hazards->name, hazards->hazard,
            node_is_sink(anchor) ? "an output" : decision_title(decision_of(hazards->pass->rewrite, anchor), arena));
    hazards->protections[node->id] = (Protection){hazards->name, *reason, anchor};
}

Precision hazards_precision(const Hazards *hazards, const Node *node) {
    const Decision *decision = decision_of(hazards->pass->rewrite, node);
    if (!decision || (hazards->protections[node->id].name && decision->rule != RULE_USER_LIST)) return PRECISION_FP32;
    return decision->precision;
}

static bool protect_light_node(void *context, const Node *node, int slot, const Node *origin) {
    (void)slot;
    Hazards *hazards = context;
    const Decision *decision = decision_of(hazards->pass->rewrite, node);
    if (op_has(node, OP_MATMUL_OR_CONV) || decision->is_table || decision->precision == PRECISION_FP32) return false;
    hazards_protect(hazards, node, origin);
    return true;
}

void hazards_protect_upstream(Hazards *hazards, Flood *flood) {
    flood_backward(flood, protect_light_node, hazards);
}
