/* Our own ops for the estimate of errors. Moments gives, of two tensors of one shape, the sum of their products and the
 * sum of those products' squares; in standard ops the six for each node would be most of the graph. Tap hands on a
 * result and meters its error, also where no output can reach, as in a loop. */
#include "ops/common.h"
#include "ops/meter.h"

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

static bool tap_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    const float *result = in[0].data, *difference = in[1].data;
    Meter meter = *node->annotations.meter;
    int64_t count = shape_count(&out->shape);
    for (int64_t i = 0; i < count; i++) {
        meter.squares += (double)result[i] * result[i];
        meter.error_squares += (double)difference[i] * difference[i];
    }
    *node->annotations.meter = meter;
    tensor_copy(out, 0, in, 0, count);
    return true;
}

const OpDef op_tap = {.name = "Tap",
                      .traits = OP_INTERNAL,
                      .types = types_like_input_by_default,
                      .infer = infer_like_input,
                      .eval = tap_eval};
