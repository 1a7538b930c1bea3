/* Products with packed weights: of matrices, and convolutions as products of their patches. */
#include "base/table.h"
#include "kernels/cpu.h"
#include "kernels/tiled/tiled.h"

enum { X, WEIGHTS, BIAS, FEW_CHANNELS = 8 };

/* Products of one shape, done in turn: the groups of a convolution, or a batch of matrices. The steps from one to the
 * next are in elements of each factor, and in rows and columns of the result. */
typedef struct {
    int64_t count;
    int64_t x_step, weights_step, row_step, column_step;
} Groups;

typedef struct {
    Tasks tasks;
    Groups groups;
    Rows rows; /* these, the panels and the counts below are those of one group */
    Panels panels;
    TileEpiloguePlan epilogue;
    int64_t weight_strides[2]; /* before packing */
    int64_t row_count, block_rows;
    int64_t row_parts, column_parts; /* each thread's share is one of each */
    int64_t blocks, bundles;         /* in a share; a task is a block of rows and a bundle of panels */
    size_t sums_at, rows_at;         /* in a thread's scratch, after the epilogue's */
} Gemm;

static size_t packed_offset(const Gemm *gemm, int64_t group) {
    return (size_t)group * panels_offset(&gemm->panels, gemm->panels.count);
}

static Factors fetch_factors(const Kernel *kernel, void *const *operands, int64_t group, Range rows, char *scratch) {
    const Gemm *gemm = kernel->state;
    char *staged = scratch + gemm->rows_at;
    Factors factors = {
        .row_count = rows.count,
        .packed = (char *)operands[WEIGHTS] + packed_offset(gemm, group),
        .scratch = scratch + gemm->sums_at,
    };
    if (gemm->rows.gating) {
        factors.rows = rows_fetch_gated(&gemm->rows, &gemm->panels, operands + kernel->operand_count, rows, staged);
    } else {
        void *x = element_at(operands[X], gemm->rows.patches.type, group * gemm->groups.x_step);
        factors.rows = rows_fetch(&gemm->rows, &gemm->panels, x, rows, staged);
    }
    return factors;
}

static void work(Worker *worker) {
    const Call *call = worker->call;
    const Gemm *gemm = call->kernel->state;
    const Groups *groups = &gemm->groups;
    const Range all_rows = {0, gemm->row_count}, all_panels = {0, gemm->panels.count};
    TileEpilogue whole =
        tile_epilogue_prepare(&gemm->epilogue, call->kernel, call->operands, call->results[0], worker->scratch);
    Factors factors = {0};
    for (int64_t task, fetched = UNKNOWN; worker_take(worker, &task);) {
        int64_t block = task / gemm->bundles, share = block / gemm->blocks;
        Range own_panels = range_part(all_panels, gemm->column_parts, share % gemm->column_parts);
        Range own_rows = range_part(all_rows, gemm->row_parts, share / gemm->column_parts);
        Range rows = range_part(own_rows, gemm->blocks, block % gemm->blocks);
        if (!rows.count) continue;

        const Range bundle = range_part(own_panels, gemm->bundles, task % gemm->bundles);
        for (int64_t group = 0; group < groups->count; group++) {
            if (rows.first != fetched || groups->count > 1)
                factors = fetch_factors(call->kernel, call->operands, group, rows, worker->scratch);
            fetched = rows.first;
            factors.prefetch_end = range_end(own_panels);
            TileEpilogue epilogue = tile_epilogue_from_row(whole, rows.first + group * groups->row_step);
            if (group) tile_epilogue_skip_columns(&epilogue, group * groups->column_step);
            panels_multiply(&gemm->panels, &factors, bundle, &epilogue);
        }
    }
}

/* Half of a core's second level is for what is used again and again; the rest is for what streams through. */
static int64_t cache_budget(void) {
    return (int64_t)cpu_level2_size() / 2;
}

static bool weights_stay_cached(const Gemm *gemm, int64_t parts) {
    return (int64_t)packed_offset(gemm, gemm->groups.count) / parts <= cache_budget();
}

static void pack_panels(void *argument, Range some, int thread) {
    (void)thread;
    const Call *call = argument;
    const Gemm *gemm = call->kernel->state;
    const DType type = call->kernel->operands[WEIGHTS].type;
    for (int64_t i = some.first; i < range_end(some); i++) {
        const int64_t group = i / gemm->panels.count;
        panels_pack(&gemm->panels, i % gemm->panels.count, (char *)call->results[0] + packed_offset(gemm, group),
                    element_at(call->operands[0], type, group * gemm->groups.weights_step), type, gemm->weight_strides);
    }
}

static bool gemm_pack(const Kernel *kernel, const void *from, void *to, Error *error) {
    (void)error;
    const Gemm *gemm = kernel->state;
    const int64_t groups = gemm->groups.count, elements = groups * gemm->panels.depth * gemm->panels.columns;
    Call call = {.kernel = kernel, .operands = (void *[]){(void *)from}, .results = &to};
    parallel_for(threads_for(kernel, elements), groups * gemm->panels.count, pack_panels, &call);
    return true;
}

bool gemm_can_feed(const Kernel *kernel) {
    if (kernel->pack != gemm_pack || kernel->spec->kind != KERNEL_CONV) return false;
    const Gemm *gemm = kernel->state;
    return !gemm->epilogue.residual.with && weights_stay_cached(gemm, 1) && gemm->panels.slices == 1 &&
           gemm->groups.count == 1;
}

TileEpilogue gemm_prepare_epilogue(const Kernel *kernel, void *const *operands, void *scratch) {
    return tile_epilogue_prepare(&((const Gemm *)kernel->state)->epilogue, kernel, operands, NULL, scratch);
}

void gemm_feed(const Kernel *kernel, void *const *operands, Range rows, TileEpilogue epilogue, char *scratch) {
    const Gemm *gemm = kernel->state;
    for (int64_t i = 0, blocks = divide_up(rows.count, gemm->block_rows); i < blocks; i++) {
        Range some = range_part(rows, blocks, i);
        TileEpilogue own = tile_epilogue_from_row(epilogue, some.first - rows.first);
        Factors factors = fetch_factors(kernel, operands, 0, some, scratch);
        panels_multiply(&gemm->panels, &factors, (Range){0, gemm->panels.count}, &own);
    }
}

/* Shares out rows and columns so that the slowest thread is done soonest. Fetching an element costs about as much as
 * FETCH multiply-adds; a row brings those of its results too, which the next layer will fetch. */
static void choose_parts(Gemm *gemm, int threads) {
    enum { FETCH = 16, LEAST_PARALLEL_WORK = 1 << 17 };
    const Panels *panels = &gemm->panels;
    double best = INFINITY;
    const int64_t weights = gemm->groups.count * panels->columns * panels->depth;
    if ((double)(gemm->row_count + FETCH) * (double)weights < LEAST_PARALLEL_WORK) threads = 1;

    for (int64_t row_parts = MIN(threads, gemm->row_count); row_parts; row_parts--) {
        int64_t column_parts = MIN(threads / row_parts, panels->count);
        double rows = (double)divide_up(gemm->row_count, row_parts),
               columns = (double)MIN(divide_up(panels->count, column_parts) * panels->width, panels->columns),
               cost = rows * columns + FETCH * (columns + rows * (1 + (double)panels->columns / (double)panels->depth));
        if (cost >= best) continue;
        best = cost;
        gemm->row_parts = row_parts;
        gemm->column_parts = column_parts;
    }
}

/* How much of the rows and of a panel may be in use at once. AVX2 is slow enough to be fed from the third level, and
 * was measured to lose by smaller slices. */
static int64_t slice_budget(const Panels *panels) {
    return panels->tiles->lanes == 16 || panels->form.pairs_rows ? cache_budget() : 8 * cache_budget();
}

/* A block of rows meets each panel in turn. Weights that stay in the cache allow low blocks, which do too. The others
 * come from memory once for each block, so their blocks are high, and are cut in depth until a slice fits. */
static void choose_blocks(Gemm *gemm) {
    enum { LOW = 48, TYPICAL_ROW_SIZE = 2048, HIGHEST = 256 };
    Panels *panels = &gemm->panels;
    int64_t high = MIN(cache_budget() / TYPICAL_ROW_SIZE, HIGHEST);
    int64_t own_rows = divide_up(gemm->row_count, gemm->row_parts);
    gemm->blocks = divide_up(own_rows, weights_stay_cached(gemm, gemm->column_parts) ? LOW : high);
    gemm->block_rows = divide_up(own_rows, gemm->blocks);

    int64_t depth_size = panels->depth * (int64_t)dtype_size(gemm->rows.type);
    int64_t slice_size = slice_budget(panels) / (gemm->block_rows + panels->width);
    if (gemm->block_rows > 1) panels->slices = divide_up(depth_size, slice_size);
}

/* Bundles are small, so that a thread that is done can take some from a slower one. */
static int64_t fewest_in_bundle(const Gemm *gemm) {
    enum { LEAST_WORK = 1 << 19, SLICE_USES = 8, RUN_SIZE = 64 << 10 };
    const Panels *panels = &gemm->panels;
    /* A stream needs a run of some length to get going. */
    if (gemm->block_rows == 1) return STREAMS * divide_up(RUN_SIZE, (int64_t)panels_offset(panels, 1));
    /* A slice of the rows is fetched into the cache once for each bundle. */
    int64_t fewest = divide_up(LEAST_WORK, gemm->block_rows * panels->width * panels->depth);
    return panels->slices > 1 ? MAX(fewest, SLICE_USES) : fewest;
}

static void choose_tasks(Gemm *gemm, Kernel *kernel) {
    const Panels *panels = &gemm->panels;
    choose_parts(gemm, kernel->threads);
    choose_blocks(gemm);
    int64_t own_panels = divide_up(panels->count, gemm->column_parts);
    /* Each bundle would fetch the rows of all groups again. */
    gemm->bundles = gemm->groups.count > 1 ? 1 : MAX(own_panels / fewest_in_bundle(gemm), 1);
    int64_t shares = gemm->row_parts * gemm->column_parts;
    tasks_plan(kernel, work, shares * gemm->blocks * gemm->bundles, shares);

    gemm->sums_at = tile_epilogue_scratch_size(&gemm->epilogue);
    gemm->rows_at = gemm->sums_at + panels_scratch_size(panels, gemm->block_rows, divide_up(own_panels, gemm->bundles));
    kernel->thread_scratch_size = gemm->rows_at + rows_scratch_size(&gemm->rows, gemm->block_rows);
}

static TileForm form_of(const KernelRequest *request) {
    return tiles_form(request->target.tiles, product_type(request), weights_type(request));
}

/* Takes a product whose epilogue, groups and weight strides are set, in a kernel whose factors and result have their
 * layouts. */
static bool complete(const KernelRequest *request, Kernel *kernel, const Gemm *begun, Patches patches) {
    Gemm *gemm = kernel->state = arena_copy(kernel->arena, begun, sizeof *begun);
    Panels *panels = &gemm->panels;
    int64_t depth = patches.planes * patches.size[0] * patches.size[1] * patches.channels;
    int64_t columns = gemm->groups.column_step ? gemm->groups.column_step : gemm->epilogue.channels;
    gemm->epilogue.overhangs = columns != gemm->epilogue.channels && columns != padded(columns);
    *panels = panels_plan(request->target.tiles, form_of(request), depth, columns);
    gemm->rows = rows_plan(patches, panels);
    if (request->feeder && (gemm->groups.count > 1 || !rows_plan_gated(&gemm->rows, request->feeder, panels)))
        return false;
    gemm->row_count = patches.images * patches.out[0] * patches.out[1];
    choose_tasks(gemm, kernel);
    tile_epilogue_set_layouts(&gemm->epilogue, request, kernel);

    kernel->packing = (Packing){
        .operand = WEIGHTS,
        .size = packed_offset(gemm, gemm->groups.count),
    };
    const int64_t form[] = {kernel->spec->kind, panels->form.panel,   panels->form.kr,
                            panels->width,      panels->tiles->lanes, gemm->groups.count};
    KEY_ADD(&kernel->packing.form, kernel->arena, form);
    kernel->pack = gemm_pack;
    kernel->emulated = product_type(request) != gemm->rows.type;
    kernel_set_tiled_name(kernel, request->feeder ? "gate+tiles" : "tiles", panels->tiles);
    return true;
}

/* Keeps the layout if its leading axes are evenly spaced rows, and returns it as that matrix. */
static Layout choose_matrix_layout(Layout *layout, DType type, bool by_rows) {
    const Shape *shape = &layout->shape;
    Shape flat = SHAPE(shape_span(shape, 0, shape->rank - 1), shape->dims[shape->rank - 1]);
    Layout matrix = *layout;
    if (layout->type == type && layout_reshape(&matrix, &flat) &&
        (!by_rows || (matrix.strides[1] == 1 && matrix.strides[0] >= flat.dims[1])))
        return matrix;
    *layout = layout_dense(type, shape);
    return layout_dense(type, &flat);
}

/* Whether one matrix of weights serves all rows or, where the tiles take all, each matrix has its own. */
static bool takes_matmul(const KernelRequest *request) {
    const Shape *x = &request->operands[X].layout.shape, *weights = &request->operands[WEIGHTS].layout.shape;
    if (shape_span(weights, 0, weights->rank - 2) == 1)
        return request->operands[WEIGHTS].fixed || request->target.tiles_take_all;
    return request->target.tiles_take_all && x->rank == weights->rank &&
           !memcmp(x->dims, weights->dims, (size_t)(x->rank - 2) * sizeof *x->dims);
}

bool tiled_matmul_create(const KernelRequest *request, Kernel *kernel) {
    Layout *weights = &kernel->operands[WEIGHTS], *result = &kernel->results[0];
    DType type = product_type(request);
    Gemm gemm = {0};
    if (!takes_matmul(request) || is_for_onednn(request) ||
        !tile_epilogue_plan(&gemm.epilogue, request, result->shape.rank - 1, NO_OPERAND))
        return false;

    DType packed = form_of(request).panel;
    if (weights->type != packed) *weights = layout_following(packed, &weights->shape, weights);
    Layout left = choose_matrix_layout(&kernel->operands[X], type, true),
           right = choose_matrix_layout(weights, weights->type, false);
    memcpy(gemm.weight_strides, right.strides, sizeof gemm.weight_strides);
    *result = layout_dense(bf16_or_f32(result->type), &result->shape);

    const int64_t batch = shape_span(&weights->shape, 0, weights->shape.rank - 2);
    const int64_t rows = left.shape.dims[0] / batch, depth = left.shape.dims[1];
    gemm.groups = (Groups){
        .count = batch, .x_step = rows * left.strides[0], .weights_step = depth * right.strides[0], .row_step = rows};
    return complete(request, kernel, &gemm, patches_of_matrix(type, rows, depth, left.strides[0]));
}

/* oneDNN slides a larger window without copying patches. But it wastes most of each step on few channels, and takes
 * bf16 only after passes that widen and round it where the CPU has no such instructions. Where it has them, a small
 * patch that fills a panel or more costs less to copy than oneDNN loses by waiting for its weights. */
static bool wins_conv(const KernelRequest *request) {
    enum { SMALL_WINDOW = 9, WHOLE_PANEL = 48 };
    const Shape *weights = &request->operands[WEIGHTS].layout.shape;
    int64_t taps = shape_span(weights, 2, weights->rank);
    if (taps == 1 || weights->dims[1] < FEW_CHANNELS || request->target.tiles_take_all) return true;
    if (product_type(request) != TYPE_BF16) return weights_type(request) != TYPE_F32;
    return !cpu_has_bf16() || (taps <= SMALL_WINDOW && weights->dims[0] >= WHOLE_PANEL);
}

/* Weights that change, as in training, are packed for each run. */
static bool repays_packing(const KernelRequest *request) {
    enum { MANY_PIXELS = 2048 };
    const Shape *result = &request->results[0].shape;
    return request->operands[WEIGHTS].fixed || request->target.tiles_take_all ||
           shape_count(result) / result->dims[1] >= MANY_PIXELS;
}

/* Makes the layout channels-last. Under a window of one pixel, it may be some of the channels of a wider tensor. */
static int64_t choose_pixel_stride(Layout *x, DType type, const Patches *patches) {
    Shape whole = x->shape;
    whole.dims[1] = MAX(x->strides[x->shape.rank - 1], patches->channels);
    Layout part = layout_channels_last(type, &whole);
    part.shape = x->shape;
    bool lies_so = patches->size[0] * patches->size[1] == 1 && x->type == type && layout_same_strides(x, &part);
    if (!lies_so) *x = layout_channels_last(type, &x->shape);
    return lies_so ? whole.dims[1] : patches->channels;
}

bool tiled_conv_create(const KernelRequest *request, Kernel *kernel) {
    Layout *x = &kernel->operands[X], *weights = &kernel->operands[WEIGHTS], *result = &kernel->results[0];
    DType type = product_type(request);
    Gemm gemm = {.weight_strides = {1, shape_span(&weights->shape, 1, weights->shape.rank)}};
    const int64_t groups = kernel->spec->window.groups, columns = weights->shape.dims[0] / groups;
    if (kernel->spec->window.rank > 2 || (groups > 1 && !request->target.tiles_take_all)) return false;
    if (!repays_packing(request) || is_for_onednn(request) || !wins_conv(request) ||
        !tile_epilogue_plan(&gemm.epilogue, request, 1, kernel->operands[BIAS].type ? BIAS : NO_OPERAND))
        return false;

    /* A picture comes a colour at a time, and its patches are gathered from there sooner than it is reordered. */
    Patches patches = patches_of_conv(kernel, type);
    Layout planar = layout_dense(type, &x->shape);
    bool by_planes =
        groups == 1 && patches.channels < FEW_CHANNELS && patches.size[1] > 1 && layout_same_strides(x, &planar);
    if (by_planes) {
        patches.planes = patches.channels;
        patches.channels = 1;
    }

    patches.pixel_stride = by_planes ? 1 : choose_pixel_stride(x, type, &patches);
    if (by_planes) *x = planar;
    *weights = (by_planes ? layout_dense : layout_channels_last)(form_of(request).panel, &weights->shape);
    *result = layout_channels_last(bf16_or_f32(result->type), &result->shape);

    patches.channels /= groups;
    gemm.groups = (Groups){.count = groups,
                           .x_step = patches.channels,
                           .weights_step = columns * gemm.weight_strides[1],
                           .column_step = columns};
    return complete(request, kernel, &gemm, patches);
}
