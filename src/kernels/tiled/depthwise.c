/* Depthwise convolutions, a row of results at a time. They multiply in fp32 on every CPU, which is exact for bf16. */
#include "kernels/tiled/tiled.h"

/* Far more than networks have; it bounds what a thread keeps of a window. */
enum { X, WEIGHTS, BIAS, ROWS_IN_TASK = 3, TALLEST_WINDOW = 64, MOST_PIXELS = 1 << 14 };

typedef struct {
    Tasks tasks;
    const Tiles *tiles;
    Patches patches;
    TileEpiloguePlan epilogue;
    int64_t rows;         /* of results, over all images */
    int64_t pieces;       /* of each, if there are too few for the threads */
    int64_t span;         /* the pixels of a row that one run reads */
    const Kernel *feeder; /* NULL, or the product that makes the input, in fp32, into a ring of the window's rows */
} Depthwise;

/* Where one thread's rows of the input come from. */
typedef struct {
    const char *x;
    void *const *feeder_operands;
    const char **pixels;
    char *zeros, *ring, *feeder_scratch;
    TileEpilogue feeding;
    int64_t held[TALLEST_WINDOW]; /* the rows in the ring */
} Source;

static size_t pixel_size(const Patches *patches) {
    return (size_t)patches->channels * dtype_size(patches->type);
}

static size_t row_size(const Patches *patches) {
    return (size_t)patches->in[1] * pixel_size(patches);
}

static size_t row_room(const Patches *patches) {
    return align_up(row_size(patches), CACHE_LINE);
}

static size_t table_size(const Depthwise *state) {
    return align_up((size_t)(state->patches.size[0] * state->span) * sizeof(char *), CACHE_LINE);
}

/* The table of pixels, and one of zeros. */
static size_t source_size(const Depthwise *state) {
    return table_size(state) + align_up(pixel_size(&state->patches), CACHE_LINE);
}

/* NULL in the padding. */
static const char *input_row(const Depthwise *state, Source *source, int64_t image, int64_t y) {
    const Patches *patches = &state->patches;
    int64_t row = image * patches->in[0] + y;
    if (y < 0 || y >= patches->in[0]) return NULL;
    if (!state->feeder) return source->x + (size_t)row * row_size(patches);

    int64_t slot = row % patches->size[0];
    source->feeding.result.data = source->ring + (size_t)slot * row_room(patches);
    if (source->held[slot] != row)
        gemm_feed(state->feeder, source->feeder_operands, (Range){row * patches->in[1], patches->in[1]},
                  source->feeding, source->feeder_scratch);
    source->held[slot] = row;
    return source->feeding.result.data;
}

static void open_source(Source *source, const Call *call, char *scratch) {
    const Depthwise *state = call->kernel->state;
    const Patches *patches = &state->patches;
    source->x = call->operands[X];
    source->pixels = (const char **)scratch;
    source->zeros = memset(scratch + table_size(state), 0, pixel_size(patches));
    if (!state->feeder) return;

    for (int64_t i = 0; i < patches->size[0]; i++) source->held[i] = UNKNOWN;
    source->feeder_operands = call->operands + call->kernel->operand_count;
    source->ring = scratch + source_size(state);
    source->feeder_scratch = source->ring + (size_t)patches->size[0] * row_room(patches);
    source->feeding = gemm_prepare_epilogue(state->feeder, source->feeder_operands, source->feeder_scratch);
    source->feeding.result.type = patches->type;
}

static void list_pixels(const Depthwise *state, const Source *source, const char *const *rows, int64_t left) {
    const Patches *patches = &state->patches;
    const int64_t size = (int64_t)pixel_size(patches), span = state->span;
    const int64_t first = clamp(-left, 0, span), end = clamp(patches->in[1] - left, first, span);
    for (int64_t y = 0, height = patches->size[0]; y < height; y++) {
        const char **pixels = source->pixels + y * span, *row = rows[y];
        const int64_t inside = row ? end : first;
        for (int64_t x = 0; x < first; x++) pixels[x] = source->zeros;
        for (int64_t x = first; x < inside; x++) pixels[x] = row + (left + x) * size;
        for (int64_t x = inside; x < span; x++) pixels[x] = source->zeros;
    }
}

static void convolve_row(const Depthwise *state, Source *source, DepthwiseRun *run, int64_t at, Range runs,
                         const TileEpilogue *epilogue) {
    const Patches *patches = &state->patches;
    const int64_t top = at % patches->out[0] * patches->strides[0] - patches->pad[0];
    const char *rows[TALLEST_WINDOW];
    for (int64_t y = 0; y < patches->size[0]; y++)
        rows[y] = input_row(state, source, at / patches->out[0], top + y * patches->dilations[0]);

    for (int64_t x = runs.first * DEPTHWISE_PIXELS; x < range_end(runs) * DEPTHWISE_PIXELS; x += DEPTHWISE_PIXELS) {
        list_pixels(state, source, rows, x * patches->strides[1] - patches->pad[1]);
        run->first = at * patches->out[1] + x;
        run->count = MIN(DEPTHWISE_PIXELS, patches->out[1] - x);
        state->tiles->depthwise(run, epilogue);
    }
}

static void work(Worker *worker) {
    const Call *call = worker->call;
    const Depthwise *state = call->kernel->state;
    const Patches *patches = &state->patches;
    const TileEpilogue epilogue =
        tile_epilogue_prepare(&state->epilogue, call->kernel, call->operands, call->results[0], worker->scratch);
    Source source = {0};
    open_source(&source, call, worker->scratch + tile_epilogue_scratch_size(&state->epilogue));
    DepthwiseRun run = {
        .pixels = source.pixels,
        .type = patches->type,
        .weights = call->operands[WEIGHTS],
        .channels = patches->channels,
        .span = state->span,
        .height = patches->size[0],
        .width = patches->size[1],
        .stride = patches->strides[1],
        .dilation = patches->dilations[1],
    };

    for (int64_t task; worker_take(worker, &task);) {
        Range rows = range_part((Range){0, state->rows}, state->tasks.count / state->pieces, task / state->pieces);
        Range runs =
            range_part((Range){0, divide_up(patches->out[1], DEPTHWISE_PIXELS)}, state->pieces, task % state->pieces);
        for (int64_t at = rows.first; at < range_end(rows); at++)
            convolve_row(state, &source, &run, at, runs, &epilogue);
    }
}

/* Worth it where the input would not stay in the cache, its rows fill several tiles, and those that neighbouring
 * threads both make are few among a thread's own. */
static bool take_feeder(Kernel *kernel, const Kernel *feeder) {
    enum { CACHED = 128 << 10, NARROWEST = 24, ROWS_FOR_EACH_SHARED = 6 };
    Depthwise *state = kernel->state;
    Patches *patches = &state->patches;
    int64_t rows = patches->images * patches->in[0] / state->tasks.shares;
    if (!gemm_can_feed(feeder) || !shape_equal(&feeder->results[0].shape, &kernel->operands[X].shape) ||
        (size_t)rows * row_size(patches) <= CACHED || patches->in[1] < NARROWEST || patches->dilations[0] != 1 ||
        rows < ROWS_FOR_EACH_SHARED * MAX(patches->size[0] - 1, 1))
        return false;

    state->feeder = feeder;
    patches->type = TYPE_F32;
    kernel->thread_scratch_size = tile_epilogue_scratch_size(&state->epilogue) + source_size(state) +
                                  (size_t)patches->size[0] * row_room(patches) + feeder->thread_scratch_size;
    kernel->name = arena_printf(kernel->arena, "tiles+%s", kernel->name);
    return true;
}

static bool fits(const Depthwise *state, const Kernel *kernel) {
    const Patches *patches = &state->patches;
    return kernel->spec->window.groups == patches->channels && kernel->results[0].shape.dims[1] == patches->channels &&
           patches->size[0] <= TALLEST_WINDOW && state->span <= MOST_PIXELS / patches->size[0];
}

bool depthwise_create(const KernelRequest *request, Kernel *kernel) {
    Layout *x = &kernel->operands[X], *weights = &kernel->operands[WEIGHTS], *result = &kernel->results[0];
    if (kernel->spec->window.rank > 2 || kernel->spec->window.groups == 1) return false;
    Depthwise *state = kernel->state = NEW(kernel->arena, Depthwise);
    const Patches *patches = &state->patches;
    state->tiles = request->target.tiles;
    state->patches =
        patches_of_conv(kernel, request->operands[X].widened_from == TYPE_BF16 ? TYPE_BF16 : bf16_or_f32(x->type));
    state->span = (DEPTHWISE_PIXELS - 1) * patches->strides[1] + (patches->size[1] - 1) * patches->dilations[1] + 1;
    if (!fits(state, kernel) ||
        !tile_epilogue_plan(&state->epilogue, request, 1, kernel->operands[BIAS].type ? BIAS : NO_OPERAND))
        return false;

    *x = layout_channels_last(patches->type, &x->shape);
    *weights = (Layout){TYPE_F32, weights->shape, {1, 1, patches->size[1] * patches->channels, patches->channels}};
    if (weights->shape.rank == 3) weights->strides[2] = patches->channels;
    *result = layout_channels_last(bf16_or_f32(result->type), &result->shape);
    state->rows = patches->images * patches->out[0];
    const int64_t work_done = shape_count(&result->shape) * patches->size[0] * patches->size[1];
    const int64_t shares = work_done < (int64_t)2 * SMALLEST_PARALLEL ? 1 : kernel->threads;
    state->pieces = state->rows < shares ? shares : 1;
    const int64_t tasks = state->pieces > 1 ? state->rows : MAX(state->rows / shares / ROWS_IN_TASK, 1);
    tasks_plan(kernel, work, shares * tasks, shares);
    tile_epilogue_set_layouts(&state->epilogue, request, kernel);
    /* Some channels are computed twice, and the feeder's input may be the residual. */
    kernel->in_place = NO_OPERAND;
    kernel->thread_scratch_size = tile_epilogue_scratch_size(&state->epilogue) + source_size(state);
    kernel_set_tiled_name(kernel, "depthwise", state->tiles);
    return !request->feeder || take_feeder(kernel, request->feeder);
}
