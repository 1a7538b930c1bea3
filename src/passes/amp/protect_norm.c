/* A norm that is spelled out in single ops subtracts and sums nearly equal numbers, so it stays fp32. */
#include "passes/amp/hazards.h"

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
static Flood find_statistics(const Hazards *hazards) {
    Flood statistics = flood_create(&hazards->flow);
    for (int i = 0; i < hazards->nodes.count; i++) {
        const Node *node = hazards->nodes.items[i];
        if (op_has(node, OP_REDUCES) || is_made_of_statistics(node, &statistics))
            flood_add_results(&statistics, node, node);
    }
    return statistics;
}

static bool has_constant_operand(const Node *node) {
    return node->input_count == 2 && (value_source_weight(node->inputs[0]) || value_source_weight(node->inputs[1]));
}

/* Protects the node where data meets a statistic, and the scale and shift that follow it. */
static void protect_join(Hazards *hazards, const Node *node, const Node *anchor) {
    enum { JOIN_SCALE_AND_SHIFT = 3 };
    if (op_has(node, OP_ELEMENTWISE)) hazards->normalizes[node->id] = true;
    for (int step = 0; step < JOIN_SCALE_AND_SHIFT; step++) {
        if (!node || !op_has(node, OP_ELEMENTWISE) || (step > 0 && !has_constant_operand(node))) return;
        hazards_protect(hazards, node, anchor);
        node = value_sole_reader(node->outputs[0]);
    }
}

/* Takes in the casts and reshapes between a node and the arithmetic behind its operand, and that arithmetic. */
static const Node *protect_behind(Hazards *hazards, const Node *node, const Node *anchor) {
    const Node *behind = value_arithmetic_behind(node->inputs[0]);
    while (node != behind) {
        node = node->inputs[0]->producer;
        hazards_protect(hazards, node, anchor);
    }
    return behind;
}

static void add_statistics_read(Flood *region, const Flood *statistics, const Node *node, const Node *anchor) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (flood_has(statistics, node->inputs[slot])) flood_add(region, node->inputs[slot], anchor);
}

/* Starts the region at a sum of squares, and at the mean that was taken from what is squared. */
static void seed_norm(Hazards *hazards, const Node *sum, const Flood *statistics, Flood *region) {
    const Node *square = node_squares(sum) ? sum : protect_behind(hazards, sum, sum);
    const Node *centring = value_arithmetic_behind(square->inputs[0]);
    flood_add_results(region, sum, sum);
    if (!centring || !op_has(centring, OP_ELEMENTWISE)) return;

    int before = region->pending.count;
    add_statistics_read(region, statistics, centring, sum);
    if (region->pending.count > before) protect_behind(hazards, square, sum);
}

/* A norm is known by its sum of squares. The region is that sum, the statistics joined to it, and where they meet the
 * data. */
void protect_norm(Hazards *hazards) {
    Flood statistics = find_statistics(hazards), region = flood_create(&hazards->flow);
    for (int i = 0; i < hazards->nodes.count; i++) {
        const Node *sum = hazards->nodes.items[i];
        if (op_has(sum, OP_REDUCES) && (node_squares(sum) || node_squares(value_arithmetic_behind(sum->inputs[0]))))
            seed_norm(hazards, sum, &statistics, &region);
    }

    while (region.pending.count) {
        const Value *value = region.pending.items[--region.pending.count];
        const Node *anchor = region.origin[value->id];
        hazards_protect(hazards, value->producer, anchor);
        add_statistics_read(&region, &statistics, value->producer, anchor);
        EACH_USE (use, value) {
            if (flood_has(&statistics, node_output(use->node, 0)))
                flood_add_results(&region, use->node, anchor);
            else
                protect_join(hazards, use->node, anchor);
        }
    }
}
