/* What a node gains or loses by running on our kernels and not the host's, in nanoseconds on one core.
 *
 * The figures are rounded from single ops timed against ONNX Runtime's CPU provider. They need only tell a model that
 * is mostly products of fixed weights from one that is not. */
#include "base/cores.h"
#include "guest/guest.h"
#include "kernels/cpu.h"
#include "ops/common.h"
#include "ops/upgrade.h"

/* For each multiply-add. Without bf16 instructions we gain only by fusion and prefetching. */
static const double NATIVE_GAIN = 0.008, EMULATED_GAIN = 0.002, PLAIN_PRODUCT_LOSS = 10;
/* For each weight: two bytes fewer to read. */
static const double WEIGHT_GAIN = 0.1;
/* For each element. Streaming kernels are about level with the host's, so theirs stands for the doubt. */
static const double STREAM_LOSS = 0.03, INDEX_LOSS = 1, PLAIN_LOSS = 30, BORDER_LOSS = 0.1;
/* For each step of a recurrence; and for each core, while the host's threads go to sleep, ours start, and back. */
static const double STEP_LOSS = 800, HANDOVER_LOSS = 200e3;

/* A transpose of many axes, such as a shuffle of channels, is a view that its readers have to copy in short runs. */
static bool shuffles(const Node *node) {
    return node->op == &op_transpose && node->inputs[0]->shape.rank > 4;
}

/* A plan computes it once, or makes it a view. */
static bool costs_nothing(const Node *node, const bool *fixed) {
    const Value *result = node_output(node, 0);
    return (node->op->view && !shuffles(node)) || op_has(node, OP_READS_SHAPE) || node_next_body(node, NULL) ||
           (result && (fixed[result->id] || result->known));
}

static bool is_integer(const Value *value) {
    return value && !dtype_is_float(value->type) && value->type != TYPE_BOOL;
}

static bool has_kernel_type(const Node *node, const Value *value) {
    if (!value || value->type == TYPE_F32 || dtype_is_narrow(value->type) || value->type == TYPE_BOOL) return true;
    return is_integer(value) && op_has(node, OP_ELEMENTWISE | OP_CONVERTS | OP_MOVES | OP_RANKS | OP_INDEXES);
}

static bool declines_kernel(const Node *node) {
    const Value *result = node_output(node, 0);
    bool can_tell = result && shape_is_known(&result->shape) && node_can_infer(node) &&
                    !node_needs_upgrade(node, graph_opset(node->graph), NEWEST_OPSET);
    if (!node->op->lower || node->op->expand) return false;
    return can_tell ? !node->op->lower(node, &(KernelSpec){0}) : op_has(node, OP_WINDOWED) && node_output(node, 1);
}

/* The tiles take no transposed convolution, and none of three dimensions. */
static bool meets_reference_loops(const Node *node) {
    return cpu_onednn_is_slow() &&
           (node->op == &op_conv_transpose || (node->op == &op_conv && node->inputs[0]->shape.rank > 4));
}

static bool runs_as_plain_loops(const Node *node) {
    const OpDef *op = node->op;
    if (op_has(node, OP_SWIFT_LOOPS)) return false;
    if (meets_reference_loops(node)) return true;
    if (op_has(node, OP_MATMUL_OR_CONV) && !op_has(node, OP_QUANTIZED))
        return node->inputs[0]->type != TYPE_F32 && !dtype_is_narrow(node->inputs[0]->type);
    if (!op->view && !op->lower && !op->expand && !op->define && op != &op_upsample) return true;
    /* What is defined by other ops takes integers only as indices and lengths. */
    bool fits = has_kernel_type(node, node_input(node, 0)) || (op->define && is_integer(node_input(node, 0)));
    return !fits || !has_kernel_type(node, node_output(node, 0)) || declines_kernel(node);
}

/* Of the grouped convolutions, only depthwise ones of 3x3 are sure to match the host's. */
static bool has_slow_groups(const Node *node) {
    const Value *weights = node_input(node, 1);
    if (attribute_int(node, "group", 1) == 1 || !weights) return false;
    const Shape *shape = &weights->shape;
    return node->op != &op_conv || !shape_equal(shape, &SHAPE(shape->dims[0], 1, 3, 3));
}

static bool is_slow_for_each_element(const Node *node) {
    return op_has(node, OP_INDEXES | OP_RANKS) || is_integer(node_output(node, 0)) || has_slow_groups(node) ||
           shuffles(node);
}

/* Of its largest result, or of its largest operand unless it only picks from that. */
static double elements_of(const Survey *survey, const Node *node, const bool *fixed) {
    double most = 0;
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot]) most = MAX(most, survey->elements[node->outputs[slot]->id]);
    if (op_has(node, OP_LOOKS_UP)) return most;
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && !fixed[node->inputs[slot]->id])
            most = MAX(most, survey->elements[node->inputs[slot]->id]);
    return most;
}

/* Only fixed weights are packed ahead. Others would be rounded and packed in each run, which takes what is gained. */
static void add_product(Costs *costs, const Survey *survey, const Node *node, const bool *fixed, double work) {
    const Value *factor = node_input(node, 1);
    if (!factor || !fixed[factor->id]) factor = node->inputs[0];
    if (!fixed[factor->id]) return;

    double weights = survey->elements[factor->id];
    const Policy *policy = survey->options->policy;
    DType stored = policy ? policy_target(policy) : factor->type;
    bool is_native = stored == TYPE_BF16 && cpu_has_bf16() && !(policy && policy_last(policy, OPTION_WEIGHTS_ONLY));
    costs->gain += work * (is_native ? NATIVE_GAIN : EMULATED_GAIN);
    if (dtype_is_narrow(stored)) costs->gain += weights * WEIGHT_GAIN;
    if (node->op->state_operands && node->inputs[0]->shape.rank > 0)
        costs->loss += (double)node->inputs[0]->shape.dims[0] * STEP_LOSS;
}

void costs_add(Costs *costs, const Survey *survey, const Node *node, const bool *fixed, double work) {
    if (costs_nothing(node, fixed)) return;
    double elements = elements_of(survey, node, fixed);
    if (runs_as_plain_loops(node)) {
        costs->plain_loss += elements * PLAIN_LOSS + work * PLAIN_PRODUCT_LOSS;
        return;
    }

    costs->loss += elements * (is_slow_for_each_element(node) ? INDEX_LOSS : STREAM_LOSS);
    if (op_has(node, OP_MATMUL_OR_CONV)) add_product(costs, survey, node, fixed, work);
}

double costs_of_border(double elements) {
    return HANDOVER_LOSS * cores_allowed() + elements * BORDER_LOSS;
}
