/* Sums that rounding harms: long ones, in which each update may be lost, and those whose terms may cancel. */
#include "passes/amp/hazards.h"

/* A product starts afresh, and a norm or a squashing function forgets how its operand was rounded. */
static bool keeps_roundings(void *context, const Node *node, int slot, const Node *origin) {
    (void)slot;
    (void)origin;
    const Hazards *hazards = context;
    return !op_has(node, OP_MATMUL_OR_CONV | OP_BOUNDED) && !hazards->normalizes[node->id];
}

static bool updates(const Node *node) {
    return op_has(node, OP_ADDS | OP_MULTIPLIES);
}

static void add_feedback(const Node *node, Flood *read, Flood *written) {
    if (!node->op || !node->op->control.feedback) return;
    EACH_BODY (body, node) {
        for (int i = 0; i < body->inputs.count; i++) {
            int output = node->op->control.feedback(node, i);
            if (output == UNKNOWN) continue;
            flood_add(read, body->inputs.items[i], node);
            flood_add(written, node_input(body->sink, output), node);
        }
    }
}

/* The updates on the way from a loop's state to its next one. So too from an input to an output, which the
 * caller may feed back. */
static void seed_carried(Hazards *hazards, Flood *seeds) {
    Flood read = flood_create(&hazards->flow), written = flood_create(&hazards->flow);
    const Graph *graph = hazards->pass->model->graph;
    for (int i = 0; i < graph->inputs.count; i++) flood_add(&read, graph->inputs.items[i], graph->sink);
    flood_add_operands(&written, graph->sink, graph->sink);
    for (int i = 0; i < hazards->nodes.count; i++) add_feedback(hazards->nodes.items[i], &read, &written);
    flood_forward(&read, keeps_roundings, hazards);
    flood_backward(&written, keeps_roundings, hazards);

    for (int i = 0; i < hazards->nodes.count; i++) {
        const Node *node = hazards->nodes.items[i];
        Value *result = node_output(node, 0);
        if (updates(node) && flood_has(&read, result) && flood_has(&written, result)) flood_add(seeds, result, node);
    }
}

/* The updates that end a long chain of them. */
static void seed_chains(Hazards *hazards, Flood *seeds) {
    /* Above the longest activation that exporters spell out, and the six residual sums of a stage of ResNet-50. */
    enum { MOST_UPDATES = 16 };
    int *lengths = NEW_ARRAY(hazards->flow.arena, int, hazards->flow.value_count);
    for (int i = 0; i < hazards->nodes.count; i++) {
        const Node *node = hazards->nodes.items[i];
        if (!keeps_roundings(hazards, node, 0, node)) continue;
        int length = 0;
        for (int slot = 0; slot < node->input_count; slot++)
            if (hazards_is_data(hazards, node->inputs[slot])) length = MAX(length, lengths[node->inputs[slot]->id]);
        if (updates(node)) length++;

        for (int slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot]) lengths[node->outputs[slot]->id] = length;
        if (updates(node) && length > MOST_UPDATES) flood_add_results(seeds, node, node);
    }
}

void protect_state(Hazards *hazards) {
    Flood seeds = flood_create(&hazards->flow);
    seed_carried(hazards, &seeds);
    seed_chains(hazards, &seeds);
    hazards_protect_upstream(hazards, &seeds);
}

/* Rounding waits until a product needs it. The cut would round before a sum wherever the tensors are smaller there, and
 * what is left of two large terms would be their rounding errors. */
void protect_difference(Hazards *hazards) {
    Flood rounded = flood_create(&hazards->flow), terms = flood_create(&hazards->flow);
    for (int i = 0; i < hazards->nodes.count; i++) {
        const Node *node = hazards->nodes.items[i];
        Precision precision = hazards_precision(hazards, node);
        if (precision == PRECISION_BF16 && !op_has(node, OP_MOVES)) flood_add_results(&rounded, node, node);
        if (precision != PRECISION_GRAY) continue;

        bool has_exact_term = false;
        for (int slot = 0; slot < node->input_count; slot++) {
            Value *operand = node->inputs[slot];
            if (!op_has(node, OP_ADDS) || !hazards_is_data(hazards, operand) || flood_has(&rounded, operand)) continue;
            has_exact_term = true;
            flood_add(&terms, operand, node);
        }
        if (has_exact_term) hazards_protect(hazards, node, node);
        else if (flood_has_operand(&rounded, node)) flood_add_results(&rounded, node, node);
    }
    hazards_protect_upstream(hazards, &terms);
}
