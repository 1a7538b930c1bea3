/* Attention, a block of one head's queries at a time: the scores stay in one core's cache, in fp32, from the first
 * product through the softmax to the second. Each thread runs single-threaded oneDNN products of its own. */
#include "kernels/attention.h"

#include "kernels/onednn/matrix.h"

#include <stdatomic.h>

enum { SCORES_IN_CACHE = 96 * 1024, FEWEST_ROWS = 32 };

typedef struct {
    const Routines *routines;
    int64_t keys, stride; /* of a row of scores */
    int64_t rows, blocks; /* the last block of a head may have fewer rows */
    DType weight_type;
    size_t weights_at, mask_at, scratchpad_at;
    struct Products {
        const Primitive *scores, *values;
    } (*products)[2]; /* by thread: for a whole block, and for the last */
} Attention;

typedef struct {
    const Call *call;
    atomic_bool failed;
} Run;

static const Attention *state_of(const Kernel *kernel) {
    return ((const Primitives *)kernel->state)->rest;
}

static void *head_of(const Call *call, AttentionOperand operand, int64_t head, int64_t row) {
    return attention_row(call->kernel, &call->kernel->operands[operand], call->operands[operand], head, row);
}

static void weigh_rows(const Call *call, int64_t head, Range rows, char *scratch) {
    const KernelSpec *spec = call->kernel->spec;
    const Attention *state = state_of(call->kernel);
    for (int64_t row = 0; row < rows.count; row++) {
        float *scores = (float *)scratch + row * state->stride;
#pragma omp simd
        for (int64_t i = 0; i < state->keys; i++) scores[i] *= spec->scale;
        attention_mask(call, head, rows.first + row, (Range){0, state->keys}, scores,
                       (float *)(scratch + state->mask_at));
        bool is_hidden =
            spec->hidden_rows_to_zero && state->routines->fold(REDUCE_MAX, scores, state->keys) == -INFINITY;
        if (is_hidden || (!state->routines->softmax(scores, state->keys, false) && spec->nan_rows_to_zero))
            memset(scores, 0, (size_t)state->keys * sizeof *scores);
        if (state->weight_type == TYPE_BF16)
            state->routines->store(scores, 1, element_at(scratch + state->weights_at, TYPE_BF16, row * state->stride),
                                   TYPE_BF16, 1, state->keys);
    }
}

static bool attend(const Call *call, int64_t task, int thread, Error *error) {
    const Kernel *kernel = call->kernel;
    const Attention *state = state_of(kernel);
    char *scratch = own_scratch(call, thread), *scratchpad = scratch + state->scratchpad_at;
    int64_t head = task / state->blocks, first = task % state->blocks * state->rows;
    Range rows = {first, MIN(state->rows, kernel->results[0].shape.dims[2] - first)};
    const struct Products *products = &state->products[thread][rows.count < state->rows];

    void *scoring[] = {head_of(call, ATTENTION_QUERIES, head, first), head_of(call, ATTENTION_KEYS, head, 0)};
    if (!primitive_run(products->scores, scoring, (void *[]){scratch}, scratchpad, error)) return false;
    weigh_rows(call, head, rows, scratch);

    void *weighing[] = {scratch + state->weights_at, head_of(call, ATTENTION_VALUES, head, 0)};
    void *result = attention_row(kernel, &kernel->results[0], call->results[0], head, first);
    return primitive_run(products->values, weighing, &result, scratchpad, error);
}

static void attend_blocks(void *argument, Range tasks, int thread) {
    Run *run = argument;
    Error error;
    Team alone = team_enter(1);
    for (int64_t task = tasks.first; task < range_end(tasks); task++)
        if (!attend(run->call, task, thread, &error)) run->failed = true;
    team_leave(alone);
}

static bool attention_run(Call *call, Error *error) {
    const Kernel *kernel = call->kernel;
    Run run = {.call = call};
    parallel_for(kernel->threads, attention_heads(kernel) * state_of(kernel)->blocks, attend_blocks, &run);
    return !run.failed || FAIL(error, "a product inside the attention failed");
}

static Layout matrix_of(const Layout *heads, int64_t rows) {
    return (Layout){heads->type, SHAPE(rows, heads->shape.dims[3]), {heads->strides[2], heads->strides[3]}};
}

static void choose_layout(Layout *heads, DType type, bool as_it_lies) {
    Layout matrix = matrix_of(heads, heads->shape.dims[2]);
    if (!as_it_lies || !matrix_is_plain(&matrix))
        *heads = layout_dense(type, &heads->shape);
    else if (type != heads->type)
        *heads = layout_following(type, &heads->shape, heads);
    matrix = matrix_of(heads, heads->shape.dims[2]);
    if (!matrix_is_plain(&matrix)) *heads = layout_dense(type, &heads->shape);
}

static Primitive *product(Kernel *kernel, Layout a, Layout b, Layout c, bool tolerate_slow) {
    Primitive *primitive = primitive_open(kernel);
    return matrix_is_plain(&a) && matrix_is_plain(&b) && matrix_is_plain(&c) &&
                   matmul_build(primitive, primitive_describe(primitive, &a), primitive_describe(primitive, &b), NULL,
                                &c, tolerate_slow)
               ? primitive
               : NULL;
}

/* Blocks are as tall as the cache allows, since oneDNN repacks the keys and values for each, yet enough for all
 * threads. */
static void choose_blocks(const Kernel *kernel, Attention *state) {
    const Shape *shape = &kernel->results[0].shape;
    int64_t queries = shape->dims[2], heads = shape_span(shape, 0, 2),
            most = MAX(SCORES_IN_CACHE / state->stride, FEWEST_ROWS);
    int64_t blocks = divide_up(queries, most);
    while (heads * blocks % kernel->threads && heads * blocks < (int64_t)4 * kernel->threads &&
           queries / (blocks + 1) >= FEWEST_ROWS)
        blocks++;

    state->rows = divide_up(queries, blocks);
    state->blocks = divide_up(queries, state->rows);
    size_t scores = (size_t)(state->rows * state->stride) * sizeof(float);
    state->weights_at = state->weight_type == TYPE_BF16 ? scores : 0;
    state->mask_at = align_up(scores + state->weights_at / 2, CACHE_LINE);
    state->scratchpad_at = state->mask_at + 2 * (size_t)state->stride * sizeof(float);
}

static Primitive *build(const KernelRequest *request, Kernel *kernel, Attempt attempt) {
    Layout *q = &kernel->operands[ATTENTION_QUERIES], *k = &kernel->operands[ATTENTION_KEYS],
           *v = &kernel->operands[ATTENTION_VALUES], *result = &kernel->results[0];
    if (!attention_take_masks(kernel)) return NULL;
    Primitives *primitives = kernel->state;
    Attention *state = NEW(kernel->arena, Attention);
    primitives->rest = state;
    *state = (Attention){routines_for_cpu(), k->shape.dims[3], padded(k->shape.dims[3]),
                         .weight_type = primitive_result_type(v, attempt)};
    *result = attention_result_layout(request, primitive_result_type(result, (Attempt){state->weight_type}));
    if (!attempt.as_they_lie) *result = layout_dense(result->type, &result->shape);
    choose_layout(q, attempt.type, attempt.as_they_lie);
    choose_layout(k, attempt.type, attempt.as_they_lie);
    choose_layout(v, state->weight_type, attempt.as_they_lie);
    choose_blocks(kernel, state);
    state->products = arena_alloc(kernel->arena, (size_t)kernel->threads * sizeof *state->products);
    size_t scratchpad = 0;

    for (int i = 0; i < 2 * kernel->threads; i++) {
        int64_t rows = i % 2 ? q->shape.dims[2] - (state->blocks - 1) * state->rows : state->rows;
        if (i % 2 && rows == state->rows) continue;
        Layout scores = {TYPE_F32, SHAPE(rows, state->keys), {state->stride, 1}}, weights = scores;
        weights.type = state->weight_type;
        struct Products *products = &state->products[i / 2][i % 2];
        products->scores =
            product(kernel, matrix_of(q, rows), matrix_of(k, k->shape.dims[2]), scores, attempt.tolerate_slow);
        products->values =
            product(kernel, weights, matrix_of(v, state->keys), matrix_of(result, rows), attempt.tolerate_slow);
        if (!products->scores || !products->values) return NULL;
        scratchpad = MAX(scratchpad, MAX(products->scores->scratch_size, products->values->scratch_size));
    }
    kernel->thread_scratch_size = state->scratchpad_at + scratchpad;
    kernel->run = attention_run;
    return primitives->primitives.items[0];
}

bool onednn_attention_create(const KernelRequest *request, Kernel *kernel) {
    Team alone = team_enter(1);
    bool ok = primitive_try_forms(request, kernel, build);
    team_leave(alone);
    if (ok) kernel->name = arena_printf(kernel->arena, "attention:%s", kernel->name);
    return ok;
}
