/* 3x3 depthwise convolutions, a row of results at a time. They multiply in fp32 on every CPU, which is exact for bf16.
 */
#include "kernels/tiled/tiled.h"

enum { X, WEIGHTS, BIAS, ROWS_IN_TASK = 3 };

typedef struct {
    Tasks tasks;
    const Tiles *tiles;
    Patches patches;
    TileEpiloguePlan epilogue;
    int64_t rows;         /* of results, over all images */
    const Kernel *feeder; /* NULL, or the product that makes the input, in fp32, into a ring of three rows */
} Depthwise;

/* Where one thread's rows of the input come from. */
typedef struct {
    const char *x;
    void *const *feeder_operands;
    char *zeros, *ring, *feeder_scratch;
    TileEpilogue feeding;
    int64_t held[DEPTHWISE_SIZE]; /* the rows in the ring */
} Source;

static size_t row_size(const Patches *patches) {
    return (size_t)(patches->in[1] * patches->channels) * dtype_size(patches->type);
}

static size_t row_room(const Patches *patches) {
    return align_up(row_size(patches), CACHE_LINE);
}

static const char *input_row(const Depthwise *state, Source *source, int64_t image, int64_t y) {
    const Patches *patches = &state->patches;
    int64_t row = image * patches->in[0] + y;
    if (y < 0 || y >= patches->in[0]) return source->zeros;
    if (!state->feeder) return source->x + (size_t)row * row_size(patches);

    int64_t slot = row % DEPTHWISE_SIZE;
    source->feeding.result.data = source->ring + (size_t)slot * row_room(patches);
    if (source->held[slot] != row)
        gemm_feed(state->feeder, source->feeder_operands, (Range){row * patches->in[1], patches->in[1]},
                  source->feeding, source->feeder_scratch);
    source->held[slot] = row;
    return source->feeding.result.data;
}

static Source open_source(const Call *call, char *scratch) {
    const Depthwise *state = call->kernel->state;
    const Patches *patches = &state->patches;
    Source source = {
        .x = call->operands[X],
        .feeder_operands = call->operands + call->kernel->operand_count,
        .zeros = memset(scratch, 0, row_size(patches)),
        .held = {UNKNOWN, UNKNOWN, UNKNOWN},
    };
    if (!state->feeder) return source;

    source.ring = source.zeros + row_room(patches);
    source.feeder_scratch = source.ring + DEPTHWISE_SIZE * row_room(patches);
    source.feeding = gemm_prepare_epilogue(state->feeder, source.feeder_operands, source.feeder_scratch);
    source.feeding.result.type = patches->type;
    return source;
}

static void work(Worker *worker) {
    const Call *call = worker->call;
    const Depthwise *state = call->kernel->state;
    const Patches *patches = &state->patches;
    TileEpilogue whole =
        tile_epilogue_prepare(&state->epilogue, call->kernel, call->operands, call->results[0], worker->scratch);
    Source source = open_source(call, worker->scratch + tile_epilogue_scratch_size(&state->epilogue));
    DepthwiseRow row = {.type = patches->type,
                        call->operands[WEIGHTS],
                        patches->channels,
                        patches->in[1],
                        patches->out[1],
                        patches->strides[1],
                        patches->pad[1]};

    for (int64_t task; worker_take(worker, &task);) {
        Range rows = range_part((Range){0, state->rows}, state->tasks.count, task);
        for (int64_t at = rows.first; at < rows.first + rows.count; at++) {
            int64_t top = at % patches->out[0] * patches->strides[0] - patches->pad[0];
            for (int i = 0; i < DEPTHWISE_SIZE; i++)
                row.rows[i] = input_row(state, &source, at / patches->out[0], top + i);
            TileEpilogue epilogue = tile_epilogue_from_row(whole, at * patches->out[1]);
            state->tiles->depthwise(&row, &epilogue);
        }
    }
}

/* Worth it where the input would not stay in the cache, its rows fill several tiles, and the two that neighbouring
 * threads both make are few among a thread's own. In place, a thread would overwrite what another still reads. */
static bool take_feeder(Kernel *kernel, const Kernel *feeder) {
    enum { CACHED = 128 << 10, NARROWEST = 24, FEWEST_ROWS = 12 };
    Depthwise *state = kernel->state;
    Patches *patches = &state->patches;
    int64_t rows = patches->images * patches->in[0] / state->tasks.shares;
    if (!gemm_can_feed(feeder) || !shape_equal(&feeder->results[0].shape, &kernel->operands[X].shape) ||
        kernel->in_place != NO_OPERAND || (size_t)rows * row_size(patches) <= CACHED || patches->in[1] < NARROWEST ||
        rows < FEWEST_ROWS)
        return false;

    state->feeder = feeder;
    patches->type = TYPE_F32;
    kernel->thread_scratch_size = tile_epilogue_scratch_size(&state->epilogue) +
                                  (1 + DEPTHWISE_SIZE) * row_room(patches) + feeder->thread_scratch_size;
    kernel->name = arena_printf(kernel->arena, "tiles+%s", kernel->name);
    return true;
}

bool depthwise_create(const KernelRequest *request, Kernel *kernel) {
    Layout *x = &kernel->operands[X], *weights = &kernel->operands[WEIGHTS], *result = &kernel->results[0];
    if (kernel->spec->window.rank > 2 || kernel->spec->window.groups == 1) return false;
    Depthwise *state = kernel->state = NEW(kernel->arena, Depthwise);
    state->tiles = request->target.tiles;
    state->patches = patches_of_conv(kernel, bf16_or_f32(x->type));
    const Patches *patches = &state->patches;
    int64_t channels = patches->channels;
    bool fits =
        kernel->spec->window.groups == channels && result->shape.dims[1] == channels && patches->strides[1] <= 2;
    for (int axis = 0; axis < 2; axis++) fits &= patches->size[axis] == DEPTHWISE_SIZE && patches->dilations[axis] == 1;
    if (!fits || !tile_epilogue_plan(&state->epilogue, request, 1, kernel->operands[BIAS].type ? BIAS : NO_OPERAND))
        return false;

    *x = layout_channels_last(patches->type, &x->shape);
    *weights = (Layout){TYPE_F32, weights->shape, {1, 1, DEPTHWISE_SIZE * channels, channels}};
    *result = layout_channels_last(bf16_or_f32(result->type), &result->shape);
    state->rows = patches->images * patches->out[0];
    int64_t shares = shape_count(&result->shape) < SMALLEST_PARALLEL / 4 ? 1 : MIN(kernel->threads, state->rows);
    tasks_plan(kernel, work, shares * MAX(state->rows / shares / ROWS_IN_TASK, 1), shares);
    tile_epilogue_set_layouts(&state->epilogue, request, kernel);
    kernel->thread_scratch_size = tile_epilogue_scratch_size(&state->epilogue) + row_size(patches);
    kernel_set_tiled_name(kernel, "depthwise", state->tiles);
    return !request->feeder || take_feeder(kernel, request->feeder);
}
