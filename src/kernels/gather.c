/* Gather, on bytes: the data is seen as [outer, length, inner] in the order in which it lies. */
#include "base/tensor.h"
#include "kernels/internal.h"

typedef struct {
    int64_t outer, length, count;
    size_t row_size;
} Gatherer;

/* The scratch holds the checked indices. */
static void gather_rows(void *argument, Range rows, int thread) {
    (void)thread;
    const Call *call = argument;
    const Gatherer *state = call->kernel->state;
    const int64_t *indices = (const int64_t *)call->scratch;
    int64_t outer = rows.first / state->count, at = rows.first % state->count;

    for (int64_t row = rows.first; row < range_end(rows); row++) {
        copy_bytes((char *)call->results[0] + (size_t)row * state->row_size,
                   (const char *)call->operands[0] + (size_t)(outer * state->length + indices[at]) * state->row_size,
                   state->row_size);
        if (++at < state->count) continue;
        at = 0;
        outer++;
    }
}

static bool gather_run(Call *call, Error *error) {
    const Kernel *kernel = call->kernel;
    const Gatherer *state = kernel->state;
    Tensor given = {kernel->operands[1].type, .data = call->operands[1]};
    int64_t *indices = (int64_t *)call->scratch;
    for (int64_t i = 0; i < state->count; i++) {
        indices[i] = tensor_get_int(&given, i);
        if (!index_check(&indices[i], state->length, error)) return false;
    }
    int threads = threads_for(kernel, shape_count(&kernel->results[0].shape));
    parallel_for(threads, state->outer * state->count, gather_rows, call);
    return true;
}

bool gather_create(const KernelRequest *request, Kernel *kernel) {
    (void)request;
    Layout *data = &kernel->operands[0], *indices = &kernel->operands[1], *result = &kernel->results[0];
    int axis = kernel->spec->axis;
    int64_t length = data->shape.dims[axis];

    /* A list of indices keeps the rank, and can keep the order of the axes too. */
    bool keeps_order = indices->shape.rank == 1 && length > 1 && layout_is_compact(data);
    *data = keeps_order ? *data : layout_dense(result->type, &data->shape);
    data->type = result->type;
    *indices = layout_dense(indices->type, &indices->shape);
    *result =
        keeps_order ? layout_following(result->type, &result->shape, data) : layout_dense(result->type, &result->shape);
    int64_t inner = data->strides[axis];
    Gatherer state = {.outer = shape_count(&data->shape) / length / inner,
                      .length = length,
                      .count = shape_count(&indices->shape),
                      .row_size = (size_t)inner * dtype_size(result->type)};
    kernel->state = arena_copy(kernel->arena, &state, sizeof state);
    kernel->scratch_size = (size_t)state.count * sizeof(int64_t);
    kernel->name = "gather";
    kernel->run = gather_run;
    return true;
}
