/* Products that cost little and lose much: those of a few terms, those that make a choice, and quantised ones. */
#include "passes/amp/hazards.h"

/* In a model with no wider product, these are all that there is to gain. */
void protect_geometry(Hazards *hazards) {
    /* With three more bits, only coordinates that come from outside are at risk. */
    const bool suffices_for_features = hazards->pass->rewrite->format->precision > format_of(TYPE_BF16)->precision;
    bool has_wider = false;
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        has_wider |= op_has(node, OP_MATMUL_OR_CONV) && !facts_has_few_terms(hazards->facts, node);
    }

    Flood flood = flood_create(&hazards->facts->flow);
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        if (!has_wider || !facts_has_few_terms(hazards->facts, node)) continue;
        if (suffices_for_features && flood_has_operand(&hazards->facts->features, node)) continue;
        hazards_protect(hazards, node, node);
        flood_add_operands(&flood, node, node);
    }
    hazards_protect_upstream(hazards, &flood);
}

/* The values, of any type, on which a product or the lookup of a weight depends. */
static Flood find_used(const Hazards *hazards) {
    Flood used = flood_create(&hazards->facts->flow);
    used.takes_integers = true;
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        bool picks_weights = op_has(node, OP_LOOKS_UP) && dtype_is_float(node->inputs[0]->type) &&
                             hazards->facts->fixed[node->inputs[0]->id];
        if (picks_weights || op_has(node, OP_MATMUL_OR_CONV)) flood_add_operands(&used, node, node);
    }
    flood_backward(&used, flood_through_contents, NULL);
    return used;
}

/* A product over a vocabulary is much of a model's work, and no router or codebook is so large. */
static bool scores_a_vocabulary(const Node *product) {
    enum { MOST_CHOICES = 1 << 14 };
    const Shape *shape = &product->outputs[0]->shape;
    return shape->rank > 0 && shape->dims[shape->rank - 1] > MOST_CHOICES;
}

/* Back to the product that makes the scores. What is summed into them, such as a squared length, is no score. */
static bool protect_scoring(void *context, const Node *node, int slot, const Node *origin) {
    (void)slot;
    Search *search = context;
    Hazards *hazards = search->hazards;
    bool is_product = op_has(node, OP_MATMUL_OR_CONV);
    if (is_product && scores_a_vocabulary(node)) return false;
    hazards_protect(hazards, node, origin);
    if (is_product) flood_add_operands(&search->other, node, origin);
    return !is_product && !op_has(node, OP_REDUCES);
}

void protect_choice(Hazards *hazards) {
    Flood used = find_used(hazards), scores = flood_create(&hazards->facts->flow);
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        if (!op_has(node, OP_RANKS)) continue;
        for (int slot = 0; slot < node->output_count; slot++)
            if (flood_has(&used, node->outputs[slot])) flood_add_operands(&scores, node, node);
    }

    Search search = {hazards, flood_create(&hazards->facts->flow)};
    flood_backward(&scores, protect_scoring, &search);
    hazards_protect_upstream(hazards, &search.other);
}

static bool is_dequantized(const Node *product, int slot) {
    const Node *maker = node_input(product, slot) ? value_arithmetic_behind(product->inputs[slot]) : NULL;
    return maker && op_has(maker, OP_DEQUANTIZES);
}

static bool protect_until_quantized(void *context, const Node *node, int slot, const Node *origin) {
    Search *search = context;
    Hazards *hazards = search->hazards;
    (void)slot;
    if (op_has(node, OP_QUANTIZES)) return false;
    bool ends_quantized = flood_has(&search->other, node_output(node, 0));
    if (ends_quantized) hazards_protect(hazards, node, origin);
    return ends_quantized;
}

/* Runtimes turn the nodes between a dequantisation and a quantisation into one integer kernel, unless a cast is in the
 * way. */
void protect_quantized(Hazards *hazards) {
    Flood flood = flood_create(&hazards->facts->flow);
    Search search = {hazards, flood_create(&hazards->facts->flow)};
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        if (op_has(node, OP_MATMUL_OR_CONV) && is_dequantized(node, 0) && is_dequantized(node, 1))
            hazards_protect(hazards, node, node);
        if (op_has(node, OP_DEQUANTIZES)) flood_add_results(&flood, node, node);
        if (op_has(node, OP_QUANTIZES)) flood_add(&search.other, node->inputs[0], node);
    }
    flood_backward(&search.other, flood_through_light_nodes, NULL);

    flood_forward(&flood, protect_until_quantized, &search);
}
