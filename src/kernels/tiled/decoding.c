/* Attention of a few queries to a long cache, which is bound by reading that cache. It is read once, where it lies.
 *
 * A task takes a chunk of one head's keys and values, for all the queries of the heads that share it. It gives a
 * softmax of its own, undivided; the chunks are then merged, each weighted by how its largest score compares. */
#include "kernels/attention.h"
#include "kernels/tiled/tiled.h"

#include <float.h>

/* A chunk is long enough to make its merging cheap, and so short that
 * its keys and values stay in the cache for a second group of rows. */
enum { CHUNK = 256 };

typedef struct {
    const Tiles *tiles;
    const Routines *routines;
    int64_t group, rows; /* heads that share keys and values; their queries */
    int64_t groups, chunks;
    int64_t keys, depth, width;
} Decoding;

/* What a task leaves, for each of its rows. */
typedef struct {
    Matrix weighted;
    float *largest, *sums;
} Partial;

static size_t partial_size(const Decoding *state) {
    return (size_t)(state->rows * padded(state->width) + padded(2 * state->rows)) * sizeof(float);
}

static Partial partial_of(const Call *call, int64_t task) {
    const Decoding *state = call->kernel->state;
    char *start = call->scratch + (size_t)task * partial_size(state);
    float *largest = (float *)start + state->rows * padded(state->width);
    return (Partial){{start, TYPE_F32, padded(state->width)}, largest, largest + state->rows};
}

static Range tasks_of(const Decoding *state, int64_t group) {
    return (Range){group * state->chunks, state->chunks};
}

static Range keys_of(const Decoding *state, int64_t task) {
    return range_part((Range){0, state->keys}, state->chunks, task % state->chunks);
}

static Matrix cache_of(const Call *call, AttentionOperand operand, int64_t task) {
    const Decoding *state = call->kernel->state;
    const Layout *layout = &call->kernel->operands[operand];
    int64_t head = task / state->chunks * state->group;
    Matrix cache = {attention_row(call->kernel, layout, call->operands[operand], head, 0), layout->type,
                    layout->strides[operand == ATTENTION_KEYS ? 3 : 2]};
    cache.data = matrix_at(cache, keys_of(state, task).first, 0);
    return cache;
}

/* Which of the result's heads, and which of its queries, a row of a group is. */
static int64_t head_of(const Decoding *state, int64_t group, int64_t row) {
    return group * state->group + row % state->group;
}

static int64_t query_of(const Decoding *state, int64_t row) {
    return row / state->group;
}

static void load_queries(const Call *call, int64_t group, Matrix queries) {
    const Decoding *state = call->kernel->state;
    const Layout *layout = &call->kernel->operands[ATTENTION_QUERIES];
    for (int64_t row = 0; row < state->rows; row++) {
        float *query = (float *)matrix_at(queries, row, 0);
        const char *source = attention_row(call->kernel, layout, call->operands[ATTENTION_QUERIES],
                                           head_of(state, group, row), query_of(state, row));
        state->routines->load(query, 1, source, layout->type, layout->strides[3], state->depth);
        memset(query + state->depth, 0, (size_t)(queries.stride - state->depth) * sizeof *query);
    }
}

/* A thread's scratch holds scores, two rows of masks, and queries. */
static void attend_chunk(const Call *call, int64_t task, char *scratch) {
    const Decoding *state = call->kernel->state;
    int64_t group = task / state->chunks;
    Range keys = keys_of(state, task);
    Matrix scores = {scratch, TYPE_F32, CHUNK};
    float *masks = (float *)matrix_at(scores, state->rows, 0);
    Matrix queries = {matrix_at(scores, state->rows + 2, 0), TYPE_F32, padded(state->depth)};
    Partial partial = partial_of(call, task);
    load_queries(call, group, queries);

    CacheProduct product = {
        .rows = queries,
        .results = scores,
        .row_count = state->rows,
        .scale = call->kernel->spec->scale,
        .cache = cache_of(call, ATTENTION_KEYS, task),
        .tokens = keys.count,
        .width = state->depth,
    };
    state->tiles->score_keys(&product);

    for (int64_t row = 0; row < state->rows; row++)
        attention_mask(call, head_of(state, group, row), query_of(state, row), keys, (float *)matrix_at(scores, row, 0),
                       masks);
    state->tiles->exponentiate(scores, state->rows, keys.count, TYPE_F32, partial.largest, partial.sums);

    product = (CacheProduct){
        .rows = scores,
        .results = partial.weighted,
        .row_count = state->rows,
        .cache = cache_of(call, ATTENTION_VALUES, task),
        .tokens = keys.count,
        .width = state->width,
    };
    state->tiles->weigh_values(&product);
}

static void attend_chunks(void *argument, Range tasks, int thread) {
    for (int64_t task = tasks.first; task < range_end(tasks); task++)
        attend_chunk(argument, task, own_scratch(argument, thread));
}

/* Weights of zero still let a NaN among the values through, as they do in the graph. */
static void weigh_by_zeros(const Call *call, int64_t group, int64_t row) {
    static const float zeros[CHUNK];
    const Decoding *state = call->kernel->state;
    const Range tasks = tasks_of(state, group);
    for (int64_t task = tasks.first; task < range_end(tasks); task++) {
        Partial partial = partial_of(call, task);
        partial.weighted.data = matrix_at(partial.weighted, row, 0);
        state->tiles->weigh_values(&(CacheProduct){
            .rows = {(char *)zeros, TYPE_F32, CHUNK},
            .results = partial.weighted,
            .row_count = 1,
            .cache = cache_of(call, ATTENTION_VALUES, task),
            .tokens = keys_of(state, task).count,
            .width = state->width,
        });
    }
}

/* Turns each chunk's largest score into its factor in the result. Returns the sum of the softmax's terms. */
static float find_factors(const Call *call, int64_t group, int64_t row) {
    const Decoding *state = call->kernel->state;
    const Range tasks = tasks_of(state, group);
    float largest = -FLT_MAX, sum = 0;
    for (int64_t task = tasks.first; task < range_end(tasks); task++) {
        float own = partial_of(call, task).largest[row];
        largest = own > largest ? own : largest;
    }

    for (int64_t task = tasks.first; task < range_end(tasks); task++) {
        Partial partial = partial_of(call, task);
        partial.largest[row] = expf(partial.largest[row] - largest);
        sum += partial.largest[row] * partial.sums[row];
    }
    for (int64_t task = tasks.first; task < range_end(tasks); task++) partial_of(call, task).largest[row] /= sum;
    return sum;
}

static void merge_row(const Call *call, int64_t group, int64_t row) {
    const Kernel *kernel = call->kernel;
    const Decoding *state = kernel->state;
    bool zeroed = attention_zeroes_row(kernel->spec, find_factors(call, group, row));
    if (zeroed) weigh_by_zeros(call, group, row);

    const Range tasks = tasks_of(state, group);
    float *total = (float *)matrix_at(partial_of(call, tasks.first).weighted, row, 0);
    for (int64_t task = tasks.first; task < range_end(tasks); task++) {
        Partial partial = partial_of(call, task);
        const float *weighted = (const float *)matrix_at(partial.weighted, row, 0);
        const float factor = zeroed ? 1 : partial.largest[row];
        if (task == tasks.first) {
#pragma omp simd
            for (int64_t i = 0; i < state->width; i++) total[i] *= factor;
        } else {
#pragma omp simd
            for (int64_t i = 0; i < state->width; i++) total[i] += factor * weighted[i];
        }
    }

    const Layout *result = &kernel->results[0];
    char *target = attention_row(kernel, result, call->results[0], head_of(state, group, row), query_of(state, row));
    state->routines->store(total, 1, target, result->type, 1, state->width);
}

static void merge_groups(void *argument, Range groups, int thread) {
    (void)thread;
    const Call *call = argument;
    const Decoding *state = call->kernel->state;
    for (int64_t group = groups.first; group < range_end(groups); group++)
        for (int64_t row = 0; row < state->rows; row++) merge_row(call, group, row);
}

static bool decoding_run(Call *call, Error *error) {
    (void)error;
    const Kernel *kernel = call->kernel;
    const Decoding *state = kernel->state;
    int64_t tasks = state->chunks * state->groups;
    parallel_for(threads_for(kernel, state->groups * state->keys * (state->depth + state->width)), tasks, attend_chunks,
                 call);
    parallel_for(threads_for(kernel, tasks * state->rows * state->width), state->groups, merge_groups, call);
    return true;
}

bool decoding_attention_create(const KernelRequest *request, Kernel *kernel) {
    const Layout *keys = &kernel->operands[ATTENTION_KEYS], *values = &kernel->operands[ATTENTION_VALUES];
    const int64_t *out = request->results[0].shape.dims;
    int64_t depth = keys->shape.dims[2], shared_heads = MAX(keys->shape.dims[1], values->shape.dims[1]);
    bool tokens_are_rows = (keys->strides[2] == 1 || depth == 1) && (values->strides[3] == 1 || out[3] == 1);
    if (out[2] > FEW_QUERIES || !tokens_are_rows || !dtype_is_f32_or_bf16(keys->type) ||
        !dtype_is_f32_or_bf16(values->type) || shared_heads % keys->shape.dims[1] ||
        shared_heads % values->shape.dims[1] || !attention_take_masks(kernel))
        return false;

    Decoding *state = kernel->state = NEW(kernel->arena, Decoding);
    *state = (Decoding){
        .tiles = request->target.tiles,
        .routines = routines_for_cpu(),
        .group = out[1] / shared_heads,
        .rows = out[1] / shared_heads * out[2],
        .groups = out[0] * shared_heads,
        .chunks = divide_up(keys->shape.dims[3], CHUNK),
        .keys = keys->shape.dims[3],
        .depth = depth,
        .width = out[3],
    };
    kernel->thread_scratch_size = (size_t)((state->rows + 2) * CHUNK + state->rows * padded(depth)) * sizeof(float);
    kernel->scratch_size = (size_t)(state->chunks * state->groups) * partial_size(state);
    kernel->results[0] = attention_result_layout(request, request->results[0].type);
    kernel_set_tiled_name(kernel, "decoding", state->tiles);
    kernel->run = decoding_run;
    return true;
}
