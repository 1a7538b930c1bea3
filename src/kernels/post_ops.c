/* An epilogue as oneDNN's post-ops. That takes a chain: each instruction works on the result of the one before. */
#include "kernels/onednn.h"

typedef struct {
    Kernel *kernel;
    Primitive *primitive;
    dnnl_post_ops_t ops;
    Attempt attempt;
    const Layout *seen;
    int axis, own_axis;
    int *bias;
    unsigned taken; /* bit i: operand i of the program has been given a layout */
} Chain;

static bool add_function(const Chain *chain, dnnl_alg_kind_t function, float alpha, float beta) {
    return function != dnnl_alg_kind_undef &&
           dnnl_post_ops_append_eltwise(chain->ops, function, alpha, beta) == dnnl_success;
}

static bool add_unary(const Chain *chain, const MapInstruction *instruction) {
    static const dnnl_alg_kind_t functions[MAP_ADD] = {
        [MAP_RELU] = dnnl_eltwise_relu,
        [MAP_LEAKY_RELU] = dnnl_eltwise_relu,
        [MAP_CLIP] = dnnl_eltwise_clip,
        [MAP_TANH] = dnnl_eltwise_tanh,
        [MAP_SIGMOID] = dnnl_eltwise_logistic,
        [MAP_GELU] = dnnl_eltwise_gelu_erf,
        [MAP_GELU_TANH] = dnnl_eltwise_gelu_tanh,
        [MAP_SWISH] = dnnl_eltwise_swish,
        [MAP_HARD_SIGMOID] = dnnl_eltwise_hardsigmoid,
        [MAP_HARD_SWISH] = dnnl_eltwise_hardswish,
    };
    return instruction->op == MAP_COPY ||
           add_function(chain, functions[instruction->op], instruction->alpha, instruction->beta);
}

static bool add_with_number(const Chain *chain, MapOp op, float number) {
    if (op == MAP_ADD || op == MAP_SUB)
        return add_function(chain, dnnl_eltwise_linear, 1, op == MAP_ADD ? number : -number);
    return (op == MAP_MUL || op == MAP_DIV) &&
           add_function(chain, dnnl_eltwise_linear, op == MAP_MUL ? number : 1 / number, 0);
}

static bool add_with_operand(Chain *chain, MapOp op, int reg) {
    static const dnnl_alg_kind_t functions[MAP_SELECT] = {[MAP_ADD] = dnnl_binary_add,
                                                          [MAP_SUB] = dnnl_binary_sub,
                                                          [MAP_MUL] = dnnl_binary_mul,
                                                          [MAP_DIV] = dnnl_binary_div};
    Kernel *kernel = chain->kernel;
    int index = kernel->epilogue.operands[reg], position = dnnl_post_ops_len(chain->ops);
    if (functions[op] == dnnl_alg_kind_undef || index == NO_OPERAND || chain->taken >> reg & 1) return false;
    chain->taken |= 1U << reg;
    Layout *operand = &kernel->operands[index].layout, seen = *chain->seen;
    const Layout *result = &kernel->results[0];
    int64_t count = shape_count(&operand->shape), channels = result->shape.dims[chain->own_axis];
    int from_end = result->shape.rank - chain->own_axis;
    if (count == channels && operand->shape.rank >= from_end &&
        operand->shape.dims[operand->shape.rank - from_end] == channels) {
        *operand = layout_dense(TYPE_F32, &operand->shape);
        if (op == MAP_ADD && !position && *chain->bias == NO_OPERAND) return (*chain->bias = index) >= 0;
        for (int axis = 0; axis < seen.shape.rank; axis++) seen.shape.dims[axis] = axis == chain->axis ? channels : 1;
        seen = layout_dense(TYPE_F32, &seen.shape);
    } else if (count == shape_count(&result->shape)) {
        /* Other broadcasts can send the whole primitive to a reference implementation. */
        Layout wanted = *result;
        seen.type = wanted.type = result_type(operand, chain->attempt);
        layout_reshape(&wanted, &operand->shape);
        bool unchanged = wanted.type == operand->type && layout_same_strides(&wanted, operand);
        *operand = wanted;
        if (op == MAP_ADD && wanted.type == result->type && kernel->in_place == NO_OPERAND &&
            (kernel->operands[index].expendable || !unchanged) && !kernel->operands[index].fixed) {
            kernel->in_place = index;
            return dnnl_post_ops_append_sum(chain->ops, 1, 0, dnnl_data_type_undef) == dnnl_success;
        }
    } else {
        return false;
    }
    const_dnnl_memory_desc_t descriptor = describe_layout(chain->primitive, &seen);
    primitive_bind(chain->primitive, DNNL_ARG_ATTR_MULTIPLE_POST_OP(position) | DNNL_ARG_SRC_1, index, descriptor);
    return dnnl_post_ops_append_binary(chain->ops, functions[op], descriptor) == dnnl_success;
}

static bool add_chain(Chain *chain, const Epilogue *epilogue) {
    const MapProgram *program = epilogue->program;
    int current = 0;
    while (epilogue->operands[current] != NO_OPERAND) current++;
    for (int i = 0; i < program->count; i++) {
        const MapInstruction *instruction = &program->code[i];
        MapOp op = instruction->op;
        if (op == MAP_CONSTANT) continue;
        bool swapped = (op == MAP_ADD || op == MAP_MUL) && instruction->in[1] == current;
        int other = instruction->in[!swapped];
        const MapInstruction *number = other >= MAP_MAX_OPERANDS ? &program->code[other - MAP_MAX_OPERANDS] : NULL;
        if (instruction->in[swapped] != current || op == MAP_SELECT) return false;
        if (!(map_arity(op) == 1 ? add_unary(chain, instruction)
              : number           ? number->op == MAP_CONSTANT && add_with_number(chain, op, number->alpha)
                                 : add_with_operand(chain, op, other)))
            return false;
        current = MAP_MAX_OPERANDS + i;
    }
    return current == MAP_MAX_OPERANDS + program->count - 1;
}

bool add_post_ops(Kernel *kernel, Primitive *primitive, Attempt attempt, const Layout *seen, int axis, int own_axis,
                  int *bias) {
    if (!kernel->epilogue.program) return true;
    Chain chain = {kernel, primitive, NULL, attempt, seen, axis, own_axis, bias};
    bool ok = dnnl_post_ops_create(&chain.ops) == dnnl_success && add_chain(&chain, &kernel->epilogue) &&
              dnnl_primitive_attr_set_post_ops(primitive->attributes, chain.ops) == dnnl_success;
    dnnl_post_ops_destroy(chain.ops);
    return ok;
}
