/* Attention on our own tiles. A thread packs a head's keys and values once, then takes its queries a block at a time,
 * whose scores stay in the cache. The softmax's division waits for the second product, whose result is smaller. */
#include "kernels/attention.h"

#include "kernels/tiled/tiled.h"

enum { BLOCK_ROWS = 48 };

typedef struct {
    Tasks tasks;
    Rows queries;
    Panels keys, values;
    int64_t blocks, stride; /* in a head; between rows of scores */
    bool bias_is_residual;  /* so that the tiles add it */
    float scales[BLOCK_ROWS];
    size_t values_at, scores_at, masks_at, queries_at; /* in a thread's scratch, after the keys */
} Attention;

static char *head_of(const Worker *worker, AttentionOperand operand, int64_t head, int64_t row) {
    const Kernel *kernel = worker->call->kernel;
    return attention_row(kernel, &kernel->operands[operand], worker->call->operands[operand], head, row);
}

static Matrix score(const Worker *worker, int64_t head, Range rows) {
    const Kernel *kernel = worker->call->kernel;
    const Attention *state = kernel->state;
    const Layout *bias = &kernel->operands[ATTENTION_BIAS];
    TileEpilogue epilogue = {
        .result = {worker->scratch + state->scores_at, TYPE_F32, state->stride},
        .row_scale = state->scales,
        .activation = NO_ACTIVATION,
        .routines = routines_for_cpu(),
    };
    if (state->bias_is_residual)
        epilogue.residual = (Matrix){head_of(worker, ATTENTION_BIAS, head, rows.first), bias->type,
                                     bias->shape.dims[2] > 1 ? bias->strides[2] : 0};
    Factors factors = {
        .rows = rows_fetch(&state->queries, &state->keys, head_of(worker, ATTENTION_QUERIES, head, 0), rows,
                           worker->scratch + state->queries_at),
        .row_count = rows.count,
        .packed = worker->scratch,
    };
    panels_multiply(&state->keys, &factors, (Range){0, state->keys.count}, &epilogue);

    for (int64_t row = 0; row < rows.count && !state->bias_is_residual; row++)
        attention_mask(worker->call, head, rows.first + row, (Range){0, state->keys.columns},
                       (float *)matrix_at(epilogue.result, row, 0), (float *)(worker->scratch + state->masks_at));
    return epilogue.result;
}

static void attend(const Worker *worker, int64_t head, Range rows) {
    const Kernel *kernel = worker->call->kernel;
    const Attention *state = kernel->state;
    float largest[BLOCK_ROWS], sums[BLOCK_ROWS], inverse_sums[BLOCK_ROWS];
    Matrix scores = score(worker, head, rows);
    state->keys.tiles->exponentiate(scores, rows.count, state->keys.columns, state->values.form.rows, largest, sums);
    for (int64_t row = 0; row < rows.count; row++) {
        bool zeroed = attention_zeroes_row(kernel->spec, sums[row]);
        if (zeroed) memset(matrix_at(scores, row, 0), 0, (size_t)state->stride * sizeof(float));
        inverse_sums[row] = zeroed ? 0 : 1 / sums[row];
    }

    const Layout *result = &kernel->results[0];
    TileEpilogue epilogue = {
        .result = {attention_row(kernel, result, worker->call->results[0], head, rows.first), result->type,
                   result->strides[2]},
        .row_scale = inverse_sums,
        .activation = NO_ACTIVATION,
        .routines = routines_for_cpu(),
    };
    Factors factors = {
        .rows = {scores.data, state->values.form.rows, state->stride * (state->values.form.rows == TYPE_BF16 ? 2 : 1)},
        .row_count = rows.count,
        .packed = worker->scratch + state->values_at,
    };
    panels_multiply(&state->values, &factors, (Range){0, state->values.count}, &epilogue);
}

/* `held` is the head that is packed already, which the others of its group share. */
static void pack_head(const Worker *worker, AttentionOperand operand, int64_t head, const char **held) {
    const Kernel *kernel = worker->call->kernel;
    const Attention *state = kernel->state;
    const Layout *layout = &kernel->operands[operand];
    const char *source = head_of(worker, operand, head, 0);
    if (source == *held) return;

    const Panels *panels = operand == ATTENTION_KEYS ? &state->keys : &state->values;
    char *packed = worker->scratch + (operand == ATTENTION_KEYS ? 0 : state->values_at);
    for (int64_t i = 0; i < panels->count; i++)
        panels_pack(panels, i, packed, source, layout->type, layout->strides + 2);
    *held = source;
}

static void work(Worker *worker) {
    const Kernel *kernel = worker->call->kernel;
    const Attention *state = kernel->state;
    const Range queries = {0, kernel->results[0].shape.dims[2]};
    const char *keys = NULL, *values = NULL;
    for (int64_t task; worker_take(worker, &task);) {
        int64_t head = task / state->blocks;
        pack_head(worker, ATTENTION_KEYS, head, &keys);
        pack_head(worker, ATTENTION_VALUES, head, &values);
        attend(worker, head, range_part(queries, state->blocks, task % state->blocks));
    }
}

static void plan_scratch(Attention *state, Kernel *kernel) {
    size_t row = (size_t)state->stride * sizeof(float);
    state->values_at = align_up(panels_offset(&state->keys, state->keys.count), CACHE_LINE);
    state->scores_at = state->values_at + align_up(panels_offset(&state->values, state->values.count), CACHE_LINE);
    state->masks_at = state->scores_at + BLOCK_ROWS * row;
    state->queries_at = state->masks_at + 2 * row;
    kernel->thread_scratch_size = state->queries_at + rows_scratch_size(&state->queries, BLOCK_ROWS);
}

bool tiled_attention_create(const KernelRequest *request, Kernel *kernel) {
    const Tiles *tiles = request->target.tiles;
    Layout *q = &kernel->operands[ATTENTION_QUERIES];
    const Layout *k = &kernel->operands[ATTENTION_KEYS], *v = &kernel->operands[ATTENTION_VALUES];
    const Layout *bias = &kernel->operands[ATTENTION_BIAS];
    if (is_for_onednn(request) || !dtype_is_f32_or_bf16(q->type) || !dtype_is_f32_or_bf16(k->type) ||
        !dtype_is_f32_or_bf16(v->type) || !attention_take_masks(kernel))
        return false;

    int64_t queries = q->shape.dims[2], depth = q->shape.dims[3], keys = k->shape.dims[3];
    kernel->results[0] = attention_result_layout(request, bf16_or_f32(request->results[0].type));
    if (q->strides[3] != 1 || q->strides[2] < depth) *q = layout_dense(q->type, &q->shape);

    /* These panels live in scratch for one head, so without bf16 instructions they are widened as they are packed. */
    DType type = tiles_form(tiles, product_type(request), product_type(request)).rows;
    DType value_type = type == TYPE_F32 ? TYPE_F32 : v->type;
    Attention *state = kernel->state = NEW(kernel->arena, Attention);
    state->keys = panels_plan(tiles, tiles_form(tiles, type, type), depth, keys);
    state->values = panels_plan(tiles, tiles_form(tiles, value_type, value_type), keys, v->shape.dims[3]);
    state->queries = rows_plan(patches_of_matrix(q->type, queries, depth, q->strides[2]), &state->keys);
    state->blocks = divide_up(queries, BLOCK_ROWS);
    /* An odd number of lines keeps the rows of a tile in different sets of the cache. */
    state->stride = padded(keys) | ROW_PADDING;
    state->bias_is_residual = dtype_is_f32_or_bf16(bias->type) && bias->shape.dims[3] == keys &&
                              bias->strides[3] == 1 && !kernel->operands[ATTENTION_VISIBLE].type &&
                              !kernel->operands[ATTENTION_STARTS].type;
    for (int i = 0; i < BLOCK_ROWS; i++) state->scales[i] = request->spec->scale;
    tasks_plan(kernel, work, attention_heads(kernel) * state->blocks, kernel->threads);
    plan_scratch(state, kernel);
    kernel_set_tiled_name(kernel, "attention", tiles);
    kernel->emulated = product_type(request) != type;
    return true;
}
