/* Convolution and its gradients on oneDNN. Activations are channels-last, which its fastest kernels choose for
 * themselves, and weights lie as it likes. */
#include "kernels/onednn/onednn.h"

enum { X, WEIGHTS, BIAS, MOST_DIMENSIONS = 3 };

/* The arguments that all three primitives share. */
typedef struct {
    Primitive *primitive;
    dnnl_memory_desc_t x, y, weights, bias;
    dnnl_dims_t dilations;
    const Window *window;
    Layout plain_weights;
} Problem;

#define GEOMETRY(problem)                                                                                              \
    (problem).window->strides, (problem).dilations, (problem).window->pad_begin, (problem).window->pad_end

static dnnl_memory_desc_t activation(Primitive *primitive, Layout *layout, DType type) {
    *layout = layout_channels_last(type, &layout->shape);
    return primitive_describe(primitive, layout);
}

static Problem pose(Kernel *kernel, Layout *x, DType x_type, Layout *y, DType y_type, Layout *weights,
                    DType weight_type) {
    Problem problem = {primitive_open(kernel), .window = &kernel->spec->window};
    problem.x = activation(problem.primitive, x, x_type);
    problem.y = activation(problem.primitive, y, y_type);
    for (int axis = 0; axis < problem.window->rank; axis++)
        problem.dilations[axis] = problem.window->dilations[axis] - 1;

    /* Groups are an axis of their own, in front. */
    Shape seen = weights->shape;
    if (problem.window->groups > 1) {
        memmove(seen.dims + 1, seen.dims, (size_t)seen.rank++ * sizeof *seen.dims);
        seen.dims[0] = problem.window->groups;
        seen.dims[1] /= problem.window->groups;
    }

    *weights = layout_dense(weight_type, &weights->shape);
    problem.plain_weights = layout_dense(weights->type, &seen);
    problem.weights = primitive_describe_any(problem.primitive, weight_type, &seen);
    return problem;
}

static void describe_bias(Problem *problem, const Layout *y) {
    Layout bias = layout_dense(TYPE_F32, &SHAPE(y->shape.dims[1]));
    problem->bias = primitive_describe(problem->primitive, &bias);
}

/* On AVX512-BF16, oneDNN 3.13 gives wrong sums or crashes for some volumes that are thinner than the window. */
static bool is_thinner_than_window(const Kernel *kernel) {
    const Window *window = &kernel->spec->window;
    return window->rank == MOST_DIMENSIONS &&
           kernel->operands[X].shape.dims[2] <= (window->size[0] - 1) * window->dilations[0];
}

/* oneDNN reads bf16 channels in pairs. The last of an odd number then meets the next group's first, times zero, and
 * takes over its NaN. Depthwise convolutions have a kernel of their own. */
static bool pairs_across_groups(const Kernel *kernel) {
    int64_t groups = kernel->spec->window.groups;
    int64_t read = kernel->operands[0].shape.dims[1] / groups, written = kernel->results[0].shape.dims[1] / groups;
    return groups > 1 && read % 2 && read * written > 1;
}

static Primitive *build_forward(const KernelRequest *request, Kernel *kernel, Attempt attempt) {
    if (attempt.type == TYPE_BF16 && (is_thinner_than_window(kernel) || pairs_across_groups(kernel))) return NULL;
    Layout *y = &kernel->results[0];
    Problem problem = pose(kernel, &kernel->operands[X], attempt.type, y, primitive_result_type(y, attempt),
                           &kernel->operands[WEIGHTS], attempt.type);
    Primitive *primitive = problem.primitive;
    int bias = NO_OPERAND;
    if (kernel->operands[BIAS].type) kernel->operands[bias = BIAS] = layout_dense(TYPE_F32, &SHAPE(y->shape.dims[1]));
    if (!post_ops_add(request, kernel, primitive, attempt, y, 1, 1, &bias)) return NULL;

    if (bias != NO_OPERAND) describe_bias(&problem, y);
    dnnl_status_t status = dnnl_convolution_forward_primitive_desc_create(
        &primitive->description, primitive->engine, dnnl_forward_inference, dnnl_convolution_direct, problem.x,
        problem.weights, problem.bias, problem.y, GEOMETRY(problem), primitive->attributes);
    if (!primitive_build(primitive, status, attempt.tolerate_slow)) return NULL;

    primitive_bind(primitive, DNNL_ARG_SRC, X, NULL);
    primitive_bind(primitive, DNNL_ARG_WEIGHTS, WEIGHTS, NULL);
    primitive_bind(primitive, DNNL_ARG_DST, FROM_RESULT, NULL);
    if (bias != NO_OPERAND) primitive_bind(primitive, DNNL_ARG_BIAS, bias, NULL);
    return primitive_request_packing(kernel, primitive, WEIGHTS, &problem.plain_weights) ? primitive : NULL;
}

/* A backward description needs a forward one as a hint. */
static const_dnnl_primitive_desc_t forward_hint(Kernel *kernel, const Problem *problem, const Layout *x,
                                                const Layout *y, DType type) {
    Primitive *hint = primitive_open(kernel);
    dnnl_convolution_forward_primitive_desc_create(
        &hint->description, hint->engine, dnnl_forward_training, dnnl_convolution_direct,
        primitive_describe_any(hint, type, &x->shape),
        primitive_describe_any(hint, type, &problem->plain_weights.shape), NULL,
        primitive_describe_any(hint, type, &y->shape), GEOMETRY(*problem), NULL);
    return hint->description;
}

static Primitive *build_data_grad(const KernelRequest *request, Kernel *kernel, Attempt attempt) {
    (void)request;
    if (attempt.type == TYPE_BF16 && pairs_across_groups(kernel)) return NULL;
    Layout *dx = &kernel->results[0], *dy = &kernel->operands[0];
    Problem problem = pose(kernel, dx, primitive_result_type(dx, attempt), dy, attempt.type, &kernel->operands[WEIGHTS],
                           attempt.type);
    Primitive *primitive = problem.primitive;
    dnnl_status_t status = dnnl_convolution_backward_data_primitive_desc_create(
        &primitive->description, primitive->engine, dnnl_convolution_direct, problem.x, problem.weights, problem.y,
        GEOMETRY(problem), forward_hint(kernel, &problem, dx, dy, attempt.type), primitive->attributes);
    if (!primitive_build(primitive, status, attempt.tolerate_slow)) return NULL;

    primitive_bind(primitive, DNNL_ARG_DIFF_DST, 0, NULL);
    primitive_bind(primitive, DNNL_ARG_WEIGHTS, WEIGHTS, NULL);
    primitive_bind(primitive, DNNL_ARG_DIFF_SRC, FROM_RESULT, NULL);
    return primitive_request_packing(kernel, primitive, WEIGHTS, &problem.plain_weights) ? primitive : NULL;
}

/* The gradient comes out in oneDNN's own layout, in the scratch after its scratchpad, and is then made plain. */
static bool weight_grad_run(Call *call, Error *error) {
    const Kernel *kernel = call->kernel;
    const Primitives *state = kernel->state;
    const Primitive *primitive = state->primitives.items[0];
    void *packed = (char *)call->scratch + align_up(primitive->scratch_size, CACHE_LINE);
    return primitive_run(primitive, call->operands, (void *[]){packed, call->results[1]}, call->scratch, error) &&
           primitive_run(state->rest, &packed, call->results, NULL, error);
}

static Primitive *build_weight_grad(const KernelRequest *request, Kernel *kernel, Attempt attempt) {
    (void)request;
    Layout *x = &kernel->operands[0], *dy = &kernel->operands[1], *bias = &kernel->results[1];
    kernel->results[0].type = TYPE_F32;
    Problem problem = pose(kernel, x, attempt.type, dy, attempt.type, &kernel->results[0], TYPE_F32);
    Primitive *primitive = problem.primitive;
    if (bias->type) {
        *bias = layout_dense(TYPE_F32, &bias->shape);
        describe_bias(&problem, dy);
    }

    dnnl_status_t status = dnnl_convolution_backward_weights_primitive_desc_create(
        &primitive->description, primitive->engine, dnnl_convolution_direct, problem.x, problem.weights, problem.bias,
        problem.y, GEOMETRY(problem), forward_hint(kernel, &problem, x, dy, attempt.type), primitive->attributes);
    if (!primitive_build(primitive, status, attempt.tolerate_slow)) return NULL;

    primitive_bind(primitive, DNNL_ARG_SRC, 0, NULL);
    primitive_bind(primitive, DNNL_ARG_DIFF_DST, 1, NULL);
    primitive_bind(primitive, DNNL_ARG_DIFF_WEIGHTS, FROM_RESULT, NULL);
    if (bias->type) primitive_bind(primitive, DNNL_ARG_DIFF_BIAS, FROM_RESULT + 1, NULL);
    const_dnnl_memory_desc_t packed =
        dnnl_primitive_desc_query_md(primitive->description, dnnl_query_diff_weights_md, 0);
    kernel->scratch_size = align_up(primitive->scratch_size, CACHE_LINE) + dnnl_memory_desc_get_size(packed);
    Primitives *state = kernel->state;
    state->rest = reorder_create(kernel, &problem.plain_weights, packed, true);
    kernel->run = weight_grad_run;
    return state->rest ? primitive : NULL;
}

static bool create(const KernelRequest *request, Kernel *kernel, Builder *build) {
    const Window *window = &kernel->spec->window;
    for (int axis = 0; axis < window->rank; axis++)
        if (window->pad_begin[axis] < 0 || window->pad_end[axis] < 0) return false;
    return window->rank <= MOST_DIMENSIONS && primitive_try_forms(request, kernel, build);
}

bool onednn_conv_create(const KernelRequest *request, Kernel *kernel) {
    return create(request, kernel, build_forward);
}

bool onednn_conv_data_grad_create(const KernelRequest *request, Kernel *kernel) {
    return create(request, kernel, build_data_grad);
}

bool onednn_conv_weight_grad_create(const KernelRequest *request, Kernel *kernel) {
    return create(request, kernel, build_weight_grad);
}
