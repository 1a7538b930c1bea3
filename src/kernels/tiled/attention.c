/* Attention on our own tiles. A thread packs a head's keys and values once, then takes its queries a block at a time,
 * whose scores stay in the cache. The softmax's division waits for the second product, whose result is smaller. */
#include "kernels/tiled/tiled.h"

enum { QUERY, KEY, VALUE, MASK, BLOCK_ROWS = 48 };

typedef struct {
    Rows queries;
    Panels keys, values;
    int64_t blocks, stride; /* in a head; between rows of scores */
    const float *scale, *ones, *zeros;
    size_t values_at, scores_at, queries_at; /* in a thread's scratch, after the keys */
} Attention;

static char *head_of(const Layout *layout, void *memory, int64_t head) {
    return element_at(memory, layout->type, layout_locate(layout, 2, head));
}

static Matrix rows_of(const Layout *layout, void *memory, int64_t head) {
    return (Matrix){memory ? head_of(layout, memory, head) : NULL, layout->type, layout->strides[2]};
}

static void pack_head(const Panels *panels, char *packed, const Layout *layout, void *memory, int64_t head) {
    for (int64_t i = 0; i < panels->count; i++)
        panels_pack(panels, i, packed, head_of(layout, memory, head), layout->type, layout->strides + 2);
}

static Matrix score(const Worker *worker, int64_t head, Range rows) {
    const Attention *state = worker->kernel->state;
    const Operand *given = worker->kernel->operands;
    Finish finish = {{worker->scratch + state->scores_at, TYPE_F32, state->stride},
                     rows_of(&given[MASK].layout, worker->operands[MASK], head),
                     state->scale,
                     state->zeros,
                     .activation = NO_ACTIVATION};
    if (finish.residual.data) finish.residual.data = matrix_at(finish.residual, rows.first, 0);
    Matrix queries =
        rows_fetch(&state->queries, &state->keys, head_of(&given[QUERY].layout, worker->operands[QUERY], head), rows,
                   worker->scratch + state->queries_at);
    panels_multiply(&state->keys, worker->scratch, (Range){0, state->keys.count}, 0, queries, rows.count, &finish);
    return finish.result;
}

static void attend(const Worker *worker, int64_t head, Range rows) {
    const Kernel *kernel = worker->kernel;
    const Attention *state = kernel->state;
    float inverse_sums[BLOCK_ROWS];
    Matrix scores = score(worker, head, rows);
    state->keys.tiles->exponentiate(scores, rows.count, state->keys.columns, state->values.type, inverse_sums);
    for (int64_t row = 0; kernel->spec.nan_rows_to_zero && row < rows.count; row++) {
        if (!isnan(inverse_sums[row])) continue;
        memset(matrix_at(scores, row, 0), 0, (size_t)state->stride * sizeof(float));
        inverse_sums[row] = 0;
    }
    Matrix weights = {scores.data, state->values.type, state->stride * (state->values.type == TYPE_BF16 ? 2 : 1)};
    Finish finish = {rows_of(&kernel->results[0], worker->result, head), .scale = state->ones, state->zeros,
                     inverse_sums, NO_ACTIVATION};
    finish = finish_from_row(finish, rows.first);
    panels_multiply(&state->values, worker->scratch + state->values_at, (Range){0, state->values.count}, 0, weights,
                    rows.count, &finish);
}

static void work(Worker *worker) {
    const Attention *state = worker->kernel->state;
    const Operand *given = worker->kernel->operands;
    for (int64_t task, head = UNKNOWN; worker_take(worker, &task);) {
        if (head != task / state->blocks) {
            head = task / state->blocks;
            pack_head(&state->keys, worker->scratch, &given[KEY].layout, worker->operands[KEY], head);
            pack_head(&state->values, worker->scratch + state->values_at, &given[VALUE].layout, worker->operands[VALUE],
                      head);
        }
        attend(worker, head,
               range_part((Range){0, given[QUERY].layout.shape.dims[2]}, state->blocks, task % state->blocks));
    }
}

static const float *repeated(Arena *arena, float value, int64_t count) {
    float *values = NEW_ARRAY(arena, float, count);
    for (int64_t i = 0; i < count; i++) values[i] = value;
    return values;
}

bool tiled_attention_create(Kernel *kernel) {
    Layout *q = &kernel->operands[QUERY].layout, *k = &kernel->operands[KEY].layout,
           *v = &kernel->operands[VALUE].layout, *mask = &kernel->operands[MASK].layout, *result = &kernel->results[0];
    if (is_for_amx(kernel) || !dtype_is_fast(q->type) || !dtype_is_fast(k->type) || !dtype_is_fast(v->type) ||
        (mask->type && (!dtype_is_fast(mask->type) || mask->strides[3] != 1)))
        return false;
    int64_t queries = q->shape.dims[2], depth = q->shape.dims[3], keys = k->shape.dims[3];
    /* With heads inside tokens, as the queries usually lie, the transpose that follows is free. */
    *result = layout_following(fast_or_f32(result->type), &result->shape, q);
    if (result->strides[3] != 1) *result = layout_dense(result->type, &result->shape);
    if (q->strides[3] != 1 || q->strides[2] < depth) *q = layout_dense(q->type, &q->shape);
    Attention *state = kernel->state = NEW(kernel->arena, Attention);
    state->keys = panels_plan(product_type(kernel), depth, keys);
    state->values = panels_plan(state->keys.type == TYPE_BF16 ? v->type : TYPE_F32, keys, v->shape.dims[3]);
    state->queries = rows_plan(patches_of_matrix(q->type, queries, depth, q->strides[2]), &state->keys);
    state->blocks = divide_up(queries, BLOCK_ROWS);
    tasks_plan(kernel, work, shape_span(&q->shape, 0, 2) * state->blocks, kernel->threads);
    state->stride = padded(keys) | ROW_PADDING;
    int64_t widest = padded(MAX(keys, v->shape.dims[3]));
    state->scale = repeated(kernel->arena, kernel->spec.scale, widest);
    state->ones = repeated(kernel->arena, 1, widest);
    state->zeros = repeated(kernel->arena, 0, widest);
    state->values_at = align_up(panels_offset(&state->keys, state->keys.count), CACHE_LINE);
    state->scores_at = state->values_at + align_up(panels_offset(&state->values, state->values.count), CACHE_LINE);
    state->queries_at = state->scores_at + (size_t)(BLOCK_ROWS * state->stride) * sizeof(float);
    reserve_per_thread(kernel, state->queries_at + rows_scratch_size(&state->queries, BLOCK_ROWS));
    kernel->name = arena_printf(kernel->arena, "attention:%s", state->keys.tiles->name);
    kernel->emulated = product_type(kernel) != state->keys.type;
    return true;
}
