/* Matrix products on oneDNN. */
#include "kernels/onednn/matrix.h"

bool matrix_is_plain(Layout *layout) {
    int rank = layout->shape.rank;
    const int64_t *dims = layout->shape.dims;
    int64_t *strides = layout->strides;
    bool by_rows = dims[rank - 1] == 1 ? dims[rank - 2] == 1 || strides[rank - 2] > 0 : strides[rank - 1] == 1;
    int inner = by_rows ? rank - 1 : rank - 2, outer = by_rows ? rank - 2 : rank - 1;
    if (dims[inner] == 1) strides[inner] = 1;
    if (dims[outer] == 1) strides[outer] = dims[inner];
    bool plain = strides[inner] == 1 && strides[outer] >= dims[inner];

    /* Batch axes must nest in their own order, outside the matrix. */
    int64_t span = strides[outer] * dims[outer];
    for (int axis = rank - 3; axis >= 0; axis--) {
        if (dims[axis] == 1) strides[axis] = span;
        plain &= strides[axis] == span;
        span *= dims[axis];
    }
    return plain;
}

bool matmul_build(Primitive *primitive, const_dnnl_memory_desc_t a, const_dnnl_memory_desc_t b,
                  const_dnnl_memory_desc_t bias, const Layout *result, bool tolerate_slow) {
    const_dnnl_memory_desc_t c = primitive_describe(primitive, result);
    if (!a || !b || !c ||
        !primitive_build(primitive,
                         dnnl_matmul_primitive_desc_create(&primitive->description, primitive->engine, a, b, bias, c,
                                                           primitive->attributes),
                         tolerate_slow))
        return false;

    primitive_bind(primitive, DNNL_ARG_SRC, 0, NULL);
    primitive_bind(primitive, DNNL_ARG_WEIGHTS, 1, NULL);
    primitive_bind(primitive, DNNL_ARG_DST, FROM_RESULT, NULL);
    return true;
}

/* Settles how the operand lies, and returns it as oneDNN sees it, in `shape`. */
static Layout choose_layout(Layout *operand, DType type, const Shape *shape, bool as_it_lies) {
    Layout seen = *operand;
    bool plain = as_it_lies && layout_reshape(&seen, shape) && matrix_is_plain(&seen);
    if (!plain || (type != seen.type && !layout_is_compact(&seen))) {
        *operand = layout_dense(type, &operand->shape);
        seen = layout_dense(type, shape);
    }
    seen.type = operand->type = type;
    return seen;
}

static Shape with_rank(const Shape *shape, int rank) {
    Shape wide = {.rank = rank};
    for (int axis = 0, own = shape->rank - rank; axis < rank; axis++, own++)
        wide.dims[axis] = own < 0 ? 1 : shape->dims[own];
    return wide;
}

static Shape as_one_matrix(const Shape *shape) {
    return SHAPE(shape_span(shape, 0, shape->rank - 1), shape->dims[shape->rank - 1]);
}

static Primitive *build(const KernelRequest *request, Kernel *kernel, Attempt attempt) {
    Layout *a = &kernel->operands[0], *b = &kernel->operands[1];
    Layout *result = &kernel->results[0];
    int rank = result->shape.rank, bias = NO_OPERAND;
    /* Against one matrix, a batch is only more rows. */
    bool flat = shape_span(&b->shape, 0, b->shape.rank - 2) == 1, packs = flat && request->operands[1].fixed;
    Shape a_shape = flat ? as_one_matrix(&a->shape) : with_rank(&a->shape, rank);
    Shape b_shape = flat ? as_one_matrix(&b->shape) : with_rank(&b->shape, rank);
    Shape c_shape = flat ? as_one_matrix(&result->shape) : result->shape;
    *result = layout_dense(primitive_result_type(result, attempt), &result->shape);
    Layout a_seen = choose_layout(a, attempt.type, &a_shape, attempt.as_they_lie),
           c_seen = layout_dense(result->type, &c_shape);
    Layout b_seen = choose_layout(b, attempt.type, &b_shape, attempt.as_they_lie || packs);

    Primitive *primitive = primitive_open(kernel);
    if (!post_ops_add(request, kernel, primitive, attempt, &c_seen, c_shape.rank - 1, rank - 1, &bias)) return NULL;
    Shape row = with_rank(&SHAPE(c_shape.dims[c_shape.rank - 1]), c_shape.rank);
    Layout bias_seen = layout_dense(TYPE_F32, &row);
    if (!matmul_build(
            primitive, primitive_describe(primitive, &a_seen),
            packs ? primitive_describe_any(primitive, attempt.type, &b_shape) : primitive_describe(primitive, &b_seen),
            bias == NO_OPERAND ? NULL : primitive_describe(primitive, &bias_seen), &c_seen, attempt.tolerate_slow))
        return NULL;
    if (bias != NO_OPERAND) primitive_bind(primitive, DNNL_ARG_BIAS, bias, NULL);
    return !packs || primitive_request_packing(kernel, primitive, 1, &b_seen) ? primitive : NULL;
}

bool onednn_matmul_create(const KernelRequest *request, Kernel *kernel) {
    return primitive_try_forms(request, kernel, build);
}
