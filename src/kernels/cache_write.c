/* Writing new tokens into a cache. Where the result is the cache's own memory, nothing else is touched. */
#include "kernels/internal.h"

enum { CACHE, TOKENS, STARTS };

static void write_head(const Call *call, int64_t head, float *row) {
    const Layout *fresh = &call->kernel->operands[TOKENS], *result = &call->kernel->results[0];
    const int64_t *dims = result->shape.dims, tokens = fresh->shape.dims[2];
    const int64_t sequence = head / dims[1], start = ((const int64_t *)call->operands[STARTS])[sequence];
    const size_t token_size = (size_t)dims[3] * dtype_size(result->type);
    char *target =
        element_at(call->results[0], result->type, sequence * result->strides[0] + head % dims[1] * result->strides[1]);

    const bool is_in_place = call->results[0] == call->operands[CACHE];
    if (!is_in_place && start) {
        size_t skipped = (size_t)(head * call->kernel->operands[CACHE].shape.dims[2]) * token_size;
        memcpy(target, (const char *)call->operands[CACHE] + skipped, (size_t)start * token_size);
    }
    if (!is_in_place || call->kernel->spec->grows_in_place)
        memset(target + (size_t)(start + tokens) * token_size, 0, (size_t)(dims[2] - start - tokens) * token_size);

    const Routines *routines = routines_for_cpu();
    for (int64_t token = 0; token < tokens; token++) {
        int64_t at = sequence * fresh->strides[0] + head % dims[1] * fresh->strides[1] + token * fresh->strides[2];
        routines->load(row, 1, element_at(call->operands[TOKENS], fresh->type, at), fresh->type, fresh->strides[3],
                       dims[3]);
        routines->store(row, 1, target + (size_t)(start + token) * token_size, result->type, 1, dims[3]);
    }
}

static void write_heads(void *argument, Range heads, int thread) {
    for (int64_t head = heads.first; head < range_end(heads); head++)
        write_head(argument, head, own_scratch(argument, thread));
}

static bool cache_write_run(Call *call, Error *error) {
    const Shape *fresh = &call->kernel->operands[TOKENS].shape, *result = &call->kernel->results[0].shape;
    const int64_t *starts = call->operands[STARTS];
    for (int64_t sequence = 0; sequence < result->dims[0]; sequence++)
        if (!cache_check_start(starts[sequence], fresh->dims[2], result->dims[2], error)) return false;

    int64_t written = shape_count(call->results[0] == call->operands[CACHE] ? fresh : result);
    parallel_for(threads_for(call->kernel, written), shape_span(result, 0, 2), write_heads, call);
    return true;
}

bool cache_write_create(const KernelRequest *request, Kernel *kernel) {
    Layout *result = &kernel->results[0], *cache = &kernel->operands[CACHE], *starts = &kernel->operands[STARTS];
    *result = layout_dense(request->results[0].type, &result->shape);
    if (kernel->spec->grows_in_place) {
        memcpy(result->strides, cache->strides, sizeof result->strides);
        kernel->in_place = CACHE;
    } else {
        *cache = layout_dense(result->type, &cache->shape);
    }
    *starts = layout_dense(TYPE_I64, &starts->shape);
    kernel->thread_scratch_size = (size_t)padded(result->shape.dims[3]) * sizeof(float);
    kernel_set_name(kernel, "cache");
    kernel->run = cache_write_run;
    return true;
}
