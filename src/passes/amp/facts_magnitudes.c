/* Interval analysis: how large each tensor can be, from the weights, the norms and the activations. */
#include "ops/common.h"
#include "passes/amp/facts.h"
#include "passes/amp/weight_sizes.h"

#include <math.h>

static const Magnitude unknown = {.bound = INFINITY, .likely = 1};

typedef struct {
    const Facts *facts;
    Pass *pass;
} Analysis;

/* An operand that is left out is zero. */
static Magnitude operand(const Analysis *analysis, const Node *node, int slot) {
    const Value *value = node_input(node, slot);
    return value ? analysis->facts->magnitudes[value->id] : (Magnitude){0};
}

static const WeightSizes *weights_in(const Analysis *analysis, const Node *node, int slot) {
    const Value *weight = node_input(node, slot) ? value_source_weight(node->inputs[slot]) : NULL;
    return weight ? weight_sizes_of(analysis->pass, weight->constant) : NULL;
}

static Magnitude at_most(double bound) {
    return (Magnitude){.bound = bound, .likely = 1};
}

static Magnitude plus(Magnitude a, Magnitude b) {
    return (Magnitude){.bound = a.bound + b.bound, .likely = fmax(a.likely, b.likely)};
}

static Magnitude times(Magnitude a, Magnitude b) {
    return (Magnitude){.bound = a.bound && b.bound ? a.bound * b.bound : 0, .likely = a.likely * b.likely};
}

static Magnitude exactly(double size) {
    return (Magnitude){.bound = fabs(size), .likely = fabs(size)};
}

/* Over the operands of the result's type. */
static Magnitude over_data(const Analysis *analysis, const Node *node, bool sums) {
    Magnitude all = {0};
    for (int slot = 0; slot < node->input_count; slot++) {
        if (!node->inputs[slot] || node->inputs[slot]->type != node->outputs[0]->type) continue;
        Magnitude one = operand(analysis, node, slot);
        double larger = fmax(all.bound, one.bound);
        all = plus(all, one);
        if (!sums) all.bound = larger;
    }
    return all;
}

/* The largest sum of sizes among the weights of one result; INFINITY where that does not run along a row or column. */
static double sum_of_weights(const Node *node, int slot, const WeightSizes *sizes) {
    if (node->op == &op_conv && slot == 1) return sizes->row_sum;
    if ((node->op != &op_matmul && node->op != &op_gemm) || node->inputs[slot]->shape.rank != 2) return INFINITY;
    bool is_transposed = attribute_int(node, slot ? "transB" : "transA", 0);
    return (slot == 1) != is_transposed ? sizes->column_sum : sizes->row_sum;
}

/* Whether each row of the left factor is a softmax, so that the result lies among the rows of the right one. */
static bool averages(const Node *node) {
    const Node *maker = node->inputs[0]->producer;
    if (node->op != &op_matmul || !maker || maker->op != &op_softmax) return false;
    int64_t axis = attribute_int(maker, "axis", graph_opset(maker->graph) < 13 ? 1 : -1);
    return axis == -1 || axis == maker->outputs[0]->shape.rank - 1;
}

static Magnitude of_product(const Analysis *analysis, const Node *node) {
    if (averages(node)) return operand(analysis, node, 1);
    double terms = decision_of(analysis->facts->rewrite, node)->terms;
    Magnitude gain = {.bound = terms ? terms : INFINITY, .likely = 1},
              sums = exactly(attribute_float(node, "alpha", 1));
    for (int slot = 0; slot < 2; slot++) {
        const WeightSizes *sizes = weights_in(analysis, node, slot);
        Magnitude factor = operand(analysis, node, slot);
        if (sizes && sizes->peak) {
            factor.likely = sizes->root_mean_square;
            gain.likely = sqrt(fmax(terms, 1));
            gain.bound = fmin(gain.bound, sum_of_weights(node, slot, sizes) / sizes->peak);
        }
        sums = times(sums, factor);
    }
    return plus(times(sums, gain), times(operand(analysis, node, 2), exactly(attribute_float(node, "beta", 1))));
}

/* One of n numbers is at most the root of n times their root mean square. */
static Magnitude of_norm(const Analysis *analysis, const Node *node) {
    const Value *x = node->inputs[0], *scale = node->inputs[1];
    int64_t axis = attribute_int(node, "axis", -1);
    if (axis < 0) axis += x->shape.rank;
    if (!shape_is_known(&x->shape) || axis < 0 || axis >= x->shape.rank) return unknown;
    int64_t length = shape_span(&x->shape, (int)axis, x->shape.rank);
    if (x->guessed && (scale->guessed || shape_count(&scale->shape) != length)) return unknown;
    return plus(times(at_most(sqrt((double)length)), operand(analysis, node, 1)), operand(analysis, node, 2));
}

/* The length of the rows, if the node is x / sqrt(mean(x^2) + epsilon) and a vector of gains follows; else 0. */
static int64_t spelled_norm_length(const Analysis *analysis, const Node *node) {
    const Node *sum = analysis->facts->norm_of[node->id], *gains = value_sole_reader(node->outputs[0]);
    const Node *root = node->inputs[1]->producer;
    if (!sum || sum->op != &op_reduce_mean || !root || root->op != &op_sqrt || !gains || gains->op != &op_mul) return 0;
    const Node *guarded = root->inputs[0]->producer, *square = sum->inputs[0]->producer;
    if (!guarded || guarded->op != &op_add || guarded->inputs[0] != sum->outputs[0] || !node_squares(square) ||
        square->inputs[0] != node->inputs[0])
        return 0;

    const Shape *rows = &node->inputs[0]->shape, *means = &sum->outputs[0]->shape;
    const Value *vector = value_source_weight(gains->inputs[gains->inputs[0] == node->outputs[0]]);
    if (!vector || !shape_is_known(rows) || !shape_is_known(means)) return 0;
    int64_t length = shape_count(&vector->shape);
    return length * shape_count(means) == shape_count(rows) ? length : 0;
}

static Magnitude of_quotient(const Analysis *analysis, const Node *node) {
    const WeightSizes *divisor = weights_in(analysis, node, 1);
    if (divisor && divisor->least) return times(operand(analysis, node, 0), exactly(1 / divisor->least));
    int64_t length = spelled_norm_length(analysis, node);
    return length ? at_most(sqrt((double)length)) : unknown;
}

static Magnitude of_clip(const Analysis *analysis, const Node *node) {
    Magnitude clipped = over_data(analysis, node, false);
    clipped.likely = operand(analysis, node, 0).likely;
    const WeightSizes *low = weights_in(analysis, node, 1), *high = weights_in(analysis, node, 2);
    /* An infinite bound has a peak of zero. Only the lower one is often a true zero. */
    double lowest = NAN;
    if (low && high && high->peak && value_scalar(node->inputs[1], &lowest) && isfinite(lowest))
        clipped.bound = fmin(clipped.bound, fmax(low->peak, high->peak));
    return clipped;
}

static bool is_among(const Node *node, const OpDef *const *ops) {
    while (*ops && *ops != node->op) ops++;
    return *ops;
}

#define IS_AMONG(node, ...) is_among(node, (const OpDef *const[]){__VA_ARGS__, NULL})

static Magnitude of_result(const Analysis *analysis, const Node *node) {
    if (IS_AMONG(node, &op_matmul, &op_gemm, &op_conv, &op_conv_transpose)) return of_product(analysis, node);
    if (IS_AMONG(node, &op_layer_normalization, &op_rms_normalization, &op_simplified_layer_normalization))
        return of_norm(analysis, node);
    if (IS_AMONG(node, &op_softmax, &op_hardmax, &op_lp_normalization)) return at_most(1);
    if (op_has(node, OP_BOUNDED)) return op_has(node, OP_ELEMENTWISE) ? at_most(M_PI) : unknown;

    if (IS_AMONG(node, &op_add, &op_sub, &op_sum)) return over_data(analysis, node, true);
    if (node->op == &op_mul) return times(operand(analysis, node, 0), operand(analysis, node, 1));
    if (node->op == &op_div) return of_quotient(analysis, node);
    if (node->op == &op_clip) return of_clip(analysis, node);
    if (node->op == &op_pow && value_scalar(node->inputs[1], &(double){0}) && operand(analysis, node, 1).bound == 2)
        return times(operand(analysis, node, 0), operand(analysis, node, 0));

    /* None of these gives more than it is given. A scatter may sum. */
    if (op_has(node, OP_CONVERTS) ||
        IS_AMONG(node, &op_relu, &op_gelu, &op_swish, &op_hard_swish, &op_mish, &op_abs, &op_neg, &op_max_pool,
                 &op_average_pool, &op_global_max_pool, &op_global_average_pool, &op_reduce_mean, &op_reduce_max,
                 &op_reduce_min, &op_ms_gelu))
        return operand(analysis, node, 0);
    if (node->op == &op_leaky_relu && fabsf(attribute_float(node, "alpha", 0)) <= 1) return operand(analysis, node, 0);
    if ((op_has(node, OP_MOVES | OP_IDENTITY) && attribute_is(node, "reduction", "none", "none")) ||
        IS_AMONG(node, &op_where, &op_max, &op_min, &op_mean))
        return over_data(analysis, node, false);
    return unknown;
}

/* Ordinary gains are forgotten, or they would compound from layer to layer as they do in no trained network. */
static double unless_ordinary(double likely) {
    return likely > 0x1p9 || (likely > 0 && likely < 0x1p-9) ? likely : 1;
}

static Magnitude derive(const Analysis *analysis, Value *value) {
    if (value->type == TYPE_BOOL) return at_most(1);
    if (value->type == TYPE_U8 || value->type == TYPE_I8) return at_most(UINT8_MAX);
    const Value *weight = value_source_weight(value);
    const Node *node = value->producer;
    const Attribute *fill =
        node && node->op == &op_constant_of_shape ? attribute_get(node, "value", ATTRIBUTE_TENSOR) : NULL;
    const WeightSizes *sizes = weight_sizes_of(analysis->pass, weight ? weight->constant : fill ? fill->tensor : NULL);
    if (sizes) return exactly(sizes->peak);
    if (!dtype_is_float(value->type) || !node || !node->op || value_slot(value)) return unknown;

    Magnitude derived = of_result(analysis, node);
    return (Magnitude){.bound = derived.bound, .likely = unless_ordinary(derived.likely)};
}

void facts_find_magnitudes(Facts *facts, Pass *pass) {
    const Analysis analysis = {.facts = facts, .pass = pass};
    facts->magnitudes = NEW_ARRAY(facts->flow.arena, Magnitude, facts->flow.value_count);
    for (int id = 0; id < facts->flow.value_count; id++) facts->magnitudes[id] = unknown;

    for (int i = 0; i < pass->values.count; i++) {
        Value *value = pass->values.items[i];
        Magnitude magnitude = derive(&analysis, value);
        const double *peak = value_source_weight(value) ? NULL : table_get(&pass->peaks, value->name);
        if (peak) magnitude = (Magnitude){.bound = magnitude.bound, .likely = *peak, .is_measured = true};
        facts->magnitudes[value->id] = magnitude;
    }
}
