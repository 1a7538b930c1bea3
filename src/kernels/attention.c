/* Attention, a block of one head's queries at a time: the scores stay in one core's cache, in fp32, from the first
 * product through the softmax to the second. Each thread runs single-threaded oneDNN products of its own. */
#include "kernels/matrix.h"

enum { QUERY, KEY, VALUE, MASK, SCORES_IN_CACHE = 96 * 1024, FEWEST_ROWS = 32 };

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

static char *head_of(const Layout *layout, void *memory, int64_t head, int64_t row) {
    return element_at(memory, layout->type, layout_locate(layout, 2, head) + row * layout->strides[2]);
}

static void weigh_rows(const Kernel *kernel, void *const *operands, int64_t head, int64_t first, int64_t rows,
                       char *scratch) {
    const Attention *state = kernel->state;
    const Layout *mask = &kernel->operands[MASK].layout;
    float *mask_row = mask->type ? (float *)(scratch + state->mask_at) : NULL;
    for (int64_t row = 0; row < rows; row++) {
        float *scores = (float *)scratch + row * state->stride;
        if (mask_row && (!row || mask->strides[2]))
            state->routines->load(mask_row, 1, head_of(mask, operands[MASK], head, first + row), mask->type,
                                  mask->strides[3], state->keys);
        if (!state->routines->softmax(scores, state->keys, kernel->spec.scale, mask_row, false) &&
            kernel->spec.nan_rows_to_zero)
            memset(scores, 0, (size_t)state->keys * sizeof *scores);
        if (state->weight_type == TYPE_BF16)
            state->routines->store(scores, 1, element_at(scratch + state->weights_at, TYPE_BF16, row * state->stride),
                                   TYPE_BF16, 1, state->keys);
    }
}

static bool attend(const Kernel *kernel, void *const *operands, void *result, int64_t task, char *scratch,
                   Error *error) {
    const Attention *state = kernel->state;
    const Operand *given = kernel->operands;
    int64_t head = task / state->blocks, first = task % state->blocks * state->rows,
            rows = MIN(state->rows, given[QUERY].layout.shape.dims[2] - first);
    const struct Products *products = &state->products[omp_get_thread_num()][rows < state->rows];
    void *factors[] = {head_of(&given[QUERY].layout, operands[QUERY], head, first),
                       head_of(&given[KEY].layout, operands[KEY], head, 0)};
    if (!primitive_run(products->scores, factors, (void *[]){scratch}, scratch + state->scratchpad_at, error))
        return false;
    weigh_rows(kernel, operands, head, first, rows, scratch);
    factors[0] = scratch + state->weights_at;
    factors[1] = head_of(&given[VALUE].layout, operands[VALUE], head, 0);
    return primitive_run(products->values, factors, (void *[]){head_of(&kernel->results[0], result, head, first)},
                         scratch + state->scratchpad_at, error);
}

static bool attention_run(const Kernel *kernel, void *const *operands, void *const *results, void *scratch,
                          Error *error) {
    const Attention *state = kernel->state;
    int64_t tasks = shape_span(&kernel->results[0].shape, 0, 2) * state->blocks;
    bool ok = true;
#pragma omp parallel num_threads(kernel->threads) reduction(&& : ok)
    {
        Error own;
        omp_set_num_threads(1);
#pragma omp for schedule(static) nowait
        for (int64_t task = 0; task < tasks; task++)
            ok = attend(kernel, operands, results[0], task, own_scratch(kernel, scratch), &own) && ok;
    }
    return ok || FAIL(error, "a product inside the attention failed");
}

static Layout matrix_of(const Layout *heads, int64_t rows) {
    return (Layout){heads->type, SHAPE(rows, heads->shape.dims[3]), {heads->strides[2], heads->strides[3]}};
}

static void settle(Layout *heads, DType type, bool as_it_lies) {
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
                   matmul_build(primitive, describe_layout(primitive, &a), describe_layout(primitive, &b), NULL, &c,
                                tolerate_slow)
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
    state->scratchpad_at = state->mask_at + (size_t)state->stride * sizeof(float);
}

static Primitive *build(Kernel *kernel, Attempt attempt) {
    Layout *q = &kernel->operands[QUERY].layout, *k = &kernel->operands[KEY].layout,
           *v = &kernel->operands[VALUE].layout, *result = &kernel->results[0];
    Attention *state = kernel->state = NEW(kernel->arena, Attention);
    *state = (Attention){routines_for_cpu(), k->shape.dims[3], padded(k->shape.dims[3]),
                         .weight_type = result_type(v, attempt)};
    /* With heads inside tokens, as the queries usually lie, the transpose that follows is free. */
    *result = layout_following(result_type(result, (Attempt){state->weight_type}), &result->shape, q);
    if (!attempt.as_they_lie || result->strides[3] != 1) *result = layout_dense(result->type, &result->shape);
    settle(q, attempt.type, attempt.as_they_lie);
    settle(k, attempt.type, attempt.as_they_lie);
    settle(v, state->weight_type, attempt.as_they_lie);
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
    reserve_per_thread(kernel, state->scratchpad_at + scratchpad);
    kernel->run = attention_run;
    return kernel->primitives.items[0];
}

bool attention_create(Kernel *kernel) {
    int threads = cpu_set_threads(1);
    bool ok = attempt_in_turn(kernel, build);
    cpu_set_threads(threads);
    if (ok) kernel->name = arena_printf(kernel->arena, "attention:%s", kernel->name);
    return ok;
}
