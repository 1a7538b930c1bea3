/* An epilogue as oneDNN's post-ops. */
#include "kernels/epilogue.h"
#include "kernels/onednn/onednn.h"

#include <math.h>

typedef struct {
    const KernelRequest *request;
    Kernel *kernel;
    Primitive *primitive;
    dnnl_post_ops_t ops;
    Attempt attempt;
    const Layout *seen;
    int axis;
    int *bias;
} PostOps;

static bool add_function(const PostOps *post, dnnl_alg_kind_t function, float alpha, float beta) {
    return dnnl_post_ops_append_eltwise(post->ops, function, alpha, beta) == dnnl_success;
}

/* oneDNN does not promise what its functions make of NaN and infinities, and several turn NaN into a number. So each is
 * tried by itself first; a post-op is the same code. */
static bool keeps_special_values(const PostOps *post, dnnl_alg_kind_t function, const MapInstruction *instruction) {
    float actual[ROW_PADDING] = {NAN, INFINITY}, expected[ROW_PADDING];
    routines_for_cpu()->apply(instruction, expected, (const float *[]){actual, NULL, NULL}, ROW_PADDING);

    Primitive *primitive = primitive_open(post->kernel);
    Layout row = layout_dense(TYPE_F32, &SHAPE(ROW_PADDING));
    const_dnnl_memory_desc_t data = primitive_describe(primitive, &row);
    dnnl_status_t status =
        dnnl_eltwise_forward_primitive_desc_create(&primitive->description, primitive->engine, dnnl_forward_inference,
                                                   function, data, data, instruction->alpha, instruction->beta, NULL);
    if (!primitive_build(primitive, status, false)) return false;
    primitive_bind(primitive, DNNL_ARG_SRC, 0, data);
    primitive_bind(primitive, DNNL_ARG_DST, 0, data);
    return primitive_run(primitive, (void *[]){actual}, NULL, NULL, &(Error){0}) && isnan(actual[0]) &&
           actual[1] == expected[1];
}

/* oneDNN's own ReLU and clip lose NaN. An ELU of height 0 is a ReLU that keeps it, but for the sign of its zeros. */
static bool add_unary(const PostOps *post, const MapInstruction *instruction) {
    static const dnnl_alg_kind_t functions[MAP_ADD] = {
        [MAP_RELU] = dnnl_eltwise_elu,      [MAP_LEAKY_RELU] = dnnl_eltwise_relu,
        [MAP_TANH] = dnnl_eltwise_tanh,     [MAP_SIGMOID] = dnnl_eltwise_logistic,
        [MAP_GELU] = dnnl_eltwise_gelu_erf, [MAP_GELU_TANH] = dnnl_eltwise_gelu_tanh,
        [MAP_SWISH] = dnnl_eltwise_swish,   [MAP_HARD_SWISH] = dnnl_eltwise_hardswish,
    };
    dnnl_alg_kind_t function = functions[instruction->op];
    return function != dnnl_alg_kind_undef && keeps_special_values(post, function, instruction) &&
           add_function(post, function, instruction->alpha, instruction->beta) &&
           (instruction->op != MAP_RELU || add_function(post, dnnl_eltwise_linear, 1, 0));
}

static bool add_with_number(const PostOps *post, const EpilogueOp *step) {
    /* Adding -0 changes nothing, not even the sign of a zero. */
    switch (step->instruction.op) {
    case MAP_ADD: return add_function(post, dnnl_eltwise_linear, 1, step->number);
    case MAP_SUB: return add_function(post, dnnl_eltwise_linear, 1, -step->number);
    case MAP_MUL: return add_function(post, dnnl_eltwise_linear, step->number, -0.0F);
    default:
        return epilogue_op_has_reciprocal(step) && add_function(post, dnnl_eltwise_linear, 1 / step->number, -0.0F);
    }
}

static bool add_binary(const PostOps *post, const EpilogueOp *step, const Layout *seen) {
    static const dnnl_alg_kind_t functions[] = {[MAP_ADD] = dnnl_binary_add,
                                                [MAP_SUB] = dnnl_binary_sub,
                                                [MAP_MUL] = dnnl_binary_mul,
                                                [MAP_DIV] = dnnl_binary_div};
    const_dnnl_memory_desc_t descriptor = primitive_describe(post->primitive, seen);
    primitive_bind(post->primitive, DNNL_ARG_ATTR_MULTIPLE_POST_OP(dnnl_post_ops_len(post->ops)) | DNNL_ARG_SRC_1,
                   step->operand, descriptor);
    return dnnl_post_ops_append_binary(post->ops, functions[step->instruction.op], descriptor) == dnnl_success;
}

static bool add_with_channels(const PostOps *post, const EpilogueOp *step) {
    Layout *operand = &post->kernel->operands[step->operand];
    *operand = layout_dense(TYPE_F32, &operand->shape);
    if (step->instruction.op == MAP_ADD && !dnnl_post_ops_len(post->ops) && *post->bias == NO_OPERAND) {
        *post->bias = step->operand;
        return true;
    }
    Shape shape = post->seen->shape;
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = axis == post->axis ? shape.dims[axis] : 1;
    Layout seen = layout_dense(TYPE_F32, &shape);
    return add_binary(post, step, &seen);
}

static bool add_with_whole(const PostOps *post, const EpilogueOp *step) {
    Kernel *kernel = post->kernel;
    const Operand *operand = &post->request->operands[step->operand];
    Layout wanted = epilogue_residual_layout(kernel, step, primitive_result_type(&operand->layout, post->attempt)),
           seen = *post->seen;
    bool copied = wanted.type != operand->layout.type || !layout_same_strides(&wanted, &operand->layout);
    kernel->operands[step->operand] = wanted;
    seen.type = wanted.type;
    if (step->instruction.op != MAP_ADD || wanted.type != kernel->results[0].type || kernel->in_place != NO_OPERAND ||
        !(operand->expendable || copied) || operand->fixed)
        return add_binary(post, step, &seen);
    kernel->in_place = step->operand;
    return dnnl_post_ops_append_sum(post->ops, 1, 0, dnnl_data_type_undef) == dnnl_success;
}

static bool add_link(const PostOps *post, const EpilogueOp *step) {
    switch (step->with) {
    case WITH_NOTHING: return add_unary(post, &step->instruction);
    case WITH_NUMBER: return add_with_number(post, step);
    case WITH_CHANNELS: return add_with_channels(post, step);
    default: return add_with_whole(post, step);
    }
}

bool post_ops_add(const KernelRequest *request, Kernel *kernel, Primitive *primitive, Attempt attempt,
                  const Layout *seen, int axis, int own_axis, int *bias) {
    PostOps post = {.request = request,
                    .kernel = kernel,
                    .primitive = primitive,
                    .ops = NULL,
                    .attempt = attempt,
                    .seen = seen,
                    .axis = axis,
                    .bias = bias};
    EpilogueChain chain;
    bool ok = epilogue_to_chain(request, own_axis, &chain) && dnnl_post_ops_create(&post.ops) == dnnl_success;
    for (int i = 0; ok && i < chain.count; i++) ok = add_link(&post, &chain.steps[i]);
    ok = ok && dnnl_primitive_attr_set_post_ops(primitive->attributes, post.ops) == dnnl_success;
    dnnl_post_ops_destroy(post.ops);
    return ok;
}
