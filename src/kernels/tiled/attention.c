/* Attention on our own tiles. A thread packs a head's keys and values once, then takes its queries a block at a time,
 * whose scores stay in the cache. The softmax's division waits for the second product, whose result is smaller.
 * Panels of keys that the masks hide from a whole block are left out. */
#include "kernels/attention_reach.h"

#include "kernels/tiled/tiled.h"

enum { BLOCK_ROWS = 48 };

typedef struct {
    Tasks tasks;
    Rows queries;
    Panels keys, values;
    int64_t blocks, stride; /* in a head; between rows of scores */
    Survey survey;
    bool (*run_tasks)(Call *call, Error *error);
    bool bias_is_residual; /* so that the tiles add it */
    float scales[BLOCK_ROWS];
    size_t values_at, scores_at, masks_at, queries_at; /* in a thread's scratch, after the keys */
} Attention;

static char *head_of(const Worker *worker, AttentionOperand operand, int64_t head, int64_t row) {
    const Kernel *kernel = worker->call->kernel;
    return attention_row(kernel, &kernel->operands[operand], worker->call->operands[operand], head, row);
}

/* The keys or values that a thread has packed, which the other heads of their group share. */
typedef struct {
    const char *source;
    float peak; /* their largest size, which is not finite if one of them is not; negative until it is needed */
} Packed;

typedef struct {
    const Worker *worker;
    int64_t head, block;
    Range rows;
    Packed keys, values;
    Factors queries;
} Attending;

static Range part_between(int64_t first, int64_t end) {
    return (Range){first, MAX(end - first, 0)};
}

static Range keys_in(const Attention *state, Range panels) {
    const int64_t width = state->keys.width;
    return part_between(panels.first * width, MIN(range_end(panels) * width, state->keys.columns));
}

static float peak_of(const Attention *state, Packed *packed, const Panels *panels, const char *memory) {
    const DType type = panels->form.panel;
    const int64_t count = (int64_t)(panels_offset(panels, panels->count) / dtype_size(type));
    if (packed->peak < 0) packed->peak = state->keys.tiles->peak((Matrix){(char *)memory, type}, 1, count);
    return packed->peak;
}

/* The panels of keys that must be scored. A hidden key that is not finite still shows in the result. */
static Range find_needed(Attending *attending, const Reach *reach) {
    const Worker *worker = attending->worker;
    const Attention *state = worker->call->kernel->state;
    const Range all = {0, state->keys.count};
    const Range seen =
        part_between(reach->seen.first / state->keys.width, divide_up(range_end(reach->seen), state->keys.width));
    if (seen.count == all.count || !seen.count) return all;

    const float values = peak_of(state, &attending->values, &state->values, worker->scratch + state->values_at);
    const float keys = peak_of(state, &attending->keys, &state->keys, worker->scratch);
    const int64_t whole_steps = divide_up(state->keys.depth, state->keys.form.kr) * state->keys.form.kr;
    const float queries = state->keys.tiles->peak(attending->queries.rows, attending->rows.count, whole_steps);
    const float sums = keys * queries * (float)state->keys.depth;
    return isfinite(values) && reach_holds(reach, sums * fabsf(worker->call->kernel->spec->scale)) ? seen : all;
}

static void score(const Attending *attending, Range panels, bool is_masked) {
    const Worker *worker = attending->worker;
    const Kernel *kernel = worker->call->kernel;
    const Attention *state = kernel->state;
    const Layout *bias = &kernel->operands[ATTENTION_BIAS];
    if (!panels.count) return;
    TileEpilogue epilogue = {
        .result = {worker->scratch + state->scores_at, TYPE_F32, state->stride},
        .row_scale = state->scales,
        .activation = NO_ACTIVATION,
        .routines = routines_for_cpu(),
    };
    const Range keys = keys_in(state, panels);
    float *masks = (float *)(worker->scratch + state->masks_at);
    const bool adds_bias =
        is_masked && state->bias_is_residual && !attention_may_lower_bias(worker->call, attending->head, keys, masks);
    if (adds_bias)
        epilogue.residual = (Matrix){head_of(worker, ATTENTION_BIAS, attending->head, attending->rows.first),
                                     bias->type, bias->shape.dims[2] > 1 ? bias->strides[2] : 0};
    panels_multiply(&state->keys, &attending->queries, panels, &epilogue);
    if (!is_masked || adds_bias) return;

    for (int64_t row = 0; row < attending->rows.count; row++)
        attention_mask(worker->call, attending->head, attending->rows.first + row, keys,
                       (float *)matrix_at(epilogue.result, row, keys.first), masks);
}

/* Returns the keys that it has scored. Masks may write past their keys, so the panels go from left to right. */
static Range score_needed(Attending *attending) {
    const Call *call = attending->worker->call;
    const Attention *state = call->kernel->state;
    const Reach reach = attention_reach(call, state->survey, attending->head, attending->block, attending->rows);
    const Range needed = find_needed(attending, &reach);
    const int64_t width = state->keys.width, end = range_end(needed);
    const int64_t clear_first = clamp(divide_up(reach.clear.first, width), needed.first, end);
    const int64_t clear_end =
        range_end(reach.clear) == state->keys.columns ? end : clamp(range_end(reach.clear) / width, clear_first, end);

    score(attending, part_between(needed.first, clear_first), true);
    score(attending, part_between(clear_first, clear_end), false);
    score(attending, part_between(clear_end, end), true);
    return keys_in(state, needed);
}

static void attend(Attending *attending) {
    const Worker *worker = attending->worker;
    const Kernel *kernel = worker->call->kernel;
    const Attention *state = kernel->state;
    const Range rows = attending->rows, keys = score_needed(attending);
    const DType type = state->values.form.rows;
    float largest[BLOCK_ROWS], sums[BLOCK_ROWS], inverse_sums[BLOCK_ROWS];
    const Matrix scores = {element_at(worker->scratch + state->scores_at, TYPE_F32, keys.first), TYPE_F32,
                           state->stride};
    state->keys.tiles->exponentiate(scores, rows.count, keys.count, type, largest, sums);
    for (int64_t row = 0; row < rows.count; row++) {
        bool zeroed = attention_zeroes_row(kernel->spec, sums[row]);
        if (zeroed) memset(matrix_at(scores, row, 0), 0, (size_t)(state->stride - keys.first) * sizeof(float));
        inverse_sums[row] = zeroed ? 0 : 1 / sums[row];
    }

    const Layout *result = &kernel->results[0];
    TileEpilogue epilogue = {
        .result = {attention_row(kernel, result, worker->call->results[0], attending->head, rows.first), result->type,
                   result->strides[2]},
        .row_scale = inverse_sums,
        .activation = NO_ACTIVATION,
        .routines = routines_for_cpu(),
    };
    Factors factors = {
        .rows = {element_at(scores.data, type, -keys.first), type, state->stride * (type == TYPE_BF16 ? 2 : 1)},
        .row_count = rows.count,
        .packed = worker->scratch + state->values_at,
    };
    panels_prepare_rows(&state->values, (Matrix){scores.data, type, factors.rows.stride}, rows.count, keys.count);
    panels_multiply_part(&state->values, &factors, keys, &epilogue);
}

static void pack_head(const Worker *worker, AttentionOperand operand, int64_t head, Packed *held) {
    const Kernel *kernel = worker->call->kernel;
    const Attention *state = kernel->state;
    const Layout *layout = &kernel->operands[operand];
    const char *source = head_of(worker, operand, head, 0);
    if (source == held->source) return;

    const Panels *panels = operand == ATTENTION_KEYS ? &state->keys : &state->values;
    char *packed = worker->scratch + (operand == ATTENTION_KEYS ? 0 : state->values_at);
    for (int64_t i = 0; i < panels->count; i++)
        panels_pack(panels, i, packed, source, layout->type, layout->strides + 2);
    *held = (Packed){.source = source, .peak = -1};
}

static void work(Worker *worker) {
    const Kernel *kernel = worker->call->kernel;
    const Attention *state = kernel->state;
    const Range queries = {0, kernel->results[0].shape.dims[2]};
    Attending attending = {.worker = worker};
    for (int64_t task; worker_take(worker, &task);) {
        attending.head = task / state->blocks;
        attending.block = task % state->blocks;
        attending.rows = range_part(queries, state->blocks, attending.block);
        pack_head(worker, ATTENTION_KEYS, attending.head, &attending.keys);
        pack_head(worker, ATTENTION_VALUES, attending.head, &attending.values);
        attending.queries = (Factors){
            .rows = rows_fetch(&state->queries, &state->keys, head_of(worker, ATTENTION_QUERIES, attending.head, 0),
                               attending.rows, worker->scratch + state->queries_at),
            .row_count = attending.rows.count,
            .packed = worker->scratch,
        };
        attend(&attending);
    }
}

static bool attention_run(Call *call, Error *error) {
    const Attention *state = call->kernel->state;
    survey_run(call, state->survey);
    return state->run_tasks(call, error);
}

static void plan_scratch(Attention *state, Kernel *kernel) {
    size_t row = (size_t)state->stride * sizeof(float);
    state->values_at = align_up(panels_offset(&state->keys, state->keys.count), CACHE_LINE);
    state->scores_at = state->values_at + align_up(panels_offset(&state->values, state->values.count), CACHE_LINE);
    state->masks_at = state->scores_at + BLOCK_ROWS * row;
    state->queries_at = state->masks_at + 2 * row;
    kernel->thread_scratch_size =
        MAX(state->queries_at + rows_scratch_size(&state->queries, BLOCK_ROWS), survey_thread_size(kernel));
    kernel->scratch_size = survey_size(state->survey);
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
    state->survey = survey_plan(kernel, state->blocks);
    state->run_tasks = kernel->run;
    kernel->run = attention_run;
    plan_scratch(state, kernel);
    kernel_set_tiled_name(kernel, "attention", tiles);
    kernel->emulated = product_type(request) != type;
    return true;
}
