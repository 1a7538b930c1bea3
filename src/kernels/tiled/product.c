/* Products with fixed weights: of matrices, and convolutions as products of their patches. */
#include "base/table.h"
#include "kernels/tiled/tiled.h"

enum { X, WEIGHTS, BIAS, CACHED_WEIGHTS = 256 << 10, FEW_CHANNELS = 8 };

typedef struct {
    Rows rows;
    Panels panels;
    Ending ending;
    int64_t weight_strides[2]; /* before packing */
    int64_t row_count, block_rows;
    int64_t row_parts, column_parts; /* each thread's share is one of each */
    int64_t blocks, bundles;         /* in a share; a task is a block of rows and a bundle of panels */
} Product;

static char *staging_area(const Product *product, char *scratch) {
    return scratch + ending_scratch_size(&product->ending);
}

static void work(Worker *worker) {
    const Product *product = worker->kernel->state;
    const Panels *panels = &product->panels;
    Finish whole = ending_prepare(&product->ending, worker->kernel, worker->operands, worker->result, worker->scratch);
    Matrix rows = {0};
    for (int64_t task, fetched = UNKNOWN; worker_take(worker, &task);) {
        int64_t block = task / product->bundles, share = block / product->blocks;
        Range own = range_part((Range){0, panels->count}, product->column_parts, share % product->column_parts),
              some = range_part(
                  range_part((Range){0, product->row_count}, product->row_parts, share / product->column_parts),
                  product->blocks, block % product->blocks);
        if (!some.count) continue;
        if (some.first != fetched)
            rows =
                rows_fetch(&product->rows, panels, worker->operands[X], some, staging_area(product, worker->scratch));
        fetched = some.first;
        Finish finish = finish_from_row(whole, some.first);
        panels_multiply(panels, worker->operands[WEIGHTS], range_part(own, product->bundles, task % product->bundles),
                        own.first + own.count, rows, some.count, &finish);
    }
}

bool product_can_feed(const Kernel *kernel) {
    const Product *product = kernel->state;
    return kernel->tasks && kernel->tasks->work == work && kernel->spec.kind == KERNEL_CONV &&
           !product->ending.residual.with && panels_offset(&product->panels, product->panels.count) <= CACHED_WEIGHTS;
}

Finish product_prepare(const Kernel *kernel, void *const *operands, void *scratch) {
    return ending_prepare(&((const Product *)kernel->state)->ending, kernel, operands, NULL, scratch);
}

void product_feed(const Kernel *kernel, void *const *operands, Range rows, Finish finish, char *scratch) {
    const Product *product = kernel->state;
    const Panels *panels = &product->panels;
    for (int64_t i = 0, blocks = divide_up(rows.count, product->block_rows); i < blocks; i++) {
        Range some = range_part(rows, blocks, i);
        Finish own = finish_from_row(finish, some.first - rows.first);
        panels_multiply(panels, operands[WEIGHTS], (Range){0, panels->count}, 0,
                        rows_fetch(&product->rows, panels, operands[X], some, staging_area(product, scratch)),
                        some.count, &own);
    }
}

static bool product_pack(const Kernel *kernel, const void *from, void *to, Error *error) {
    (void)error;
    const Product *product = kernel->state;
    const Panels *panels = &product->panels;
#pragma omp parallel for schedule(static)                                                                              \
    num_threads(kernel->threads) if (panels->depth * panels->columns >= SMALLEST_PARALLEL)
    for (int64_t i = 0; i < panels->count; i++)
        panels_pack(panels, i, to, from, kernel->operands[WEIGHTS].layout.type, product->weight_strides);
    return true;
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

/* A block of rows meets each panel in turn. Weights that stay in the cache allow low blocks, which do too; the others
 * come from memory once for each block. */
static int64_t choose_block_rows(const Product *product) {
    enum { LARGEST_BLOCK = 1536 << 10, FEWEST = 48, MOST = 256 };
    size_t weights = panels_offset(&product->panels, product->panels.count) / (size_t)product->column_parts;
    int64_t fit = LARGEST_BLOCK / (product->panels.depth * (int64_t)dtype_size(product->rows.type));
    return MIN(weights <= CACHED_WEIGHTS ? FEWEST : MAX(FEWEST, MIN(fit, MOST)),
               divide_up(product->row_count, product->row_parts));
}

static void choose_tasks(Product *product, Kernel *kernel) {
    enum { LEAST_WORK = 1 << 19 };
    const Panels *panels = &product->panels;
    choose_parts(product, kernel->threads);
    product->block_rows = choose_block_rows(product);
    product->blocks = divide_up(divide_up(product->row_count, product->row_parts), product->block_rows);
    int64_t shares = product->row_parts * product->column_parts,
            in_bundle = divide_up(LEAST_WORK, product->block_rows * panels->width * panels->depth);
    product->bundles = MAX(divide_up(panels->count, product->column_parts) / in_bundle, 1);
    tasks_plan(kernel, work, shares * product->blocks * product->bundles, shares);
}

/* Takes a product whose ending and weight strides are set, in a kernel whose factors and result have their layouts. */
static bool complete(Kernel *kernel, Product product, Patches patches) {
    Operand *weights = &kernel->operands[WEIGHTS];
    Panels *panels = &product.panels;
    *panels = panels_plan(weights->layout.type, patches.planes * patches.size[0] * patches.size[1] * patches.channels,
                          product.ending.channels);
    product.rows = rows_plan(patches, panels);
    product.row_count = patches.images * patches.out[0] * patches.out[1];
    choose_tasks(&product, kernel);
    ending_settle(&product.ending, kernel);
    weights->packed_size = panels_offset(panels, panels->count);
    weights->packing = HASH(0, ((int64_t[]){kernel->spec.kind, panels->type, panels->width}));
    reserve_per_thread(kernel,
                       ending_scratch_size(&product.ending) + rows_scratch_size(&product.rows, product.block_rows));
    kernel->state = arena_copy(kernel->arena, &product, sizeof product);
    kernel->name = arena_printf(kernel->arena, "tiles:%s", panels->tiles->name);
    kernel->emulated = panels->type != weights->layout.type;
    kernel->pack = product_pack;
    return true;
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

bool tiled_matmul_create(Kernel *kernel) {
    Layout *weights = &kernel->operands[WEIGHTS].layout, *result = &kernel->results[0];
    DType type = product_type(kernel);
    Product product = {0};
    if (!kernel->operands[WEIGHTS].fixed || shape_span(&weights->shape, 0, weights->shape.rank - 2) != 1 ||
        is_for_amx(kernel) || !ending_plan(&product.ending, kernel, result->shape.rank - 1, NO_OPERAND))
        return false;
    Layout left = settle_matrix(&kernel->operands[X].layout, type, true), right = settle_matrix(weights, type, false);
    memcpy(product.weight_strides, right.strides, sizeof product.weight_strides);
    *result = layout_dense(fast_or_f32(result->type), &result->shape);
    return complete(kernel, product, patches_of_matrix(type, left.shape.dims[0], left.shape.dims[1], left.strides[0]));
}

/* oneDNN slides a larger window without copying patches, and is faster at it. But it wastes most of each step on few
 * channels, and takes bf16 only after passes that widen and round it where the CPU has no such instructions. */
static bool wins_conv(const Kernel *kernel) {
    const Shape *weights = &kernel->operands[WEIGHTS].layout.shape;
    return shape_span(weights, 2, weights->rank) == 1 || weights->dims[1] < FEW_CHANNELS ||
           (product_type(kernel) == TYPE_BF16 && !cpu_has_bf16());
}

bool tiled_conv_create(Kernel *kernel) {
    Layout *x = &kernel->operands[X].layout, *weights = &kernel->operands[WEIGHTS].layout,
           *result = &kernel->results[0];
    DType type = product_type(kernel);
    Product product = {.weight_strides = {1, shape_span(&weights->shape, 1, weights->shape.rank)}};
    if (kernel->spec.window.rank > 2) return false;
    if (kernel->spec.window.groups > 1) return depthwise_create(kernel);
    if (!kernel->operands[WEIGHTS].fixed || is_for_amx(kernel) || !wins_conv(kernel) ||
        !ending_plan(&product.ending, kernel, 1, kernel->operands[BIAS].layout.type ? BIAS : NO_OPERAND))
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
    return complete(kernel, product, patches);
}
