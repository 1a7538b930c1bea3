/* A power of two is exact. So a product that is measured to leave the range has its factors scaled, and its result
 * scaled back where that is free: in a norm, in a later constant or the next weights, and else by a Mul in fp32. */
#include "ops/common.h"
#include "passes/amp/fit.h"
#include "passes/amp/weight_sizes.h"

#include <stdlib.h>

/* So that no scaled number comes near the ends of fp32's range, not even squared in an epsilon. */
enum { LARGEST_EXPONENT = 40, FIRST_BROADCASTING_OPSET = 7 };

typedef struct {
    Pass *pass;
    const FloatFormat *format;
    Values replaced; /* constants that may have lost their last reader */
} Rescaler;

/* NAN if it is neither a constant nor measured. */
static double peak_of(const Rescaler *rescaler, Value *value) {
    const Value *weight = value_source_weight(value);
    const WeightSizes *sizes = weight ? weight_sizes_of(rescaler->pass, weight->constant) : NULL;
    const double *measured = table_get(&rescaler->pass->peaks, value->name);
    if (sizes) return sizes->peak;
    return measured ? *measured : NAN;
}

static Fit fit_of_value(const Rescaler *rescaler, Value *value) {
    return fit_of(rescaler->format, peak_of(rescaler, value), value_source_weight(value) ? 1 : HEADROOM);
}

/* What is too large shrinks no more than it must. What is too small grows well into the range. */
static int best_exponent(Fit fit) {
    if (fit.most < 0) return fit.most;
    return fit.least > 0 ? (fit.least + fit.most) / 2 : 0;
}

static const char *scaled_name(const Value *value) {
    Model *model = value->graph->model;
    return model_fresh_name(model, arena_printf(&model->arena, "%s.scaled", value->name));
}

static void note_peak(const Rescaler *rescaler, const Value *value, double peak) {
    Pass *pass = rescaler->pass;
    if (!isnan(peak)) *table_slot(&pass->peaks, pass->arena, value->name) = arena_copy(pass->arena, &peak, sizeof peak);
}

static Emitter emitter_before(const Rescaler *rescaler, const Node *origin, Node *before) {
    return (Emitter){.graph = origin->graph,
                     .before = before,
                     .origin = origin,
                     .for_file = true,
                     .ignores_misfits = true,
                     .error = rescaler->pass->error};
}

static Value *emit_factor(Emitter *emitter, Value *value, int exponent) {
    return EMIT(emitter, mul, value, emit_typed_number(emitter, TYPE_F32, ldexp(1, exponent)));
}

static void scale_operand(Rescaler *rescaler, Node *node, int slot, int exponent) {
    Value *operand = node_input(node, slot), *scaled;
    if (!operand || !exponent) return;
    const Value *weight = value_source_weight(operand);
    if (weight) {
        scaled = graph_add_initializer(weight->graph, scaled_name(weight),
                                       constant_scaled(node_arena(node), weight->constant, exponent));
        PUSH(&rescaler->pass->scratch, rescaler->replaced, operand);
    } else {
        Emitter emitter = emitter_before(rescaler, node, node);
        scaled = emit_factor(&emitter, operand, exponent);
        note_peak(rescaler, scaled, ldexp(peak_of(rescaler, operand), exponent));
    }
    node_set_input(node, slot, scaled);
}

/* A scaled tensor does not keep the name of the true one. Its producer keeps its label. */
static void rename_scaled(const Rescaler *rescaler, Value *value, int exponent) {
    double peak = peak_of(rescaler, value);
    value->producer->name = node_label(value->producer);
    value->name = scaled_name(value);
    note_peak(rescaler, value, ldexp(peak, exponent));
}

static bool can_scale(const Rescaler *rescaler, Value *constant) {
    return constant && value_source_weight(constant) && peak_of(rescaler, constant) < ldexp(1, 2 * LARGEST_EXPONENT);
}

static bool is_scalable_product(const Node *node) {
    bool is_linear = node->op == &op_matmul || node->op == &op_gemm || node->op == &op_conv ||
                     node->op == &op_conv_transpose || (node->op == &op_einsum && node->input_count == 2);
    return is_linear && graph_opset(node->graph) >= FIRST_BROADCASTING_OPSET;
}

static bool is_blind_to_scale(const Node *node) {
    bool is_norm = node->op == &op_layer_normalization || node->op == &op_rms_normalization ||
                   node->op == &op_simplified_layer_normalization || node->op == &op_instance_normalization ||
                   node->op == &op_group_normalization;
    return is_norm && node->output_count == 1 && !attributes_have_references(node);
}

/* Makes the reader give its true result from an operand that is scaled. False if it cannot. */
static bool absorb(Rescaler *rescaler, const Use *use, int exponent) {
    Node *node = use->node;
    if (!use->slot && is_blind_to_scale(node)) {
        float epsilon = attribute_float(node, "epsilon", 1e-5F), scaled = ldexpf(epsilon, 2 * exponent);
        if (epsilon && !isnormal(scaled)) return false;
        attribute_set_float(node, "epsilon", scaled);
        return true;
    }
    bool divides = node->op == &op_div && !use->slot;
    bool multiplies = (node->op == &op_mul || is_scalable_product(node)) && use->slot < 2;
    if ((!divides && !multiplies) || !can_scale(rescaler, node->inputs[1 - use->slot])) return false;
    scale_operand(rescaler, node, 1 - use->slot, divides ? exponent : -exponent);
    return true;
}

/* Makes the reader's result scaled as its operand is. False if it cannot. */
static bool hand_on(Rescaler *rescaler, const Use *use, int exponent) {
    Node *node = use->node;
    if (node->op == &op_add && can_scale(rescaler, node->inputs[1 - use->slot])) {
        scale_operand(rescaler, node, 1 - use->slot, exponent);
        return true;
    }
    return !use->slot && node->output_count == 1 &&
           (node->op->view || node->op == &op_relu || node->op == &op_leaky_relu || node->op == &op_prelu ||
            node->op == &op_max_pool || node->op == &op_average_pool || node->op == &op_global_average_pool);
}

/* Its one use, if that is by a node that the user has not named. */
static const Use *free_use(const Rescaler *rescaler, const Value *value) {
    const Decision *reader = decision_of(rescaler->pass->rewrite, value_sole_reader(value));
    return reader && reader->node->op && reader->rule != RULE_NAME && !value->uses->next ? value->uses : NULL;
}

static void undo_in_fp32(const Rescaler *rescaler, Value *value, int exponent) {
    Node *producer = value->producer;
    Value *scaled = graph_add_value(value->graph, value->name);
    scaled->type = value->type;
    node_set_output(producer, 0, scaled);
    rename_scaled(rescaler, scaled, exponent);

    Emitter emitter = emitter_before(rescaler, producer, producer->next);
    node_set_output(emit_factor(&emitter, scaled, -exponent)->producer, 0, value);
}

/* Returns where it was undone. */
static const char *undo(Rescaler *rescaler, Value *value, int exponent) {
    Arena *arena = rescaler->pass->arena;
    for (const Use *use; (use = free_use(rescaler, value)); value = use->node->outputs[0]) {
        bool is_absorbed = absorb(rescaler, use, exponent);
        if (!is_absorbed && !hand_on(rescaler, use, exponent)) break;
        rename_scaled(rescaler, value, exponent);
        if (is_absorbed) return decision_title(decision_of(rescaler->pass->rewrite, use->node), arena);
    }
    undo_in_fp32(rescaler, value, exponent);
    return arena_printf(arena, "a Mul that gives \"%s\"", value->name);
}

/* The right factor, which is the weights as a rule, takes as much of the result's exponent as it can. */
static bool choose_exponents(const Fit *fits, int *exponents) {
    int whole = best_exponent(fits[2]);
    exponents[1] = MAX(fits[1].least, MIN(whole - best_exponent(fits[0]), fits[1].most));
    exponents[0] = whole - exponents[1];
    if (!fit_admits(fits[0], exponents[0])) exponents[0] = best_exponent(fits[0]);
    whole = exponents[0] + exponents[1];
    return fit_admits(fits[2], whole) && MAX(abs(whole), MAX(abs(exponents[0]), abs(exponents[1]))) <= LARGEST_EXPONENT;
}

static bool rescale(Rescaler *rescaler, const Decision *decision) {
    Node *node = decision->node;
    Value *tensors[] = {node->inputs[0], node->inputs[1], node->outputs[0]}, *misfit = NULL;
    Fit fits[COUNT_OF(tensors)];
    for (int i = 0; i < COUNT_OF(tensors); i++) {
        if (isnan(peak_of(rescaler, tensors[i]))) return false;
        fits[i] = fit_of_value(rescaler, tensors[i]);
        if (!fit_admits(fits[i], 0)) misfit = tensors[i];
    }
    Rescaling rescaling = {.product = decision->label};
    if (!misfit || !choose_exponents(fits, rescaling.exponents)) return false;

    Arena *arena = rescaler->pass->arena;
    rescaling.reason = arena_printf(arena, "\"%s\" peaks at %.3g", misfit->name, peak_of(rescaler, misfit));
    int whole = rescaling.exponents[0] + rescaling.exponents[1];
    scale_operand(rescaler, node, 0, rescaling.exponents[0]);
    scale_operand(rescaler, node, 1, rescaling.exponents[1]);
    scale_operand(rescaler, node, 2, whole);
    if (whole) rescaling.undoing = undo(rescaler, node->outputs[0], whole);
    PUSH(arena, rescaler->pass->rewrite->rescalings, rescaling);
    return true;
}

bool amp_rescale(Pass *pass) {
    const Rewrite *rewrite = pass->rewrite;
    Rescaler rescaler = {.pass = pass, .format = rewrite->format};
    bool any = false;
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        if (decision_demotes(decision) && is_scalable_product(decision->node)) any |= rescale(&rescaler, decision);
    }
    amp_drop_unread(pass, &rescaler.replaced);
    return any;
}
