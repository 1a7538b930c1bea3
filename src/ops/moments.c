/* Moments, which is ours: of two tensors of one shape, the sum of their products and the sum of those products'
 * squares. The estimate of errors takes six for each node, which in standard ops would be most of its graph. */
#include "ops/common.h"

static void moments_types(Node *node) {
    set_type(node, 0, TYPE_F32);
}

static bool moments_infer(Node *node, Error *error) {
    set_shape(node, 0, SHAPE(2));
    return shape_equal(input_shape(node, 0), input_shape(node, 1)) || FAIL(error, "its operands differ in shape");
}

static bool moments_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)node;
    (void)error;
    double sum = 0, squares = 0;
    for (int64_t i = 0; i < shape_count(&in->shape); i++) {
        double product = tensor_get(&in[0], i) * tensor_get(&in[1], i);
        sum += product;
        squares += product * product;
    }
    tensor_set(out, 0, sum);
    tensor_set(out, 1, squares);
    return true;
}

static bool moments_lower(const Node *node, KernelSpec *spec) {
    (void)node;
    spec->kind = KERNEL_MOMENTS;
    return true;
}

const OpDef op_moments = {
    .name = "Moments",
    .traits = OP_INTERNAL,
    .types = moments_types,
    .infer = moments_infer,
    .eval = moments_eval,
    .lower = moments_lower,
};
