/* A predicted length is rounded to a whole number, so the least error before that can change the size of an output. */
#include "passes/amp/hazards.h"

static bool is_integer_arithmetic(void *context, const Node *node, int slot, const Node *origin) {
    Search *search = context;
    (void)origin;
    bool rounds = op_has(node, OP_CONVERTS) && value_is_integer(node->outputs[slot]);
    if (rounds && flood_has(&search->hazards->facts->deep_features, node->inputs[0]))
        flood_add(&search->other, node->inputs[0], node);
    return value_is_integer(node->outputs[slot]) && node->op && !op_is_dynamic(node->op) &&
           !op_has(node, OP_READS_SHAPE | OP_RANKS);
}

/* All that the features are made of which become sizes. */
static Flood find_predictors(Hazards *hazards) {
    const Facts *facts = hazards->facts;
    Flood sizes = flood_create(&facts->flow);
    Search search = {hazards, flood_create(&facts->flow)};
    sizes.takes_integers = search.other.takes_integers = true;
    for (int i = 0; i < facts->nodes.count; i++) {
        const Node *node = facts->nodes.items[i];
        for (int slot = 0; node->op && slot < node->input_count; slot++)
            if (slots_have(node->op->shape_operands, slot)) flood_add(&sizes, node->inputs[slot], node);
    }
    flood_backward(&sizes, is_integer_arithmetic, &search);
    flood_backward(&search.other, flood_through_contents, NULL);
    return search.other;
}

/* It applies where the length is what the rest of the model works on. After a ranking, as of a detector's boxes, sizes
 * are at the mercy of near-ties in any precision. */
void protect_length(Hazards *hazards) {
    const Facts *facts = hazards->facts;
    Flood predictors = find_predictors(hazards);
    int within = 0, beyond = 0;
    for (int i = 0; i < facts->nodes.count; i++) {
        const Node *node = facts->nodes.items[i];
        bool predicts = flood_has(&predictors, node_output(node, 0));
        if (predicts && op_has(node, OP_RANKS)) return;
        if (op_has(node, OP_MATMUL_OR_CONV)) ++*(predicts ? &within : &beyond);
    }
    if (!within || !beyond) return;

    for (int i = 0; i < facts->nodes.count; i++) {
        const Node *node = facts->nodes.items[i];
        if (flood_has(&predictors, node_output(node, 0)))
            hazards_protect(hazards, node, predictors.origin[node->outputs[0]->id]);
    }
}
