/* Rounding a wave adds noise to every bin of its spectrum, and a logarithm then shows the quiet bins, which are all
 * noise. So a filter bank stays fp32: the linear steps whose magnitude goes into a logarithm. */
#include "passes/amp/hazards.h"

static bool is_no_activation(void *context, const Node *node, int slot, const Node *origin) {
    (void)slot;
    (void)origin;
    const Hazards *hazards = context;
    /* The scaling in a norm is by a magnitude too, but makes none. */
    return !op_has(node, OP_ACTIVATES | OP_BOUNDED | OP_LOGARITHM) && !hazards->facts->normalizes[node->id];
}

static Flood find_magnitudes(Hazards *hazards) {
    Flood magnitudes = flood_create(&hazards->facts->flow);
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        if ((node_squares(node) || op_has(node, OP_RECTIFIES)) && flood_has_operand(&hazards->facts->features, node))
            flood_add_results(&magnitudes, node, node);
    }
    flood_forward(&magnitudes, is_no_activation, hazards);
    return magnitudes;
}

static bool protect_filter_bank(void *context, const Node *node, int slot, const Node *origin) {
    Search *search = context;
    Hazards *hazards = search->hazards;
    /* On a magnitude, a clamp is the floor that keeps the logarithm finite. Elsewhere it is an activation. */
    bool clamps_features = op_has(node, OP_CLAMPS) && !flood_has(&search->other, node->outputs[slot]);
    if (clamps_features || !is_no_activation(hazards, node, slot, origin)) return false;
    hazards_protect(hazards, node, origin);
    return true;
}

void protect_spectrum(Hazards *hazards) {
    Flood flood = flood_create(&hazards->facts->flow);
    Search search = {hazards, find_magnitudes(hazards)};
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        if (!op_has(node, OP_LOGARITHM) || !flood_has_operand(&search.other, node)) continue;
        hazards_protect(hazards, node, node);
        flood_add_operands(&flood, node, node);
    }
    flood_backward(&flood, protect_filter_bank, &search);
}
