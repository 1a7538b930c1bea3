/* The ops that fusion makes. Their reference is the graph that they replaced, so they have no `eval`. */
#include "ops/common.h"

/* The fusion pass sets a fused node's type and its spec. */
static bool fused_lower(const Node *node, KernelSpec *spec) {
    *spec = *node->annotations.spec;
    return true;
}

/* A constant of one element that became an instruction may have given the result more axes, which it keeps. */
static bool map_infer(Node *node, Error *error) {
    Shape shape = {.rank = node->outputs[0]->shape.rank};
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = 1;
    for (int slot = 0; slot < node->input_count; slot++)
        if (!shape_broadcast(&shape, input_shape(node, slot), error)) return false;
    set_shape(node, 0, shape);
    return true;
}

static bool attention_infer(Node *node, Error *error) {
    const int64_t *q = input_shape(node, ATTENTION_QUERIES)->dims, *k = input_shape(node, ATTENTION_KEYS)->dims;
    bool are_few = q[2] <= FEW_QUERIES;
    if (attribute_int(node, "few_queries", are_few) != are_few) return FAIL(error, "it was fused for other sizes");
    set_shape(node, 0, SHAPE(MAX(q[0], k[0]), MAX(q[1], k[1]), q[2], input_shape(node, ATTENTION_VALUES)->dims[3]));
    return true;
}

static double attention_work(const Node *node) {
    const Shape *out = &node->outputs[0]->shape, *keys = input_shape(node, 1);
    return (double)shape_span(out, 0, 3) * (double)keys->dims[3] * (double)(keys->dims[2] + out->dims[3]);
}

static bool append_infer(Node *node, Error *error) {
    return op_concat.infer(node, error);
}

const OpDef op_map = {.name = "Map", .traits = OP_INTERNAL | OP_ELEMENTWISE, .infer = map_infer, .lower = fused_lower};

const OpDef op_fused_attention = {
    .name = "FusedAttention",
    .traits = OP_INTERNAL | OP_MATMUL_OR_CONV,
    .infer = attention_infer,
    .work = attention_work,
    .lower = fused_lower,
};

/* A Concat whose first operand has room to grow, and becomes its result. The runtime copies in only the others. */
const OpDef op_append = {.name = "Append", .traits = OP_INTERNAL | OP_MOVES, .infer = append_infer};

static bool toeplitz_infer(Node *node, Error *error) {
    (void)error;
    Shape shape = *input_shape(node, 0);
    const int64_t rows = shape_count(input_shape(node, 1));
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] -= rows - 1;
    set_shape(node, 0, shape);
    return true;
}

static bool toeplitz_view(const Node *node, int slot, Layout *layout) {
    const int last = layout->shape.rank - 1;
    layout->shape = node->outputs[slot]->shape;
    layout->strides[last - 1] = -layout->strides[last];
    layout->offset += (layout->shape.dims[last - 1] - 1) * layout->strides[last];
    return true;
}

/* Matrices whose elements depend on their diagonal alone. The first operand, [..., 1, rows + columns - 1], has one for
 * each diagonal, from the lowest on. The second has an element for each row. */
const OpDef op_toeplitz = {
    .name = "Toeplitz",
    .traits = OP_INTERNAL | OP_MOVES,
    .types = types_like_input_by_default,
    .infer = toeplitz_infer,
    .view = toeplitz_view,
};
