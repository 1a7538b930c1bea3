/* Products with fixed weights: of matrices, and convolutions as products of their patches. */
#include "base/table.h"
#include "kernels/tiled/tiled.h"

enum { X, WEIGHTS, BIAS, FEW_CHANNELS = 8 };

typedef struct {
    Tasks tasks;
    Rows rows;
    Panels panels;
    Ending ending;
    int64_t weight_strides[2]; /* before packing */
    int64_t row_count, block_rows;
    int64_t row_parts, column_parts; /* each thread's share is one of each */
    int64_t blocks, bundles;         /* in a share; a task is a block of rows and a bundle of panels */
    size_t sums_at, rows_at;         /* in a thread's scratch, after the ending's */
} Product;

static Factors fetch_factors(const Product *product, void *const *operands, Range rows, char *scratch) {
    return (Factors){
        .rows = rows_fetch(&product->rows, &product->panels, operands[X], rows, scratch + product->rows_at),
        .row_count = rows.count,
        .packed = operands[WEIGHTS],
        .scratch = scratch + product->sums_at,
    };
}

static void work(Worker *worker) {
    const Call *call = worker->call;
    const Product *product = call->kernel->state;
    const Range all_rows = {0, product->row_count}, all_panels = {0, product->panels.count};
    Finish whole = ending_prepare(&product->ending, call->kernel, call->operands, call->results[0], worker->scratch);
    Factors factors = {0};
    for (int64_t task, fetched = UNKNOWN; worker_take(worker, &task);) {
        int64_t block = task / product->bundles, share = block / product->blocks;
        Range own_panels = range_part(all_panels, product->column_parts, share % product->column_parts);
        Range own_rows = range_part(all_rows, product->row_parts, share / product->column_parts);
        Range rows = range_part(own_rows, product->blocks, block % product->blocks);
        if (!rows.count) continue;

        if (rows.first != fetched) factors = fetch_factors(product, call->operands, rows, worker->scratch);
        fetched = rows.first;
        factors.prefetch_end = range_end(own_panels);
        Finish finish = finish_from_row(whole, rows.first);
        panels_multiply(&product->panels, &factors, range_part(own_panels, product->bundles, task % product->bundles),
                        &finish);
    }
}

/* Half of a core's second level is for what is used again and again; the rest is for what streams through. */
static int64_t cache_budget(void) {
    return (int64_t)cpu_caches().level2 / 2;
}

static bool weights_stay_cached(const Product *product, int64_t parts) {
    return (int64_t)panels_offset(&product->panels, product->panels.count) / parts <= cache_budget();
}

static void pack_panels(void *argument, Range some, int thread) {
    (void)thread;
    const Call *call = argument;
    const Product *product = call->kernel->state;
    for (int64_t i = some.first; i < range_end(some); i++)
        panels_pack(&product->panels, i, call->results[0], call->operands[0], call->kernel->operands[WEIGHTS].type,
                    product->weight_strides);
}

static bool product_pack(const Kernel *kernel, const void *from, void *to, Error *error) {
    (void)error;
    const Panels *panels = &((const Product *)kernel->state)->panels;
    Call call = {.kernel = kernel, .operands = (void *[]){(void *)from}, .results = &to};
    parallel_for(threads_for(kernel, panels->depth * panels->columns), panels->count, pack_panels, &call);
    return true;
}

bool product_can_feed(const Kernel *kernel) {
    if (kernel->pack != product_pack || kernel->spec->kind != KERNEL_CONV) return false;
    const Product *product = kernel->state;
    return !product->ending.residual.with && weights_stay_cached(product, 1) && product->panels.slices == 1;
}

Finish product_prepare(const Kernel *kernel, void *const *operands, void *scratch) {
    return ending_prepare(&((const Product *)kernel->state)->ending, kernel, operands, NULL, scratch);
}

void product_feed(const Kernel *kernel, void *const *operands, Range rows, Finish finish, char *scratch) {
    const Product *product = kernel->state;
    for (int64_t i = 0, blocks = divide_up(rows.count, product->block_rows); i < blocks; i++) {
        Range some = range_part(rows, blocks, i);
        Finish own = finish_from_row(finish, some.first - rows.first);
        Factors factors = fetch_factors(product, operands, some, scratch);
        panels_multiply(&product->panels, &factors, (Range){0, product->panels.count}, &own);
    }
}

/* Shares out rows and columns so that the slowest thread is done soonest. Fetching an element costs about as much as
 * FETCH multiply-adds; a row brings those of its results too, which the next layer will fetch. */
static void choose_parts(Product *product, int threads) {
    enum { FETCH = 16, LEAST_PARALLEL_WORK = 1 << 17 };
    const Panels *panels = &product->panels;
    double best = INFINITY;
    if ((double)(product->row_count + FETCH) * (double)(panels->columns * panels->depth) < LEAST_PARALLEL_WORK)
        threads = 1;
    for (int64_t row_parts = MIN(threads, product->row_count); row_parts; row_parts--) {
        int64_t column_parts = MIN(threads / row_parts, panels->count);
        double rows = (double)divide_up(product->row_count, row_parts),
               columns = (double)MIN(divide_up(panels->count, column_parts) * panels->width, panels->columns),
               cost = rows * columns + FETCH * (columns + rows * (1 + (double)panels->columns / (double)panels->depth));
        if (cost >= best) continue;
        best = cost;
        product->row_parts = row_parts;
        product->column_parts = column_parts;
    }
}

/* How much of the rows and of a panel may be in use at once. AVX2 is slow enough to be fed from the third level, and
 * was measured to lose by smaller slices. */
static int64_t slice_budget(const Tiles *tiles) {
    return tiles->lanes == 16 ? cache_budget() : 8 * cache_budget();
}

/* A block of rows meets each panel in turn. Weights that stay in the cache allow low blocks, which do too. The others
 * come from memory once for each block, so their blocks are high, and are cut in depth until a slice fits. */
static void choose_blocks(Product *product) {
    enum { LOW = 48, TYPICAL_ROW_SIZE = 2048, HIGHEST = 256 };
    Panels *panels = &product->panels;
    int64_t high = MIN(cache_budget() / TYPICAL_ROW_SIZE, HIGHEST);
    int64_t own_rows = divide_up(product->row_count, product->row_parts);
    product->blocks = divide_up(own_rows, weights_stay_cached(product, product->column_parts) ? LOW : high);
    product->block_rows = divide_up(own_rows, product->blocks);

    int64_t depth_size = panels->depth * (int64_t)dtype_size(product->rows.type);
    int64_t slice_size = slice_budget(panels->tiles) / (product->block_rows + panels->width);
    if (product->block_rows > 1) panels->slices = divide_up(depth_size, slice_size);
}

/* Bundles are small, so that a thread that is done can take some from a slower one. */
static int64_t fewest_in_bundle(const Product *product) {
    enum { LEAST_WORK = 1 << 19, SLICE_USES = 8, RUN_SIZE = 64 << 10 };
    const Panels *panels = &product->panels;
    /* A stream needs a run of some length to get going. */
    if (product->block_rows == 1) return STREAMS * divide_up(RUN_SIZE, (int64_t)panels_offset(panels, 1));
    /* A slice of the rows is fetched into the cache once for each bundle. */
    int64_t fewest = divide_up(LEAST_WORK, product->block_rows * panels->width * panels->depth);
    return panels->slices > 1 ? MAX(fewest, SLICE_USES) : fewest;
}

static void choose_tasks(Product *product, Kernel *kernel) {
    const Panels *panels = &product->panels;
    choose_parts(product, kernel->threads);
    choose_blocks(product);
    int64_t own_panels = divide_up(panels->count, product->column_parts);
    product->bundles = MAX(own_panels / fewest_in_bundle(product), 1);
    int64_t shares = product->row_parts * product->column_parts;
    tasks_plan(kernel, work, shares * product->blocks * product->bundles, shares);

    product->sums_at = ending_scratch_size(&product->ending);
    product->rows_at =
        product->sums_at + panels_scratch_size(panels, product->block_rows, divide_up(own_panels, product->bundles));
    kernel->thread_scratch_size = product->rows_at + rows_scratch_size(&product->rows, product->block_rows);
}

/* Takes a product whose ending and weight strides are set, in a kernel whose factors and result have their layouts. */
static void complete(const KernelRequest *request, Kernel *kernel, const Product *begun, Patches patches) {
    Product *product = kernel->state = arena_copy(kernel->arena, begun, sizeof *begun);
    Panels *panels = &product->panels;
    int64_t depth = patches.planes * patches.size[0] * patches.size[1] * patches.channels;
    *panels = panels_plan(request->target.tiles, kernel->operands[WEIGHTS].type, depth, product->ending.channels);
    product->rows = rows_plan(patches, panels);
    product->row_count = patches.images * patches.out[0] * patches.out[1];
    choose_tasks(product, kernel);
    ending_settle(&product->ending, request, kernel);

    kernel->packing = (Packing){
        .operand = WEIGHTS,
        .size = panels_offset(panels, panels->count),
    };
    const int64_t form[] = {kernel->spec->kind, panels->type, panels->width, panels->tiles->lanes};
    KEY_ADD(&kernel->packing.form, kernel->arena, form);
    kernel->pack = product_pack;
    kernel->emulated = panels->type != product->rows.type;
    name_tiled_kernel(kernel, "tiles", panels->tiles);
}

/* Keeps the layout if its leading axes are evenly spaced rows, and returns it as that matrix. */
static Layout settle_matrix(Layout *layout, DType type, bool by_rows) {
    const Shape *shape = &layout->shape;
    Shape flat = SHAPE(shape_span(shape, 0, shape->rank - 1), shape->dims[shape->rank - 1]);
    Layout matrix = *layout;
    if (layout->type == type && layout_reshape(&matrix, &flat) &&
        (!by_rows || (matrix.strides[1] == 1 && matrix.strides[0] >= flat.dims[1])))
        return matrix;
    *layout = layout_dense(type, shape);
    return layout_dense(type, &flat);
}

bool tiled_matmul_create(const KernelRequest *request, Kernel *kernel) {
    Layout *weights = &kernel->operands[WEIGHTS], *result = &kernel->results[0];
    DType type = product_type(request);
    Product product = {0};
    if (!request->operands[WEIGHTS].fixed || shape_span(&weights->shape, 0, weights->shape.rank - 2) != 1 ||
        is_for_onednn(request) || !ending_plan(&product.ending, request, result->shape.rank - 1, NO_OPERAND))
        return false;
    Layout left = settle_matrix(&kernel->operands[X], type, true), right = settle_matrix(weights, type, false);
    memcpy(product.weight_strides, right.strides, sizeof product.weight_strides);
    *result = layout_dense(fast_or_f32(result->type), &result->shape);
    complete(request, kernel, &product,
             patches_of_matrix(type, left.shape.dims[0], left.shape.dims[1], left.strides[0]));
    return true;
}

/* oneDNN slides a larger window without copying patches. But it wastes most of each step on few channels, and takes
 * bf16 only after passes that widen and round it where the CPU has no such instructions. Where it has them, a small
 * patch that fills a panel or more costs less to copy than oneDNN loses by waiting for its weights. */
static bool wins_conv(const KernelRequest *request) {
    enum { SMALL_WINDOW = 9, WHOLE_PANEL = 64 };
    const Shape *weights = &request->operands[WEIGHTS].layout.shape;
    int64_t taps = shape_span(weights, 2, weights->rank);
    if (taps == 1 || weights->dims[1] < FEW_CHANNELS) return true;
    if (product_type(request) != TYPE_BF16) return false;
    return !cpu_has_bf16() || (taps <= SMALL_WINDOW && weights->dims[0] >= WHOLE_PANEL);
}

bool tiled_conv_create(const KernelRequest *request, Kernel *kernel) {
    Layout *x = &kernel->operands[X], *weights = &kernel->operands[WEIGHTS], *result = &kernel->results[0];
    DType type = product_type(request);
    Product product = {.weight_strides = {1, shape_span(&weights->shape, 1, weights->shape.rank)}};
    if (kernel->spec->window.rank > 2 || kernel->spec->window.groups > 1) return false;
    if (!request->operands[WEIGHTS].fixed || is_for_onednn(request) || !wins_conv(request) ||
        !ending_plan(&product.ending, request, 1, kernel->operands[BIAS].type ? BIAS : NO_OPERAND))
        return false;
    /* A picture comes a colour at a time, and its patches are gathered from there sooner than it is reordered. */
    Patches patches = patches_of_conv(kernel, type);
    Layout planar = layout_dense(type, &x->shape);
    bool by_planes = patches.channels < FEW_CHANNELS && patches.size[1] > 1 && layout_same_strides(x, &planar);
    if (by_planes) {
        patches.planes = patches.channels;
        patches.channels = patches.pixel_stride = 1;
    }
    *x = by_planes ? planar : layout_channels_last(type, &x->shape);
    *weights = (by_planes ? layout_dense : layout_channels_last)(type, &weights->shape);
    *result = layout_channels_last(fast_or_f32(result->type), &result->shape);
    complete(request, kernel, &product, patches);
    return true;
}
