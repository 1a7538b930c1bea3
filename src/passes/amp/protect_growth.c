/* What the structure shows to leave a short range, though its operands and its final results are ordinary: squares,
 * exponentials, long sums, counts, and what an epsilon keeps from zero. Each stays fp32 until it is tamed. */
#include "ops/common.h"
#include "passes/amp/hazards.h"
#include "passes/amp/weight_sizes.h"

static bool is_proven(const Hazards *hazards, const Value *value) {
    return value && hazards->facts->magnitudes[value->id].bound <= hazards->pass->rewrite->format->largest;
}

static bool sums_many(const Node *node) {
    enum { FEW = 64 };
    if (node->op != &op_reduce_sum && node->op != &op_reduce_l1 && node->op != &op_reduce_prod) return false;
    const Value *terms = node->inputs[0], *sums = node->outputs[0];
    if (terms->guessed || !shape_is_known(&terms->shape) || !shape_is_known(&sums->shape)) return true;
    return shape_count(&terms->shape) > FEW * shape_count(&sums->shape);
}

static bool grows(const Node *node) {
    return (node_squares(node) && node->op != &op_reduce_l2) || sums_many(node) || node->op == &op_exp ||
           node->op == &op_expm1 || node->op == &op_sinh || node->op == &op_cosh || node->op == &op_reciprocal;
}

static bool protect_until_tamed(void *context, const Node *node, int slot, const Node *origin) {
    Hazards *hazards = context;
    if (op_has(node, OP_READS_SHAPE) || is_proven(hazards, node->inputs[slot])) return false;
    bool is_product = op_has(node, OP_MATMUL_OR_CONV);
    /* A product is worth more than a doubt, so there a measurement decides. */
    if (!is_product || !hazards->facts->magnitudes[node->inputs[slot]->id].is_measured)
        hazards_protect(hazards, node, origin);
    return !is_product && !op_has(node, OP_BOUNDED | OP_LOGARITHM) && !hazards->facts->normalizes[node->id] &&
           node->op != &op_sqrt && node->op != &op_div;
}

void protect_growth(Hazards *hazards) {
    Flood flood = flood_create(&hazards->facts->flow);
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        if (!node->op || !grows(node) || !facts_is_data(hazards->facts, node->outputs[0]) ||
            is_proven(hazards, node->outputs[0]))
            continue;
        hazards_protect(hazards, node, node);
        flood_add_results(&flood, node, node);
    }
    flood_forward(&flood, protect_until_tamed, hazards);
}

static bool protect_counting(void *context, const Node *node, int slot, const Node *origin) {
    Hazards *hazards = context;
    if (op_has(node, OP_READS_SHAPE | OP_MATMUL_OR_CONV) || is_proven(hazards, node->inputs[slot])) return false;
    hazards_protect(hazards, node, origin);
    return !op_has(node, OP_BOUNDED) && !flood_has(&hazards->facts->features, node_output(node, 0));
}

/* Up to where they meet the features. A cast of integers may be a mask, which must cost no product its format. */
void protect_counts(Hazards *hazards) {
    Flood flood = flood_create(&hazards->facts->flow);
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        bool counts =
            op_has(node, OP_MAKES_POSITIONS) || (op_has(node, OP_CONVERTS) && value_is_integer(node->inputs[0]));
        if (!counts || node->outputs[0]->type != TYPE_F32 || is_proven(hazards, node->outputs[0])) continue;
        hazards_protect(hazards, node, node);
        flood_add_results(&flood, node, node);
    }
    flood_forward(&flood, protect_counting, hazards);
}

/* A vector that is added is a bias, whose small entries do no harm by vanishing. */
static bool has_vanishing_operand(Hazards *hazards, const Node *node) {
    if (!op_has(node, OP_ELEMENTWISE)) return false;
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *weight = node->inputs[slot] ? value_source_weight(node->inputs[slot]) : NULL;
        const WeightSizes *sizes = weight ? weight_sizes_of(hazards->pass, weight->constant) : NULL;
        if (!sizes || (shape_count(&weight->shape) > 1 && node->op != &op_div)) continue;
        if (sizes->least && sizes->least < hazards->pass->rewrite->format->smallest_normal) return true;
    }
    float floor = node->op == &op_clip ? attribute_float(node, "min", 0) : 0;
    return floor > 0 && floor < hazards->pass->rewrite->format->smallest_normal;
}

static bool protect_until_divided(void *context, const Node *node, int slot, const Node *origin) {
    (void)slot;
    if (op_has(node, OP_READS_SHAPE | OP_MATMUL_OR_CONV)) return false;
    hazards_protect(context, node, origin);
    return op_has(node, OP_MOVES | OP_CONVERTS) || node->op == &op_sqrt;
}

void protect_epsilons(Hazards *hazards) {
    Flood flood = flood_create(&hazards->facts->flow);
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        if (!has_vanishing_operand(hazards, node)) continue;
        hazards_protect(hazards, node, node);
        flood_add_results(&flood, node, node);
    }
    flood_forward(&flood, protect_until_divided, hazards);
}
