/* The protections that cost no time. They follow the cut, so the tensors that it has put in bf16 for the products stay
 * so; what goes back to fp32 are thin layers, and arithmetic that a fusing runtime does in registers anyway. */
#include "passes/amp/facts.h"

#include <math.h>

typedef struct {
    Pass *pass;
    const Facts *facts;
    Rewrite *rewrite;
} Sparer;

static void spare(const Sparer *sparer, Decision *decision, const char *protection, const char *reason) {
    decision->precision = PRECISION_FP32;
    decision->rule = RULE_PROTECTION;
    decision->protection = protection;
    decision->reason = arena_printf(sparer->pass->arena, "%s protection: %s", protection, reason);
    decision->because = NULL;
    decision->is_spared = true;
}

/* A first convolution reads a few colours, and a depthwise one a single channel. Their filters cancel most of what
 * they read, and leave its rounding. Many such filters, or long ones, are too much of the work. */
static bool is_thin(const Node *node) {
    enum { FEW_CHANNELS = 4, MOST_TERMS = 640, MOST_GROUPS = 512 };
    if (node->op != &op_conv || node->inputs[1]->guessed) return false;
    const Shape *weights = &node->inputs[1]->shape;
    return weights->rank > 2 && shape_is_known(weights) && weights->dims[1] <= FEW_CHANNELS &&
           shape_span(weights, 1, weights->rank) <= MOST_TERMS && attribute_int(node, "group", 1) <= MOST_GROUPS;
}

/* In a model with no wider product, these are all that there is to gain. */
static void spare_thin_layers(const Sparer *sparer) {
    const Nodes *nodes = &sparer->facts->nodes;
    bool has_wider = false;
    for (int i = 0; i < nodes->count; i++) {
        const Node *node = nodes->items[i];
        has_wider |= op_has(node, OP_MATMUL_OR_CONV) && !is_thin(node) && !facts_has_few_terms(sparer->facts, node);
    }

    for (int i = 0; has_wider && i < nodes->count; i++) {
        Decision *decision = decision_of(sparer->rewrite, nodes->items[i]);
        if (decision->rule != RULE_DEFAULT_LIST || !decision_demotes(decision) || !is_thin(decision->node)) continue;
        long long channels = decision->node->inputs[1]->shape.dims[1];
        spare(sparer, decision, "thin",
              arena_printf(sparer->pass->arena, "each sum reads only %lld %s", channels,
                           channels == 1 ? "channel" : "channels"));
    }
}

static bool is_free_to_move(const Decision *decision) {
    return decision && decision->rule == RULE_GRAY && decision_demotes(decision) && node_output(decision->node, 0);
}

static bool is_exact(const Constant *constant) {
    enum { MOST_READ = 4096 };
    float floats[MOST_READ];
    const int64_t count = shape_count(&constant->shape);
    if (count > MOST_READ || constant->sparse) return false;
    constant_read(constant, floats);
    for (int64_t i = 0; i < count; i++)
        if (isfinite(floats[i]) && bf16_round(floats[i]) != floats[i]) return false;
    return true;
}

/* A weight that rounding would change, or a number that is worked out from sizes, as the scale of attention is. */
static bool is_parameter(const Facts *facts, Value *operand) {
    if (!operand || operand->type != TYPE_F32) return false;
    const Value *weight = value_source_weight(operand);
    if (weight) return !is_exact(weight->constant);
    if (operand->producer && operand->producer->op == &op_constant_of_shape) return false;
    bool is_number = operand->shape.rank == 0 || operand->shape.rank == 1;
    return facts->fixed[operand->id] ||
           (is_number && flood_has(&facts->positions, operand) && !flood_has(&facts->features, operand));
}

/* NULL if it has none. What only picks or bounds, as Where and Clip do, gives what rounding its result would. */
static const Value *parameter_of(const Sparer *sparer, const Node *node) {
    if (!op_has(node, OP_ADDS | OP_MULTIPLIES | OP_ACTIVATES) && node->op != &op_div) return NULL;
    for (int slot = 0; slot < node->input_count; slot++)
        if (is_parameter(sparer->facts, node->inputs[slot])) return node->inputs[slot];
    return NULL;
}

/* Elementwise nodes of which only the last has a result that others read, so that only that is ever stored. */
typedef struct {
    const Node *last;
    const Decision *with_parameter; /* NULL, or one of them that has */
} Chain;

static Chain *chain_of_readers(Chain *const *chains, const Value *value) {
    Chain *chain = NULL;
    EACH_USE (use, value) {
        if (op_has(use->node, OP_READS_SHAPE)) continue;
        if (!chains[use->node->id] || (chain && chain != chains[use->node->id])) return NULL;
        chain = chains[use->node->id];
    }
    return chain;
}

static Chain **find_chains(const Sparer *sparer) {
    Arena *arena = &sparer->pass->scratch;
    Chain **chains = NEW_ARRAY(arena, Chain *, sparer->rewrite->node_ids);
    for (int i = sparer->rewrite->decisions.count - 1; i >= 0; i--) {
        const Decision *decision = &sparer->rewrite->decisions.items[i];
        const Node *node = decision->node;
        if (!is_free_to_move(decision) || !op_has(node, OP_ELEMENTWISE)) continue;
        Chain *chain = chain_of_readers(chains, node->outputs[0]);
        if (!chain) chain = arena_copy(arena, &(Chain){.last = node}, sizeof *chain);
        if (parameter_of(sparer, node)) chain->with_parameter = decision;
        chains[node->id] = chain;
    }
    return chains;
}

static void spare_with(const Sparer *sparer, Decision *decision, const Decision *other) {
    Arena *arena = sparer->pass->arena;
    spare(sparer, decision, "parameter", arena_printf(arena, "it rounds once with %s", decision_title(other, arena)));
    decision->because = other;
}

/* Where no product or move reads a result that is fp32 now, nothing is gained by rounding it for its readers. */
static void spare_readers(const Sparer *sparer, const Decision *maker) {
    const Value *result = maker->node->outputs[0];
    EACH_USE (use, result) {
        const bool is_light =
            op_has(use->node, OP_ELEMENTWISE | OP_REDUCES) && is_free_to_move(decision_of(sparer->rewrite, use->node));
        if (amp_wanted_in(sparer->rewrite, result, use) == PRECISION_LOW && !is_light) return;
    }
    EACH_USE (use, result) {
        Decision *reader = decision_of(sparer->rewrite, use->node);
        if (!is_free_to_move(reader) || !op_has(use->node, OP_ELEMENTWISE | OP_REDUCES)) continue;
        spare_with(sparer, reader, maker);
    }
}

/* A chain with a parameter rounds once, at its end. Its last node stays if it can, so that all its readers share the
 * bf16 result. */
static void spare_parameters(const Sparer *sparer) {
    Arena *arena = sparer->pass->arena;
    Chain **chains = find_chains(sparer);
    for (int i = 0; i < sparer->rewrite->decisions.count; i++) {
        Decision *decision = &sparer->rewrite->decisions.items[i];
        const Chain *chain = chains[decision->node->id];
        if (!chain || !chain->with_parameter) continue;

        const Value *parameter = parameter_of(sparer, decision->node);
        if (parameter) {
            spare(sparer, decision, "parameter", arena_printf(arena, "rounding would change \"%s\"", parameter->name));
            if (chain->last == decision->node) spare_readers(sparer, decision);
        } else if (chain->last != decision->node || value_sole_reader(decision->node->outputs[0])) {
            spare_with(sparer, decision, chain->with_parameter);
        }
    }
}

static bool is_read_only_in_fp32(const Rewrite *rewrite, const Node *node) {
    bool is_read = false;
    for (int slot = 0; slot < node->output_count; slot++) {
        if (!node->outputs[slot] || node->outputs[slot]->type != TYPE_F32) continue;
        EACH_USE (use, node->outputs[slot]) {
            Precision wanted = amp_wanted_in(rewrite, node->outputs[slot], use);
            if (wanted == PRECISION_LOW) return false;
            is_read |= wanted == PRECISION_FP32;
        }
    }
    return is_read;
}

/* Among the features, a move may be bf16 to halve its bytes, and rounds nothing that was not rounded before it. */
static void spare_unneeded_roundings(const Sparer *sparer) {
    for (int i = sparer->rewrite->decisions.count - 1; i >= 0; i--) {
        Decision *decision = &sparer->rewrite->decisions.items[i];
        const Node *node = decision->node;
        if (!is_free_to_move(decision) || !is_read_only_in_fp32(sparer->rewrite, node)) continue;
        bool computes = op_has(node, OP_ELEMENTWISE) || node->op->precise_operands;
        if (computes || !flood_has(&sparer->facts->features, node->outputs[0]))
            spare(sparer, decision, "residual", "no product needs its result rounded");
    }
}

void amp_spare(Pass *pass) {
    const Sparer sparer = {.pass = pass, .facts = pass->facts, .rewrite = pass->rewrite};
    /* The gradient of a first layer takes four times as long in fp32, and is a long sum that loses little. */
    if (!policy_lifts(pass->policy, "thin") && !pass->is_for_gradients) spare_thin_layers(&sparer);
    if (!policy_lifts(pass->policy, "parameter")) spare_parameters(&sparer);
    if (!policy_lifts(pass->policy, "residual")) spare_unneeded_roundings(&sparer);
}
