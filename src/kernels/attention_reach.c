/* A band says it by a formula. Any other mask is read once for all heads, as what it makes of scores of zero. */
#include "kernels/attention_reach.h"

#include <float.h>

/* Exporters hide keys by -10,000 or less, and a learned bias stays far above this. */
#define LEAST_DEPTH 1000.0F

static int64_t key_count(const Kernel *kernel) {
    return kernel->operands[ATTENTION_KEYS].shape.dims[3];
}

static bool varies_along(const Kernel *kernel, int axis) {
    bool varies = axis != 1 && kernel->operands[ATTENTION_STARTS].type;
    for (int i = ATTENTION_BIAS; i <= ATTENTION_VISIBLE; i++)
        varies |= kernel->operands[i].type && kernel->operands[i].shape.dims[axis] > 1;
    return varies;
}

/* A mask for each head would be read twice. */
Survey survey_plan(const Kernel *kernel, int64_t blocks) {
    if (!kernel->operands[ATTENTION_BIAS].type || varies_along(kernel, 1)) return (Survey){0};
    return (Survey){.batches = varies_along(kernel, 0) ? kernel->results[0].shape.dims[0] : 1,
                    .blocks = varies_along(kernel, 2) ? blocks : 1};
}

size_t survey_size(Survey survey) {
    return (size_t)(survey.batches * survey.blocks) * sizeof(Reach);
}

enum { HIGHEST, LOWEST, ROW, MASKS, SURVEY_ROWS = MASKS + 2 };

size_t survey_thread_size(const Kernel *kernel) {
    return (size_t)(SURVEY_ROWS * padded(key_count(kernel))) * sizeof(float);
}

static Range longest_run_of_zeros(const float *highest, const float *lowest, int64_t count) {
    Range longest = {0}, run = {0};
    for (int64_t key = 0; key < count; key++) {
        run = highest[key] == 0 && lowest[key] == 0 ? (Range){run.first, run.count + 1} : (Range){key + 1, 0};
        if (run.count > longest.count) longest = run;
    }
    return longest;
}

/* `best` is what the masks add to the best key of the query that fares worst. A NaN is never hidden. */
static Reach reach_of(const float *highest, const float *lowest, int64_t count, float best) {
    int64_t first = 0, end = count;
    float hidden = -INFINITY;
    while (first < end && best - highest[first] >= LEAST_DEPTH) hidden = fmaxf(hidden, highest[first++]);
    while (first < end && best - highest[end - 1] >= LEAST_DEPTH) hidden = fmaxf(hidden, highest[--end]);
    /* A large mask rounds the scores that it is added to, by less than this share of itself. */
    const float depth = isinf(hidden) ? INFINITY : best - hidden - 0x1p-20F * fmaxf(fabsf(best), fabsf(hidden));
    return (Reach){.seen = {first, end - first}, .clear = longest_run_of_zeros(highest, lowest, count), .depth = depth};
}

/* A key that a mask replaces by zero is not clear, which a second look with other scores shows. */
static void look_at_row(const Call *call, int64_t head, int64_t query, float score, float *scratch) {
    const int64_t count = key_count(call->kernel), stride = padded(count);
    float *row = scratch + ROW * stride;
    routines_for_cpu()->load(row, 1, &score, TYPE_F32, 0, stride);
    attention_mask(call, head, query, (Range){0, count}, row, scratch + MASKS * stride);
}

static Reach survey_block(const Call *call, int64_t head, Range queries, float *scratch) {
    const Routines *routines = routines_for_cpu();
    const int64_t count = key_count(call->kernel), stride = padded(count);
    float *highest = scratch + HIGHEST * stride, *lowest = scratch + LOWEST * stride, *row = scratch + ROW * stride;
    const Strided masked = {.data = (const char *)row, .type = TYPE_F32, .count = 1, .width = stride};
    routines->load(highest, 1, &(float){-INFINITY}, TYPE_F32, 0, stride);
    routines->load(lowest, 1, &(float){INFINITY}, TYPE_F32, 0, stride);

    float best = INFINITY;
    for (int64_t query = queries.first; query < range_end(queries); query++) {
        look_at_row(call, head, query, 0, scratch);
        routines->accumulate(REDUCE_MAX, highest, &masked);
        routines->accumulate(REDUCE_MIN, lowest, &masked);
        const float own = routines->fold(REDUCE_MAX, row, count);
        best = own >= best || isnan(best) ? best : own;
        if (!call->kernel->operands[ATTENTION_VISIBLE].type) continue;
        look_at_row(call, head, query, -FLT_MIN, scratch);
        for (int64_t key = 0; key < count; key++) lowest[key] = row[key] == -FLT_MIN ? lowest[key] : NAN;
    }
    return reach_of(highest, lowest, count, best);
}

typedef struct {
    const Call *call;
    Survey survey;
} Surveying;

static void survey_blocks(void *argument, Range blocks, int thread) {
    const Surveying *surveying = argument;
    const Call *call = surveying->call;
    const int64_t *dims = call->kernel->results[0].shape.dims, count = surveying->survey.blocks;
    const Range queries = {0, varies_along(call->kernel, 2) ? dims[2] : 1};
    for (int64_t i = blocks.first; i < range_end(blocks); i++)
        ((Reach *)call->scratch)[i] =
            survey_block(call, i / count * dims[1], range_part(queries, count, i % count), own_scratch(call, thread));
}

void survey_run(const Call *call, Survey survey) {
    const Kernel *kernel = call->kernel;
    const int64_t rows = survey.batches * (varies_along(kernel, 2) ? kernel->results[0].shape.dims[2] : 1);
    if (survey.blocks)
        parallel_for(threads_for(kernel, rows * key_count(kernel)), survey.batches * survey.blocks, survey_blocks,
                     &(Surveying){.call = call, .survey = survey});
}

static Reach reach_of_band(const Call *call, int64_t head, Range queries) {
    const Range top = attention_band(call, head, queries.first),
                bottom = attention_band(call, head, range_end(queries) - 1);
    return (Reach){.seen = {top.first, MAX(range_end(bottom) - top.first, 0)},
                   .clear = {bottom.first, MAX(range_end(top) - bottom.first, 0)},
                   .depth = INFINITY};
}

Reach attention_reach(const Call *call, Survey survey, int64_t head, int64_t block, Range queries) {
    const Kernel *kernel = call->kernel;
    if (!kernel->operands[ATTENTION_BIAS].type) return reach_of_band(call, head, queries);
    if (!survey.blocks) return (Reach){.seen = {0, key_count(kernel)}};
    const int64_t batch = survey.batches > 1 ? head / kernel->results[0].shape.dims[1] : 0;
    return ((const Reach *)call->scratch)[batch * survey.blocks + (survey.blocks > 1 ? block : 0)];
}
