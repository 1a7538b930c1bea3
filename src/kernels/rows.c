/* Softmax and the layer and RMS norms: each row is read once, worked on in fp32 in the cache, and written once. */
#include "kernels/internal.h"

typedef struct {
    const Routines *routines;
    int64_t rows, length;
} Rows;

static bool rows_run(const Kernel *kernel, void *const *operands, void *const *results, void *scratch, Error *error) {
    (void)error;
    const Rows *state = kernel->state;
    const KernelSpec *spec = &kernel->spec;
    const float *scale = kernel->operand_count > 1 ? operands[1] : NULL,
                *bias = kernel->operand_count > 2 ? operands[2] : NULL;
    DType type = kernel->operands[0].layout.type;
    int64_t length = state->length;
#pragma omp parallel for schedule(static)                                                                              \
    num_threads(kernel->threads) if (state->rows * length >= SMALLEST_PARALLEL / 2)
    for (int64_t start = 0; start < state->rows * length; start += length) {
        float *row = own_scratch(kernel, scratch);
        state->routines->load(row, 1, element_at(operands[0], type, start), type, 1, length);
        if (spec->kind == KERNEL_SOFTMAX)
            state->routines->softmax(row, length, 1, NULL, spec->log);
        else
            state->routines->normalise(row, length, scale, bias, spec->epsilon, spec->centred);
        for (int i = 0; i < MAX_KERNEL_RESULTS && kernel->results[i].type; i++)
            state->routines->store(row, 1, element_at(results[i], kernel->results[i].type, start),
                                   kernel->results[i].type, 1, length);
    }
    return true;
}

static bool rows_create(Kernel *kernel, Layout wanted, int64_t length, const char *name) {
    kernel->operands[0].layout = wanted;
    for (int i = 0; i < MAX_KERNEL_RESULTS; i++) {
        wanted.type = kernel->results[i].type;
        kernel->results[i] = wanted;
    }
    kernel->state = arena_copy(kernel->arena, &(Rows){routines_for_cpu(), shape_count(&wanted.shape) / length, length},
                               sizeof(Rows));
    offer_in_place(kernel, 0);
    reserve_per_thread(kernel, (size_t)padded(length) * sizeof(float));
    name_own_kernel(kernel, name);
    kernel->run = rows_run;
    return true;
}

bool softmax_create(Kernel *kernel) {
    Layout order = kernel->operands[0].layout;
    int axis = kernel->spec.axis;
    if (!layout_is_compact(&order) || order.strides[axis] != 1) {
        order = layout_dense(order.type, &order.shape);
        for (int other = 0; other < order.shape.rank; other++)
            order.strides[other] = other == axis ? 1 : 2 * order.strides[other];
    }
    return rows_create(kernel, layout_following(order.type, &order.shape, &order), order.shape.dims[axis], "softmax");
}

bool norm_create(Kernel *kernel) {
    const Layout *x = &kernel->operands[0].layout;
    for (int i = 1; i < kernel->operand_count; i++) {
        Layout *vector = &kernel->operands[i].layout;
        if (vector->type && !is_vector_type(vector->type)) return false;
        if (vector->type) *vector = layout_dense(TYPE_F32, &vector->shape);
    }
    return rows_create(kernel, layout_dense(x->type, &x->shape),
                       shape_span(&x->shape, kernel->spec.axis, x->shape.rank), "norm");
}
