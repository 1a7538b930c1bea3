/* Sums and their kin over whole axes. Every one accumulates wide and rounds once. */
#include "ops/common.h"

#include <stdlib.h>

/* A reduction is after(fold(before(x))). With `before` or `after`, floats expand into those ops around a sum. */
typedef struct {
    Reduction fold;
    Exact (*before)(DType type, Exact x);
    double (*after)(double x);
    const OpDef *before_op, *after_op;
} Reducer;

static bool reduced_axes(const Node *node, unsigned *mask, Error *error) {
    IntList axes;
    int rank = input_shape(node, 0)->rank;
    if (!node_operand_ints(node, 1, &axes, error) || !axes_check(&axes, rank, mask, error)) return false;
    if (!axes.count && !attribute_int(node, "noop_with_empty_axes", 0)) *mask = (1U << rank) - 1;
    return true;
}

static unsigned axes_of(const Node *node) {
    unsigned mask = 0;
    reduced_axes(node, &mask, &(Error){0});
    return mask;
}

static Shape reduced_shape(const Shape *in, unsigned mask, bool keep) {
    Shape shape = SCALAR_SHAPE;
    for (int axis = 0; axis < in->rank; axis++)
        if (keep || !(mask >> axis & 1)) shape.dims[shape.rank++] = mask >> axis & 1 ? 1 : in->dims[axis];
    return shape;
}

static bool reduce_infer(Node *node, Error *error) {
    unsigned mask;
    if (!reduced_axes(node, &mask, error)) return false;
    set_shape(node, 0, reduced_shape(input_shape(node, 0), mask, attribute_int(node, "keepdims", 1)));
    return true;
}

static double reduced_count(const Node *node) {
    return (double)shape_count(input_shape(node, 0)) / (double)shape_count(&node->outputs[0]->shape);
}

static Exact fold_of_nothing(const Node *node, DType type) {
    Reduction fold = ((const Reducer *)node->op->family)->fold;
    if (fold == REDUCE_SUM || fold == REDUCE_MEAN) return node->op == &op_reduce_prod;
    if (dtype_is_float(type)) return fold == REDUCE_MAX ? -INFINITY : INFINITY;
    return fold == REDUCE_MAX ? exact_lowest(type) : exact_highest(type);
}

static Exact fold_in(const Node *node, DType type, Exact total, Exact x) {
    const Reducer *reducer = node->op->family;
    if (reducer->fold == REDUCE_MAX) return isnan(x) || x > total ? x : total;
    if (reducer->fold == REDUCE_MIN) return isnan(x) || x < total ? x : total;
    if (node->op == &op_reduce_prod) return exact_multiply(type, total, x);
    return exact_add(type, total, reducer->before ? reducer->before(type, x) : x);
}

static bool reduce_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    const Reducer *reducer = node->op->family;
    /* What ends in a root or a logarithm is no integer on the way. */
    DType type = reducer->after ? TYPE_F64 : in->type;
    Shape kept = reduced_shape(&in->shape, axes_of(node), true);
    int64_t count = shape_count(&kept);
    Arena scratch = {0};
    Tensor room = {TYPE_U8, SHAPE(count, sizeof(Exact)), NULL};
    if (!tensor_allocate(&room, &scratch, error)) return false;

    Exact *totals = room.data;
    for (int64_t i = 0; i < count; i++) totals[i] = fold_of_nothing(node, type);
    EACH_INDEX (index, &in->shape) {
        Exact *total = &totals[shape_offset(&kept, index.at, kept.rank)];
        *total = fold_in(node, type, *total, exact_get(in, index.flat));
    }
    for (int64_t i = 0; i < count; i++) {
        Exact total = reducer->fold == REDUCE_MEAN ? exact_divide(type, totals[i], reduced_count(node)) : totals[i];
        exact_set(out, i, reducer->after ? reducer->after((double)total) : total);
    }
    arena_free(&scratch);
    return true;
}

static Value *apply(Emitter *emitter, const OpDef *op, Value *value) {
    return op ? emit_end(emitter, emit_begin(emitter, op, op == &op_mul ? 2 : 1, (Value *[]){value, value})) : value;
}

static bool reduce_expand(Emitter *emitter, Node *node) {
    const Reducer *reducer = node->op->family;
    Value *value = node->inputs[0], *largest = NULL;
    if (!dtype_is_f32_or_bf16(value->type) || !shape_count(&value->shape)) return false;

    value = emit_widen(emitter, value);
    if (reducer->before_op == &op_exp) {
        /* Shifted by the largest element, so that nothing overflows; and that is made finite, so that -inf stays. */
        largest = EMIT(emitter, clip, emit_reduce(emitter, &op_reduce_max, value, axes_of(node)),
                       emit_number(emitter, value, -3e38), emit_number(emitter, value, 3e38));
        value = EMIT(emitter, sub, value, largest);
    }

    value = apply(emitter, reducer->after_op,
                  emit_reduce(emitter, &op_reduce_sum, apply(emitter, reducer->before_op, value), axes_of(node)));
    if (largest) value = EMIT(emitter, add, value, largest);
    emit_replace(emitter, node->outputs[0],
                 attribute_int(node, "keepdims", 1) ? value : emit_squeeze(emitter, value, axes_of(node)));
    return true;
}

static bool reduce_lower(const Node *node, KernelSpec *spec) {
    *spec = (KernelSpec){KERNEL_REDUCE, .reduction = ((const Reducer *)node->op->family)->fold, .axes = axes_of(node)};
    return true;
}

static void reduce_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    Reduction fold = ((const Reducer *)node->op->family)->fold;
    Value *x = node->inputs[0];
    Shape kept = reduced_shape(&x->shape, axes_of(node), true);
    Value *spread = emit_reshape(emitter, dy[0], kept);
    if (fold == REDUCE_SUM || fold == REDUCE_MEAN) {
        dx[0] = emit_expand(emitter, emit_scale(emitter, spread, fold == REDUCE_MEAN ? 1 / reduced_count(node) : 1),
                            x->shape);
        return;
    }

    /* Ties share the gradient. */
    spread = emit_widen(emitter, spread);
    Value *chosen =
        emit_cast(emitter, EMIT(emitter, equal, x, emit_reshape(emitter, node->outputs[0], kept)), spread->type);
    dx[0] = EMIT(emitter, mul, chosen,
                 EMIT(emitter, div, spread, emit_reduce(emitter, &op_reduce_sum, chosen, axes_of(node))));
}

static Exact square(DType type, Exact x) {
    return exact_multiply(type, x, x);
}

static Exact magnitude(DType type, Exact x) {
    (void)type;
    return fabsl(x);
}

static Exact exponential(DType type, Exact x) {
    (void)type;
    return exp((double)x);
}

/* clang-format off */
#define REDUCER(title, axes_since, more_traits, ...) \
    .name = (title), .traits = OP_REDUCES | OP_EXPANDS_ALIKE | (more_traits), .shape_operands = SLOT(1), .infer = reduce_infer, \
    .eval = reduce_eval, .upgrades = {{axes_since, {"axes"}}}, .family = &(const Reducer){__VA_ARGS__}
#define PLAIN .lower = reduce_lower, .grad = reduce_grad
#define COMPOSED .expand = reduce_expand

const OpDef op_reduce_sum = {REDUCER("ReduceSum", 13, 0, REDUCE_SUM), PLAIN};
const OpDef op_reduce_mean = {REDUCER("ReduceMean", 18, 0, REDUCE_MEAN), PLAIN};
const OpDef op_reduce_max = {REDUCER("ReduceMax", 18, 0, REDUCE_MAX), PLAIN, .amp = AMP_GRAY};
const OpDef op_reduce_min = {REDUCER("ReduceMin", 18, 0, REDUCE_MIN), PLAIN, .amp = AMP_GRAY};
const OpDef op_reduce_prod = {REDUCER("ReduceProd", 18, 0, REDUCE_SUM)};
const OpDef op_reduce_l1 = {REDUCER("ReduceL1", 18, 0, REDUCE_SUM, magnitude, NULL, &op_abs), COMPOSED};
const OpDef op_reduce_l2 = {REDUCER("ReduceL2", 18, OP_SQUARES, REDUCE_SUM, square, sqrt, &op_mul, &op_sqrt), COMPOSED};
const OpDef op_reduce_sum_square = {REDUCER("ReduceSumSquare", 18, OP_SQUARES, REDUCE_SUM, square, NULL, &op_mul),
                                    COMPOSED};
const OpDef op_reduce_log_sum = {REDUCER("ReduceLogSum", 18, 0, REDUCE_SUM, NULL, log, NULL, &op_log), COMPOSED};
const OpDef op_reduce_log_sum_exp = {REDUCER("ReduceLogSumExp", 18, 0, REDUCE_SUM, exponential, log, &op_exp, &op_log), COMPOSED};
/* clang-format on */

static unsigned spatial_axes(const Node *node) {
    return ((1U << input_shape(node, 0)->rank) - 1) & ~3U;
}

static bool global_pool_infer(Node *node, Error *error) {
    set_shape(node, 0, reduced_shape(input_shape(node, 0), spatial_axes(node), true));
    return node_require_rank(node, 0, 2, MAX_RANK, error);
}

static bool global_pool_expand(Emitter *emitter, Node *node) {
    emit_replace(emitter, node->outputs[0],
                 emit_reduce(emitter, node->op->family, node->inputs[0], spatial_axes(node)));
    return true;
}

#define GLOBAL_POOL(title, reduction)                                                                                  \
    .name = (title), .aliases = "pool2d pooling", .amp = AMP_GRAY, .paddle = AMP_GRAY,                                 \
    .traits = OP_REDUCES | OP_EXPANDS_ALIKE, .infer = global_pool_infer, .expand = global_pool_expand,                 \
    .family = (reduction)

const OpDef op_global_average_pool = {GLOBAL_POOL("GlobalAveragePool", &op_reduce_mean)};
const OpDef op_global_max_pool = {GLOBAL_POOL("GlobalMaxPool", &op_reduce_max)};
