/* Sums that rounding harms: long ones, in which each update may be lost, and those whose terms may cancel. */
#include "passes/amp/hazards.h"

/* A product starts afresh, and a norm or a squashing function forgets how its operand was rounded. */
static bool keeps_roundings(void *context, const Node *node, int slot, const Node *origin) {
    (void)slot;
    (void)origin;
    const Hazards *hazards = context;
    return !op_has(node, OP_MATMUL_OR_CONV | OP_BOUNDED) && !hazards->facts->normalizes[node->id];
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

static bool starts_from(const Node *node, const Flood *states) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->op && slots_have(node->op->state_operands, slot) && flood_has(states, node->inputs[slot]))
            return true;
    return false;
}

/* The updates on the way from a loop's state to its next one. So too from an input to an output, which the
 * caller may feed back. */
static void seed_carried(Hazards *hazards, Flood *seeds) {
    Flood read = flood_create(&hazards->facts->flow), written = flood_create(&hazards->facts->flow);
    const Graph *graph = hazards->pass->model->graph;
    for (int i = 0; i < graph->inputs.count; i++) flood_add(&read, graph->inputs.items[i], graph->sink);
    flood_add_operands(&written, graph->sink, graph->sink);
    for (int i = 0; i < hazards->facts->nodes.count; i++) add_feedback(hazards->facts->nodes.items[i], &read, &written);
    flood_forward(&read, keeps_roundings, hazards);
    flood_backward(&written, keeps_roundings, hazards);

    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        Value *result = node_output(node, 0);
        if (updates(node) && flood_has(&read, result) && flood_has(&written, result)) flood_add(seeds, result, node);
        /* The state of a bf16 recurrence is fp32 within a run, but would be rounded from each to the next. */
        if (starts_from(node, &read)) hazards_protect(hazards, node, node);
    }
}

static int longest_chain_into(const Hazards *hazards, const Node *node, const int *lengths) {
    int longest = 0;
    for (int slot = 0; slot < node->input_count; slot++)
        if (facts_is_data(hazards->facts, node->inputs[slot])) longest = MAX(longest, lengths[node->inputs[slot]->id]);
    return longest;
}

/* The updates that end a long chain of them. */
static void seed_chains(Hazards *hazards, Flood *seeds) {
    /* Above the longest activation that exporters spell out, and the six residual sums of a stage of ResNet-50. */
    enum { MOST_UPDATES = 16 };
    int *lengths = NEW_ARRAY(hazards->facts->flow.arena, int, hazards->facts->flow.value_count);
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        if (!keeps_roundings(hazards, node, 0, node)) continue;
        int length = longest_chain_into(hazards, node, lengths) + updates(node);
        for (int slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot]) lengths[node->outputs[slot]->id] = length;
        if (updates(node) && length > MOST_UPDATES) flood_add_results(seeds, node, node);
    }
}

/* A norm that is spelled out in single ops subtracts and sums nearly equal numbers. */
void protect_norm(Hazards *hazards) {
    const Facts *facts = hazards->facts;
    for (int i = 0; i < facts->nodes.count; i++) {
        const Node *node = facts->nodes.items[i];
        if (facts->norm_of[node->id]) hazards_protect(hazards, node, facts->norm_of[node->id]);
    }
}

void protect_state(Hazards *hazards) {
    Flood seeds = flood_create(&hazards->facts->flow);
    seed_carried(hazards, &seeds);
    seed_chains(hazards, &seeds);
    hazards_protect_upstream(hazards, &seeds);
}

typedef struct {
    Flood rounded; /* what bf16 nodes make, and the gray nodes after them */
    Flood raw;     /* inputs and protected results, and the gray nodes on them alone */
} Origins;

/* Beside a rounded term, another that some fp32 op has made may as well be rounded too. A raw one can be of any size.
 */
static bool has_exact_terms(const Hazards *hazards, const Origins *origins, const Node *node) {
    bool has_data = false;
    for (int slot = 0; slot < node->input_count; slot++) has_data |= facts_is_data(hazards->facts, node->inputs[slot]);
    return has_data && (!flood_has_operand(&origins->rounded, node) || flood_has_operand(&origins->raw, node));
}

static void pass_origins_on(const Hazards *hazards, Origins *origins, const Node *node) {
    Precision precision = hazards_precision(hazards, node);
    bool is_gray = precision == PRECISION_GRAY;
    if ((precision == PRECISION_LOW && !op_has(node, OP_MOVES)) ||
        (is_gray && flood_has_operand(&origins->rounded, node)))
        flood_add_results(&origins->rounded, node, node);
    else if (facts_is_data(hazards->facts, node_output(node, 0)) &&
             (hazards->protections[node->id].name || (is_gray && flood_has_operand(&origins->raw, node))))
        flood_add_results(&origins->raw, node, node);
}

/* Rounding waits until a product needs it. The cut would round before a sum wherever the tensors are smaller there, and
 * what is left of two large terms would be their rounding errors. */
void protect_difference(Hazards *hazards) {
    Origins origins = {flood_create(&hazards->facts->flow), flood_create(&hazards->facts->flow)};
    Flood terms = flood_create(&hazards->facts->flow);
    const Graph *graph = hazards->pass->model->graph;
    origins.raw.takes_integers = true;
    for (int i = 0; i < graph->inputs.count; i++)
        if (!graph->inputs.items[i]->constant) flood_add(&origins.raw, graph->inputs.items[i], graph->sink);

    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        Precision precision = hazards_precision(hazards, node);
        if (precision == PRECISION_GRAY && op_has(node, OP_ADDS) && has_exact_terms(hazards, &origins, node)) {
            hazards_protect(hazards, node, node);
            for (int slot = 0; slot < node->input_count; slot++)
                if (!flood_has(&origins.rounded, node->inputs[slot])) flood_add(&terms, node->inputs[slot], node);
        }
        pass_origins_on(hazards, &origins, node);
    }
    hazards_protect_upstream(hazards, &terms);
}
