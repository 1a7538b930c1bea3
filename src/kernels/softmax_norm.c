/* Softmax and the layer and RMS norms: each row is read once, worked on in fp32 in the cache, and written once. */
#include "kernels/internal.h"

#include <math.h>

typedef struct {
    const Routines *routines;
    int64_t rows, length;
} RowWise;

static void some_rows(void *argument, Range rows, int thread) {
    const Call *call = argument;
    const Kernel *kernel = call->kernel;
    const RowWise *state = kernel->state;
    const KernelSpec *spec = kernel->spec;
    const float *scale = kernel->operand_count > 1 ? call->operands[1] : NULL;
    const float *bias = kernel->operand_count > 2 ? call->operands[2] : NULL;
    DType type = kernel->operands[0].type;
    int64_t length = state->length;
    float *row = own_scratch(call, thread);

    for (int64_t start = rows.first * length; start < range_end(rows) * length; start += length) {
        state->routines->load(row, 1, element_at(call->operands[0], type, start), type, 1, length);
        if (spec->hidden_rows_to_zero && state->routines->fold(REDUCE_MAX, row, length) == -INFINITY)
            memset(row, 0, (size_t)length * sizeof *row);
        else if (spec->kind == KERNEL_SOFTMAX)
            state->routines->softmax(row, length, spec->log);
        else
            state->routines->normalise(row, length, scale, bias, spec->epsilon, spec->centred);
        for (int i = 0; i < MAX_KERNEL_RESULTS && kernel->results[i].type; i++)
            state->routines->store(row, 1, element_at(call->results[i], kernel->results[i].type, start),
                                   kernel->results[i].type, 1, length);
    }
}

static bool row_wise_run(Call *call, Error *error) {
    (void)error;
    const Kernel *kernel = call->kernel;
    const RowWise *state = kernel->state;
    /* An element of a row takes about twice the work of one in a map. */
    int threads = threads_for(kernel, 2 * state->rows * state->length);
    parallel_for(threads, state->rows, some_rows, call);
    return true;
}

static bool row_wise_create(const KernelRequest *request, Kernel *kernel, Layout wanted, int64_t length,
                            const char *name) {
    kernel->operands[0] = wanted;
    for (int i = 0; i < MAX_KERNEL_RESULTS; i++) {
        wanted.type = kernel->results[i].type;
        kernel->results[i] = wanted;
    }

    kernel->state = arena_copy(
        kernel->arena, &(RowWise){routines_for_cpu(), shape_count(&wanted.shape) / length, length}, sizeof(RowWise));
    kernel_offer_in_place(request, kernel, 0);
    kernel->thread_scratch_size = (size_t)padded(length) * sizeof(float);
    kernel_set_name(kernel, name);
    kernel->run = row_wise_run;
    return true;
}

bool softmax_create(const KernelRequest *request, Kernel *kernel) {
    Layout order = kernel->operands[0];
    int axis = kernel->spec->axis;
    if (!layout_is_compact(&order) || order.strides[axis] != 1) {
        order = layout_dense(order.type, &order.shape);
        for (int other = 0; other < order.shape.rank; other++)
            order.strides[other] = other == axis ? 1 : 2 * order.strides[other];
    }
    return row_wise_create(request, kernel, layout_following(order.type, &order.shape, &order), order.shape.dims[axis],
                           "softmax");
}

bool norm_create(const KernelRequest *request, Kernel *kernel) {
    const Layout *x = &kernel->operands[0];
    for (int i = 1; i < kernel->operand_count; i++) {
        Layout *vector = &kernel->operands[i];
        if (vector->type && !is_vector_type(vector->type)) return false;
        if (vector->type) *vector = layout_dense(TYPE_F32, &vector->shape);
    }
    return row_wise_create(request, kernel, layout_dense(x->type, &x->shape),
                           shape_span(&x->shape, kernel->spec->axis, x->shape.rank), "norm");
}
