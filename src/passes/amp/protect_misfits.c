/* Tensors that are known, measured or likely to be too large or too small for a short range. */
#include "passes/amp/fit.h"
#include "passes/amp/hazards.h"

static Fit fit_of_value(const Hazards *hazards, Value *value) {
    const FloatFormat *format = hazards->pass->rewrite->format;
    const Magnitude *magnitude = &hazards->facts->magnitudes[value->id];
    bool is_weight = value_source_weight(value);
    if (hazards->pass->rewrite->weights_only && !is_weight) return fit_of(format, 0, 1);
    Fit fit = fit_of(format, magnitude->likely, magnitude->bound <= format->largest || is_weight ? 1 : HEADROOM);
    /* A single number has no smaller neighbours, and protect_epsilons sees to it. */
    if (is_weight && shape_count(&value->shape) == 1) fit.least = MIN(fit.least, 0);
    return fit;
}

/* What is small beside the sum that it joins may vanish, and a bound may become infinite. */
static bool misfits_as_operand(Fit fit, const Use *use) {
    const Node *node = use->node;
    if (use_ignores_precision(use) || (op_has(node, OP_CLAMPS) && use->slot)) return false;
    bool is_added = op_has(node, OP_ADDS) || (node->op && slots_have(node->op->addend_operands, use->slot));
    return fit.most < 0 || (fit.least > 0 && !is_added);
}

static bool is_measured(const Hazards *hazards, const Node *node) {
    return node_output(node, 0) && hazards->facts->magnitudes[node->outputs[0]->id].is_measured;
}

static void protect(Hazards *hazards, const Node *node, Value *value) {
    const Pass *pass = hazards->pass;
    if (!node || node_is_sink(node) || hazards->protections[node->id].name) return;
    if (pass->will_rescale && op_has(node, OP_MATMUL_OR_CONV) && is_measured(hazards, node)) return;

    const Magnitude *magnitude = &hazards->facts->magnitudes[value->id];
    const char *verb = magnitude->is_measured ? "on the samples peaks at" : "is likely to reach";
    if (value_source_weight(value)) verb = "peaks at";
    const char *fault = magnitude->likely < 1 ? "which is too small for" : "which leaves too little room in";
    hazards->protections[node->id] = (Protection){
        .name = hazards->name,
        .reason = arena_printf(pass->arena, "%s protection: \"%s\" %s %.3g, %s %s", hazards->name, value->name, verb,
                               magnitude->likely, fault, pass->rewrite->format->name),
        .anchor = node,
    };
}

static bool is_shown_to_fit(const Hazards *hazards, const Value *value) {
    if (!value || value->type != TYPE_F32) return true;
    const Magnitude *magnitude = &hazards->facts->magnitudes[value->id];
    return magnitude->is_measured || magnitude->bound <= hazards->pass->rewrite->format->largest;
}

void protect_misfits(Hazards *hazards) {
    const Values *values = &hazards->pass->values;
    for (int i = 0; i < values->count; i++) {
        Value *value = values->items[i];
        Fit fit = fit_of_value(hazards, value);
        if (value->type != TYPE_F32 || fit_admits(fit, 0)) continue;
        if (!value_source_weight(value)) protect(hazards, value->producer, value);
        EACH_USE (use, value)
            if (misfits_as_operand(fit, use)) protect(hazards, use->node, value);
    }
}

void hazards_mark_unproven(const Hazards *hazards) {
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        if (!op_has(node, OP_MATMUL_OR_CONV)) continue;
        bool fits = is_shown_to_fit(hazards, node_output(node, 0));
        for (int slot = 0; slot < node->input_count; slot++) fits &= is_shown_to_fit(hazards, node->inputs[slot]);
        decision_of(hazards->pass->rewrite, node)->is_unproven = !fits;
    }
}
