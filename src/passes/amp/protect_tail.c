/* After the last product bf16 gains nothing, and rounding there reaches outputs and rankings undiluted. */
#include "passes/amp/hazards.h"

static bool is_not_ranking(void *context, const Node *node, int slot, const Node *origin) {
    (void)context;
    (void)slot;
    (void)origin;
    return !op_has(node, OP_RANKS);
}

static bool protect_last_arithmetic(void *context, const Node *node, int slot, const Node *origin) {
    Search *search = context;
    Hazards *hazards = search->hazards;
    if (op_has(node, OP_MATMUL_OR_CONV)) return false;
    /* A product that also reads the result would round it anyway; but near its bound, a squashed score is all ties. */
    bool ties_matter = op_has(origin, OP_RANKS) || op_has(node, OP_BOUNDED);
    if (op_has(node, OP_CONVERTS) && node->inputs[0]->type == TYPE_F32 && dtype_is_narrow(node->outputs[0]->type))
        return true;
    if (flood_has(&search->other, node->outputs[slot]) && !ties_matter) return false;
    hazards_protect(hazards, node, origin);
    return true;
}

/* `end` ranks its operands, or is the graph's sink. */
static void seed_end(Hazards *hazards, const Node *end, const Flood *after_products, Flood *flood) {
    for (int slot = 0; slot < end->input_count; slot++) {
        if (!flood_has(after_products, end->inputs[slot])) continue;
        hazards_protect(hazards, end, end);
        flood_add(flood, end->inputs[slot], end);
    }
}

void protect_tail(Hazards *hazards) {
    Flood after_products = flood_create(&hazards->facts->flow), flood = flood_create(&hazards->facts->flow);
    Search search = {hazards, flood_create(&hazards->facts->flow)};
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        if (!op_has(node, OP_MATMUL_OR_CONV)) continue;
        flood_add_results(&after_products, node, node);
        flood_add_operands(&search.other, node, node);
    }
    flood_forward(&after_products, flood_everywhere, NULL);
    flood_backward(&search.other, is_not_ranking, NULL);

    for (int i = 0; i < hazards->facts->nodes.count; i++)
        if (op_has(hazards->facts->nodes.items[i], OP_RANKS))
            seed_end(hazards, hazards->facts->nodes.items[i], &after_products, &flood);
    seed_end(hazards, hazards->pass->model->graph->sink, &after_products, &flood);
    flood_backward(&flood, protect_last_arithmetic, &search);
}
