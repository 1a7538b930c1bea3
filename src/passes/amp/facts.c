/* Finding what is fixed, what is a position and what is a feature, by floods over the dataflow. */
#include "passes/amp/facts.h"

/* Integers that are fed, or made of truth values, and not counted or worked out. */
static bool may_be_mask(const Node *cast) {
    if (!op_has(cast, OP_CONVERTS)) return false;
    const Node *maker = value_arithmetic_behind(cast->inputs[0]);
    return !maker || op_has(maker, OP_COMPARES);
}

/* `measurements` is NULL, or the values that a mask does not turn into positions. */
static bool keeps_magnitude(void *measurements, const Node *node, int slot, const Node *origin) {
    if (measurements && op_has(node, OP_MULTIPLIES) && may_be_mask(origin) &&
        flood_has(measurements, node_input(node, !slot)))
        return false;
    return !op_has(node, OP_MATMUL_OR_CONV | OP_BOUNDED);
}

double facts_count_terms(const Facts *facts, const Node *node) {
    const Decision *decision = decision_of(facts->rewrite, node);
    return decision ? decision->terms : 0;
}

bool facts_has_few_terms(const Facts *facts, const Node *node) {
    double terms = facts_count_terms(facts, node);
    return terms > 0 && terms <= FEW_TERMS;
}

static void find_fixed(Facts *facts, const Values *values) {
    facts->fixed = NEW_ARRAY(facts->flow.arena, bool, facts->flow.value_count);
    for (int i = 0; i < values->count; i++) {
        const Value *value = values->items[i];
        const Node *node = value->producer;
        bool fixed =
            node ? node->op && !op_has(node, OP_RANDOM) && !node_next_body(node, NULL) : value_is_constant(value);
        if (node)
            for (int slot = 0; slot < node->input_count; slot++)
                fixed &= !node->inputs[slot] || facts->fixed[node->inputs[slot]->id];
        bool is_filled = node && node->op && node->op->retype && !op_has(node, OP_CONVERTS);
        facts->fixed[value->id] = fixed || is_filled;
    }
}

/* What float inputs and products have a part in. */
static Flood find_measurements(const Facts *facts, const Graph *graph) {
    Flood flood = flood_create(&facts->flow);
    for (int i = 0; i < graph->inputs.count; i++) flood_add(&flood, graph->inputs.items[i], graph->sink);
    for (int i = 0; i < facts->nodes.count; i++) {
        const Node *node = facts->nodes.items[i];
        if (op_has(node, OP_MATMUL_OR_CONV | OP_LOOKS_UP)) flood_add_results(&flood, node, node);
    }
    flood_forward(&flood, flood_everywhere, NULL);
    return flood;
}

/* A product of positions alone, or of a few terms, only scales: it makes no features. */
static bool only_scales(const Facts *facts, const Flood *measurements, const Node *node) {
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *operand = node->inputs[slot];
        if (flood_has(&facts->positions, operand) && !flood_has(measurements, operand)) return true;
    }
    return facts_has_few_terms(facts, node);
}

static void find_positions_and_features(Facts *facts, const Pass *pass) {
    Flood measurements = find_measurements(facts, pass->model->graph);
    facts->positions = flood_create(&facts->flow);
    for (int i = 0; i < facts->nodes.count; i++) {
        const Node *node = facts->nodes.items[i];
        if (op_has(node, OP_MAKES_POSITIONS) || (op_has(node, OP_CONVERTS) && value_is_integer(node->inputs[0])))
            flood_add_results(&facts->positions, node, node);
    }
    flood_forward(&facts->positions, keeps_magnitude, amp_refines(pass->policy) ? &measurements : NULL);

    facts->features = flood_create(&facts->flow);
    for (int i = 0; i < facts->nodes.count; i++) {
        const Node *node = facts->nodes.items[i];
        if (op_has(node, OP_MATMUL_OR_CONV) && !only_scales(facts, &measurements, node))
            flood_add_results(&facts->features, node, node);
    }
    flood_forward(&facts->features, flood_everywhere, NULL);
}

/* One product of raw inputs may make an angle, as in Fourier features. */
static Flood find_deep_features(const Facts *facts) {
    Flood deep = flood_create(&facts->flow);
    for (int i = 0; i < facts->nodes.count; i++) {
        const Node *node = facts->nodes.items[i];
        if (op_has(node, OP_MATMUL_OR_CONV) && flood_has_operand(&facts->features, node))
            flood_add_results(&deep, node, node);
    }
    flood_forward(&deep, flood_everywhere, NULL);
    return deep;
}

void facts_find(Facts *facts, Pass *pass, Arena *arena) {
    *facts = (Facts){.rewrite = pass->rewrite, .nodes = model_nodes(pass->model, arena)};
    facts->flow = flow_create(pass->model, &facts->nodes, arena);
    find_fixed(facts, &pass->values);
    find_positions_and_features(facts, pass);
    facts->deep_features = find_deep_features(facts);
    facts_find_norms(facts);
    if (format_has_short_range(pass->rewrite->format)) facts_find_magnitudes(facts, pass);
}

bool facts_is_data(const Facts *facts, const Value *value) {
    return value && dtype_is_float(value->type) && !facts->fixed[value->id];
}

bool facts_is_positional(const Facts *facts, const Value *value) {
    return value && dtype_is_float(value->type) &&
           (flood_has(&facts->positions, value) || !flood_has(&facts->features, value));
}
