/* Gather, on bytes: the data is seen as [outer, length, inner] in the order in which it lies. */
#include "base/tensor.h"
#include "kernels/internal.h"

typedef struct {
    int64_t outer, length, count;
    size_t row_size;
} Gatherer;

static void copy_row(char *to, const char *from, size_t size) {
    if (size == 4)
        memcpy(to, from, 4);
    else if (size == 2)
        memcpy(to, from, 2);
    else
        memcpy(to, from, size);
}

static bool gather_run(const Kernel *kernel, void *const *operands, void *const *results, void *scratch, Error *error) {
    const Gatherer *state = kernel->state;
    Tensor given = {kernel->operands[1].layout.type, .data = operands[1]};
    int64_t *indices = scratch;
    for (int64_t i = 0; i < state->count; i++) {
        indices[i] = tensor_get_int(&given, i);
        if (!check_index(&indices[i], state->length, error)) return false;
    }
#pragma omp parallel for collapse(2) schedule(static)                                                                  \
    num_threads(kernel->threads) if (shape_count(&kernel->results[0].shape) >= SMALLEST_PARALLEL)
    for (int64_t outer = 0; outer < state->outer; outer++)
        for (int64_t i = 0; i < state->count; i++)
            copy_row((char *)results[0] + (size_t)(outer * state->count + i) * state->row_size,
                     (const char *)operands[0] + (size_t)(outer * state->length + indices[i]) * state->row_size,
                     state->row_size);
    return true;
}

bool gather_create(Kernel *kernel) {
    Layout *data = &kernel->operands[0].layout, *indices = &kernel->operands[1].layout, *result = &kernel->results[0];
    int axis = kernel->spec.axis;
    int64_t length = data->shape.dims[axis];
    /* A list of indices keeps the rank, and can keep the order of the axes too. */
    bool keeps_order = indices->shape.rank == 1 && length > 1 && layout_is_compact(data);
    *data = keeps_order ? *data : layout_dense(result->type, &data->shape);
    data->type = result->type;
    *indices = layout_dense(indices->type, &indices->shape);
    *result =
        keeps_order ? layout_following(result->type, &result->shape, data) : layout_dense(result->type, &result->shape);
    int64_t inner = data->strides[axis];
    Gatherer state = {shape_count(&data->shape) / length / inner, length, shape_count(&indices->shape),
                      (size_t)inner * dtype_size(result->type)};
    kernel->state = arena_copy(kernel->arena, &state, sizeof state);
    kernel->scratch_size = (size_t)state.count * sizeof(int64_t);
    kernel->name = "gather";
    kernel->run = gather_run;
    return true;
}
