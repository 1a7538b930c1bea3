/* Nodes that can share a kernel become neighbours, each marked with its part. They stay nodes, since a back end may
 * decline the whole and take the parts. */
#include "passes/fuse/internal.h"

static bool spec_of(const Node *node, KernelSpec *spec) {
    *spec = (KernelSpec){0};
    return node && node->op && node->op->lower && node->op->lower(node, spec);
}

/* Whether the node is a Map that only changes between fp32 and bf16. */
static bool is_cast(const Node *node) {
    KernelSpec spec;
    return node->op == &op_map && node->input_count == 1 && spec_of(node, &spec) && map_is_copy(&spec.program) &&
           dtype_is_f32_or_bf16(node->inputs[0]->type) && dtype_is_f32_or_bf16(node->outputs[0]->type) &&
           shape_equal(&node->inputs[0]->shape, &node->outputs[0]->shape);
}

/* Products take any program. Every other kernel that computes takes a cast, as the type of its result. */
static bool can_host(const Value *operand, const Node *map) {
    const Node *node = operand->producer;
    const Value *result = map->outputs[0];
    KernelSpec spec;
    if (value_sole_reader(operand) != map || !spec_of(node, &spec) || op_has(node, OP_ELEMENTWISE | OP_MOVES) ||
        node_output(node, 1))
        return false;
    if (!dtype_is_f32_or_bf16(operand->type) || !dtype_is_f32_or_bf16(result->type) ||
        !shape_equal(&operand->shape, &result->shape))
        return false;
    return spec.kind == KERNEL_MATMUL || spec.kind == KERNEL_CONV || is_cast(map);
}

/* Of the kernels whose results the Map reads, the last takes it. */
static void join_as_epilogue(const Fuser *fuser, Node *map) {
    for (int slot = map->input_count - 1; slot >= 0; slot--) {
        const Value *operand = map->inputs[slot];
        if (fuser_is_fixed(fuser, operand) || !can_host(operand, map)) continue;
        node_move(operand->producer, map);
        map->joins = JOINS_AS_EPILOGUE;
        return;
    }
}

/* The node whose kernel makes the value. */
static Node *host_of(const Value *value) {
    Node *node = value->producer;
    return node && node->joins == JOINS_AS_EPILOGUE ? node->previous : node;
}

/* A norm's result goes on in fp32 to the residual, and in bf16 to the products. It writes both at once. */
static void join_as_second_result(const Fuser *fuser, Node *cast) {
    const Value *operand = node_input(cast, 0);
    KernelSpec spec;
    if (cast->joins || !is_cast(cast) || cast->outputs[0]->type != TYPE_BF16 || operand->type != TYPE_F32 ||
        fuser_is_fixed(fuser, operand))
        return;
    if (!spec_of(host_of(operand), &spec) || spec.kind != KERNEL_NORM || operand->producer->next->joins) return;
    node_move(cast, operand->producer->next);
    cast->joins = JOINS_AS_SECOND_RESULT;
}

/* A depthwise convolution can run the convolution before it a few rows at a time, so that they stay in the cache. */
static void join_as_consumer(const Fuser *fuser, Node *node) {
    KernelSpec own, feeding;
    if (node->op != &op_conv || !spec_of(node, &own) || own.window.groups == 1) return;
    const Value *operand = node->inputs[0];
    Node *feeder = host_of(operand);
    if (value_sole_reader(operand) != node || node->inputs[1] == operand || fuser_is_fixed(fuser, operand) ||
        !spec_of(feeder, &feeding) || feeder->joins || feeding.kind != KERNEL_CONV || feeding.window.groups > 1)
        return;
    node_move(feeder, node);
    node_move(operand->producer, node);
    node->joins = JOINS_AS_CONSUMER;
}

/* A convolution of one pixel can multiply its channels by their gates as it fetches them. */
static void join_after_gate(const Fuser *fuser, Node *node) {
    Node *gating = node->op == &op_conv ? node->inputs[0]->producer : NULL;
    KernelSpec spec;
    if (!gating || gating->op != &op_map || gating->joins || !spec_of(gating, &spec) || !map_is_product(&spec.program))
        return;
    const Shape *weights = input_shape(node, 1);
    if (value_sole_reader(gating->outputs[0]) != node || fuser_is_fixed(fuser, gating->outputs[0]) ||
        !fuser_is_fixed(fuser, node->inputs[1]) || shape_span(weights, 2, weights->rank) != 1 || node->joins)
        return;
    node_move(gating, node);
    node->joins = JOINS_AS_CONSUMER;
}

void fuse_into_kernels(const Fuser *fuser) {
    EACH_NODE (node, fuser->graph)
        if (node->op == &op_map) join_as_epilogue(fuser, node);
    EACH_NODE (node, fuser->graph) {
        join_as_second_result(fuser, node);
        join_as_consumer(fuser, node);
        join_after_gate(fuser, node);
    }
}
