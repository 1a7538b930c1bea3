/* Finding the norms that are spelled out in single ops. */
#include "passes/amp/facts.h"

static void mark(Facts *facts, const Node *node, const Node *anchor) {
    if (!facts->norm_of[node->id]) facts->norm_of[node->id] = anchor;
}

static bool is_data(Value *value) {
    bool is_number = value->known && shape_count(&value->shape) == 1;
    return dtype_is_float(value->type) && !value_source_weight(value) && !is_number;
}

static bool is_made_of_statistics(const Node *node, const Flood *statistics) {
    if (!op_has(node, OP_ELEMENTWISE | OP_MOVES)) return false;
    bool has_statistic = false;
    for (int slot = 0; slot < node->input_count; slot++) {
        Value *operand = node->inputs[slot];
        if (flood_has(statistics, operand))
            has_statistic = true;
        else if (operand && is_data(operand))
            return false;
    }
    return has_statistic;
}

/* A statistic is the result of a reduction, or is made of nothing but statistics, constants and sizes. */
static Flood find_statistics(const Facts *facts) {
    Flood statistics = flood_create(&facts->flow);
    for (int i = 0; i < facts->nodes.count; i++) {
        const Node *node = facts->nodes.items[i];
        if (op_has(node, OP_REDUCES) || is_made_of_statistics(node, &statistics))
            flood_add_results(&statistics, node, node);
    }
    return statistics;
}

static bool has_constant_operand(const Node *node) {
    return node->input_count == 2 && (value_source_weight(node->inputs[0]) || value_source_weight(node->inputs[1]));
}

/* Marks the node where data meets a statistic, and the scale and shift that follow it. */
static void mark_join(Facts *facts, const Node *node, const Node *anchor) {
    enum { JOIN_SCALE_AND_SHIFT = 3 };
    if (op_has(node, OP_ELEMENTWISE)) facts->normalizes[node->id] = true;
    for (int step = 0; step < JOIN_SCALE_AND_SHIFT; step++) {
        if (!node || !op_has(node, OP_ELEMENTWISE) || (step > 0 && !has_constant_operand(node))) return;
        mark(facts, node, anchor);
        node = value_sole_reader(node->outputs[0]);
    }
}

/* Takes in the casts and reshapes between a node and the arithmetic behind its operand, and that arithmetic. */
static const Node *mark_behind(Facts *facts, const Node *node, const Node *anchor) {
    const Node *behind = value_arithmetic_behind(node->inputs[0]);
    while (node != behind) {
        node = node->inputs[0]->producer;
        mark(facts, node, anchor);
    }
    return behind;
}

static void add_statistics_read(Flood *region, const Flood *statistics, const Node *node, const Node *anchor) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (flood_has(statistics, node->inputs[slot])) flood_add(region, node->inputs[slot], anchor);
}

/* Starts the region at a sum of squares, and at the mean that was taken from what is squared. */
static void seed_norm(Facts *facts, const Node *sum, const Flood *statistics, Flood *region) {
    const Node *square = node_squares(sum) ? sum : mark_behind(facts, sum, sum);
    const Node *centring = value_arithmetic_behind(square->inputs[0]);
    flood_add_results(region, sum, sum);
    if (!centring || !op_has(centring, OP_ELEMENTWISE)) return;

    int before = region->pending.count;
    add_statistics_read(region, statistics, centring, sum);
    if (region->pending.count > before) mark_behind(facts, square, sum);
}

/* A norm is known by its sum of squares. The region is that sum, the statistics joined to it, and where they meet the
 * data. */
void facts_find_norms(Facts *facts) {
    int node_ids = facts->rewrite->node_ids;
    facts->norm_of = NEW_ARRAY(facts->flow.arena, const Node *, node_ids);
    facts->normalizes = NEW_ARRAY(facts->flow.arena, bool, node_ids);
    Flood statistics = find_statistics(facts), region = flood_create(&facts->flow);
    for (int i = 0; i < facts->nodes.count; i++) {
        const Node *sum = facts->nodes.items[i];
        if (op_has(sum, OP_REDUCES) && (node_squares(sum) || node_squares(value_arithmetic_behind(sum->inputs[0]))))
            seed_norm(facts, sum, &statistics, &region);
    }

    while (region.pending.count) {
        const Value *value = region.pending.items[--region.pending.count];
        const Node *anchor = region.origin[value->id];
        mark(facts, value->producer, anchor);
        add_statistics_read(&region, &statistics, value->producer, anchor);
        EACH_USE (use, value) {
            if (flood_has(&statistics, node_output(use->node, 0)))
                flood_add_results(&region, use->node, anchor);
            else
                mark_join(facts, use->node, anchor);
        }
    }
}
