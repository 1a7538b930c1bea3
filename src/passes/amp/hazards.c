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

static bool keeps_magnitude(void *context, const Node *node, int slot, const Node *origin) {
    (void)context;
    (void)slot;
    (void)origin;
    return !op_has(node, OP_MATMUL_OR_CONV | OP_BOUNDED);
}

/* A product of positions, or with as few terms as coordinates have, only scales them: it makes no features. */
static bool only_scales(const Hazards *hazards, const Node *node) {
    enum { MOST_COORDINATES = 4 };
    const Value *result = node_output(node, 0);
    for (int slot = 0; slot < node->input_count; slot++)
        if (flood_has(&hazards->positions, node->inputs[slot])) return true;
    return result && shape_is_known(&result->shape) && node_input(node, 0) && shape_is_known(&node->inputs[0]->shape) &&
           decision_of(hazards->pass->rewrite, node)->work <= MOST_COORDINATES * (double)shape_count(&result->shape);
}

void hazards_classify(Hazards *hazards) {
    hazards->positions = flood_create(&hazards->flow);
    hazards->features = flood_create(&hazards->flow);
    for (int i = 0; i < hazards->nodes.count; i++) {
        const Node *node = hazards->nodes.items[i];
        if (op_has(node, OP_MAKES_POSITIONS) || (op_has(node, OP_CONVERTS) && value_is_integer(node->inputs[0])))
            flood_add_results(&hazards->positions, node, node);
    }

    flood_forward(&hazards->positions, keeps_magnitude, NULL);
    for (int i = 0; i < hazards->nodes.count; i++) {
        const Node *node = hazards->nodes.items[i];
        if (op_has(node, OP_MATMUL_OR_CONV) && !only_scales(hazards, node))
            flood_add_results(&hazards->features, node, node);
    }
    flood_forward(&hazards->features, flood_everywhere, NULL);
}

bool hazards_is_positional(const Hazards *hazards, const Value *value) {
    return value && dtype_is_float(value->type) &&
           (flood_has(&hazards->positions, value) || !flood_has(&hazards->features, value));
}
