/* MatMul, and Gemm, which expands into it. */
#include "ops/common.h"

/* A vector counts as one row on the left, and as one column on the right. */
static Shape as_matrix(const Node *node, int slot) {
    const Shape *shape = input_shape(node, slot);
    if (shape->rank != 1) return *shape;
    return slot ? SHAPE(shape->dims[0], 1) : SHAPE(1, shape->dims[0]);
}

static bool matmul_infer(Node *node, Error *error) {
    if (!node_require_rank(node, 0, 1, MAX_RANK, error) || !node_require_rank(node, 1, 1, MAX_RANK, error))
        return false;
    Shape a = as_matrix(node, 0), b = as_matrix(node, 1);
    int64_t rows = a.dims[a.rank - 2], columns = b.dims[b.rank - 1];
    bool fits = a.dims[a.rank - 1] == b.dims[b.rank - 2];
    a.rank -= 2;
    b.rank -= 2;
    if (!fits || !shape_broadcast(&a, &b, error))
        return FAIL(error, "cannot multiply %s by %s", shape_text(input_shape(node, 0)).text,
                    shape_text(input_shape(node, 1)).text);
    if (input_shape(node, 0)->rank > 1) a.dims[a.rank++] = rows;
    if (input_shape(node, 1)->rank > 1) a.dims[a.rank++] = columns;
    set_shape(node, 0, a);
    return true;
}

/* Of a Gemm. A vector is never transposed. */
static bool transposes_a(const Node *node) {
    return attribute_int(node, "transA", 0) && input_shape(node, 0)->rank > 1;
}

static double matmul_work(const Node *node) {
    const Shape *a = input_shape(node, 0);
    return (double)shape_count(&node->outputs[0]->shape) * (double)a->dims[a->rank - (transposes_a(node) ? 2 : 1)];
}

static bool matmul_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)node, (void)error;
    int rank = out->shape.rank;
    int64_t depth = in->shape.dims[in->shape.rank - 1], columns = out->shape.dims[rank - 1];
    EACH_INDEX (index, &out->shape) {
        Index in_a = index, in_b = index;
        in_a.at[rank - 1] = in_b.at[rank - 2] = 0;
        int64_t a = shape_offset(&in[0].shape, in_a.at, rank), b = shape_offset(&in[1].shape, in_b.at, rank);
        Exact sum = 0;
        for (int64_t k = 0; k < depth; k++)
            sum = exact_add(in->type, sum,
                            exact_multiply(in->type, exact_get(&in[0], a + k), exact_get(&in[1], b + k * columns)));
        exact_set(out, index.flat, sum);
    }
    return true;
}

/* The other hooks see no vectors. */
static bool matmul_expand(Emitter *emitter, Node *node) {
    if (input_shape(node, 0)->rank > 1 && input_shape(node, 1)->rank > 1) return false;
    bool row = input_shape(node, 0)->rank == 1, column = input_shape(node, 1)->rank == 1;
    Value *product = emit_product(emitter, row ? emit_unsqueeze(emitter, node->inputs[0], 1U << 0) : node->inputs[0],
                                  column ? emit_unsqueeze(emitter, node->inputs[1], 1U << 1) : node->inputs[1]);
    if (emitter->failed) return true;
    unsigned last = 1U << (product->shape.rank - 1);
    emit_replace(emitter, node->outputs[0],
                 emit_squeeze(emitter, product, (row ? last >> 1 : 0) | (column ? last : 0)));
    return true;
}

static bool matmul_lower(const Node *node, KernelSpec *spec) {
    (void)node;
    spec->kind = KERNEL_MATMUL;
    return true;
}

static Value *stack_rows(Emitter *emitter, Value *value) {
    int last = value->shape.rank - 1;
    return emit_reshape(emitter, value, SHAPE(shape_span(&value->shape, 0, last), value->shape.dims[last]));
}

static void matmul_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    Value *a = node->inputs[0], *b = node->inputs[1], *g = emit_cast(emitter, dy[0], a->type);
    dx[0] = emit_sum_to(emitter, emit_product(emitter, g, emit_swap_last_two(emitter, b)), a->shape);
    if (b->shape.rank == 2) {
        /* The sum over the batch joins the product's own. */
        a = stack_rows(emitter, a);
        g = stack_rows(emitter, g);
    }
    dx[1] = emit_sum_to(emitter, emit_product(emitter, emit_swap_last_two(emitter, a), g), b->shape);
}

const OpDef op_matmul = {
    .name = "MatMul",
    .aliases = "matmul_v2 bmm dot batch_dot",
    .amp = AMP_LOW,
    .paddle = AMP_LOW,
    .traits = OP_MATMUL_OR_CONV | OP_EXPANDS_ALIKE,
    .infer = matmul_infer,
    .work = matmul_work,
    .eval = matmul_eval,
    .expand = matmul_expand,
    .lower = matmul_lower,
    .grad = matmul_grad,
};

static bool gemm_infer(Node *node, Error *error) {
    if (!node_require_rank(node, 0, 1, MAX_RANK, error) || !node_require_rank(node, 1, 2, 2, error)) return false;
    const Shape *a = input_shape(node, 0), *b = input_shape(node, 1);
    bool turn_a = transposes_a(node), turn_b = attribute_int(node, "transB", 0);
    if (a->dims[a->rank - (turn_a ? 2 : 1)] != b->dims[turn_b ? 1 : 0])
        return FAIL(error, "cannot multiply %s%s by %s%s", turn_a ? "transposed " : "", shape_text(a).text,
                    turn_b ? "transposed " : "", shape_text(b).text);
    Shape shape = *a;
    if (turn_a) shape.dims[a->rank - 2] = a->dims[a->rank - 1];
    shape.dims[a->rank - 1] = b->dims[turn_b ? 0 : 1];
    Shape with_bias = shape;
    set_shape(node, 0, shape);
    return !node_input(node, 2) ||
           (shape_broadcast(&with_bias, input_shape(node, 2), error) && shape_equal(&with_bias, &shape)) ||
           FAIL(error, "a bias of shape %s does not fit the product, %s", shape_text(input_shape(node, 2)).text,
                shape_text(&shape).text);
}

static bool gemm_expand(Emitter *emitter, Node *node) {
    Value *a = node->inputs[0], *b = node->inputs[1];
    float beta = attribute_float(node, "beta", 1);
    if (transposes_a(node)) a = emit_swap_last_two(emitter, a);
    if (attribute_int(node, "transB", 0)) b = emit_swap_last_two(emitter, b);
    Value *result = emit_scale(emitter, emit_product(emitter, a, b), attribute_float(node, "alpha", 1));
    if (node_input(node, 2) && beta != 0)
        result = EMIT(emitter, add, result, emit_scale(emitter, emit_widen(emitter, node->inputs[2]), beta));
    emit_replace(emitter, node->outputs[0], result);
    return true;
}

const OpDef op_gemm = {
    .name = "Gemm",
    .aliases = "fc linear fully_connected",
    .amp = AMP_LOW,
    .paddle = AMP_LOW,
    .traits = OP_MATMUL_OR_CONV | OP_EXPANDS_ALIKE,
    .addend_operands = SLOT(2),
    .infer = gemm_infer,
    .work = matmul_work,
    .expand = gemm_expand,
    .upgrades = {{7, .dropped = {"broadcast"}}},
};
