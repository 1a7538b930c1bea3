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

static bool keeps_magnitude(void *context, const Node *node, int slot, const Node *origin) {
    (void)context;
    (void)slot;
    (void)origin;
    return !op_has(node, OP_MATMUL_OR_CONV | OP_BOUNDED);
}

double hazards_count_terms(const Hazards *hazards, const Node *node) {
    const Decision *decision = decision_of(hazards->pass->rewrite, node);
    return decision ? decision->terms : 0;
}

bool hazards_has_few_terms(const Hazards *hazards, const Node *node) {
    double terms = hazards_count_terms(hazards, node);
    return terms > 0 && terms <= FEW_TERMS;
}

static void find_fixed(Hazards *hazards) {
    const Values *values = &hazards->pass->values;
    hazards->fixed = NEW_ARRAY(hazards->flow.arena, bool, hazards->flow.value_count);
    for (int i = 0; i < values->count; i++) {
        const Value *value = values->items[i];
        const Node *node = value->producer;
        bool fixed =
            node ? node->op && !op_has(node, OP_RANDOM) && !node_next_body(node, NULL) : value_is_constant(value);
        if (node)
            for (int slot = 0; slot < node->input_count; slot++)
                fixed &= !node->inputs[slot] || hazards->fixed[node->inputs[slot]->id];
        bool is_filled = node && node->op && node->op->retype && !op_has(node, OP_CONVERTS);
        hazards->fixed[value->id] = fixed || is_filled;
    }
}

/* What float inputs and products have a part in. A mask times such a value is no position. */
static Flood find_measurements(const Hazards *hazards) {
    Flood flood = flood_create(&hazards->flow);
    const Graph *graph = hazards->pass->model->graph;
    for (int i = 0; i < graph->inputs.count; i++) flood_add(&flood, graph->inputs.items[i], graph->sink);
    for (int i = 0; i < hazards->nodes.count; i++) {
        const Node *node = hazards->nodes.items[i];
        if (op_has(node, OP_MATMUL_OR_CONV | OP_LOOKS_UP)) flood_add_results(&flood, node, node);
    }
    flood_forward(&flood, flood_everywhere, NULL);
    return flood;
}

/* A product of positions alone, or of a few terms, only scales: it makes no features. */
static bool only_scales(const Hazards *hazards, const Flood *measurements, const Node *node) {
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *operand = node->inputs[slot];
        if (flood_has(&hazards->positions, operand) && !flood_has(measurements, operand)) return true;
    }
    return hazards_has_few_terms(hazards, node);
}

void hazards_classify(Hazards *hazards) {
    find_fixed(hazards);

    hazards->positions = flood_create(&hazards->flow);
    for (int i = 0; i < hazards->nodes.count; i++) {
        const Node *node = hazards->nodes.items[i];
        if (op_has(node, OP_MAKES_POSITIONS) || (op_has(node, OP_CONVERTS) && value_is_integer(node->inputs[0])))
            flood_add_results(&hazards->positions, node, node);
    }
    flood_forward(&hazards->positions, keeps_magnitude, NULL);

    Flood measurements = find_measurements(hazards);
    hazards->features = flood_create(&hazards->flow);
    for (int i = 0; i < hazards->nodes.count; i++) {
        const Node *node = hazards->nodes.items[i];
        if (op_has(node, OP_MATMUL_OR_CONV) && !only_scales(hazards, &measurements, node))
            flood_add_results(&hazards->features, node, node);
    }
    flood_forward(&hazards->features, flood_everywhere, NULL);
}

bool hazards_is_data(const Hazards *hazards, const Value *value) {
    return value && dtype_is_float(value->type) && !hazards->fixed[value->id];
}

bool hazards_is_positional(const Hazards *hazards, const Value *value) {
    return value && dtype_is_float(value->type) &&
           (flood_has(&hazards->positions, value) || !flood_has(&hazards->features, value));
}

const Node *value_arithmetic_behind(const Value *value) {
    enum { MOST_SKIPPED = 8 }; /* more than exporters write, and so few that a long chain stays linear */
    const Node *node = value->producer;
    for (int i = 0; i < MOST_SKIPPED; i++) {
        if (!node || !op_has(node, OP_CONVERTS | OP_MOVES)) break;
        node = node->inputs[0]->producer;
    }
    return node;
}

bool node_squares(const Node *node) {
    if (!node) return false;
    if (!op_has(node, OP_MULTIPLIES)) return op_has(node, OP_SQUARES);
    const Value *left = node->inputs[0], *right = node->inputs[1];
    return left == right || (left->producer && value_arithmetic_behind(left) == value_arithmetic_behind(right));
}
