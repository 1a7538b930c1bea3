/* Reductions, of a tensor seen as [outer, reduced, inner]. Sums are taken in fp32 over short runs, and those in f64. */
#include "kernels/internal.h"

/* A few rows are read side by side, as many as the hardware prefetches well; short ones, a page of them. */
enum { RUN = 256, COLUMNS = 256, STREAMS = 4, PAGE = 4096 };

typedef struct {
    const Routines *routines;
    int64_t outer, reduced, inner, columns;
} Reducer;

static double merge(Reduction reduction, double total, float part) {
    if (reduction == REDUCE_SUM || reduction == REDUCE_MEAN) return total + part;
    bool wins = reduction == REDUCE_MAX ? part > total : part < total;
    return wins || __builtin_isnan(part) ? part : total;
}

/* Leaves in `parts` the reduction of some rows of `width` neighbouring columns. */
static void reduce_run_of_rows(const Kernel *kernel, const void *from, Range run, int64_t width, float *parts) {
    const Reducer *state = kernel->state;
    Reduction reduction = kernel->spec->reduction;
    DType type = kernel->operands[0].type;
    if (state->inner == 1) {
        state->routines->load(parts, 1, element_at(from, type, run.first), type, 1, run.count);
        parts[0] = state->routines->fold(reduction, parts, run.count);
        return;
    }

    for (int64_t i = 0; i < width; i++) parts[i] = reduction_start(reduction);
    const int64_t at_once = MAX(STREAMS, PAGE / (state->inner * (int64_t)dtype_size(type)));
    for (int64_t row = run.first; row < range_end(run); row += at_once) {
        Strided rows = {
            .data = element_at(from, type, row * state->inner),
            .type = type,
            .count = MIN(at_once, range_end(run) - row),
            .width = width,
            .stride = state->inner,
        };
        state->routines->accumulate(reduction, parts, &rows);
    }
}

/* Reduces `width` neighbouring columns or, if there is only one, a contiguous line. */
static void reduce_columns(const Kernel *kernel, const void *from, void *to, int64_t width) {
    const Reducer *state = kernel->state;
    Reduction reduction = kernel->spec->reduction;
    double totals[COLUMNS] = {0};
    float parts[MAX(RUN, COLUMNS)];
    for (int64_t i = 0; i < width; i++) totals[i] = reduction_start(reduction);
    for (int64_t start = 0; start < state->reduced; start += RUN) {
        reduce_run_of_rows(kernel, from, (Range){start, MIN(RUN, state->reduced - start)}, width, parts);
        for (int64_t i = 0; i < width; i++) totals[i] = merge(reduction, totals[i], parts[i]);
    }

    double divisor = reduction == REDUCE_MEAN ? (double)state->reduced : 1;
    for (int64_t i = 0; i < width; i++) parts[i] = (float)(totals[i] / divisor);
    state->routines->store(parts, 1, to, kernel->results[0].type, 1, width);
}

/* A task is one strip of columns, at one outer index. */
static void reduce_strips(void *argument, Range tasks, int thread) {
    (void)thread;
    const Call *call = argument;
    const Kernel *kernel = call->kernel;
    const Reducer *state = kernel->state;
    int64_t strips = divide_up(state->inner, state->columns);

    for (int64_t task = tasks.first; task < range_end(tasks); task++) {
        int64_t outer = task / strips, column = task % strips * state->columns;
        reduce_columns(
            kernel,
            element_at(call->operands[0], kernel->operands[0].type, outer * state->reduced * state->inner + column),
            element_at(call->results[0], kernel->results[0].type, outer * state->inner + column),
            MIN(state->columns, state->inner - column));
    }
}

static bool reduce_run(Call *call, Error *error) {
    (void)error;
    const Kernel *kernel = call->kernel;
    const Reducer *state = kernel->state;
    int threads = threads_for(kernel, state->outer * state->reduced * state->inner);
    parallel_for(threads, state->outer * divide_up(state->inner, state->columns), reduce_strips, call);
    return true;
}

/* Succeeds if the reduced axes of a compact layout are neighbours in memory. */
static bool split_in_three(const Layout *x, const Layout *result, Reducer *state) {
    Layout both[] = {*x, layout_broadcast(result, &x->shape)};
    layouts_coalesce(both, 2);
    state->outer = state->reduced = state->inner = 1;
    for (int axis = 0; axis < both[0].shape.rank; axis++) {
        int64_t size = both[0].shape.dims[axis];
        bool is_reduced = both[1].strides[axis] == 0;
        if (is_reduced && state->inner > 1) return false;

        if (is_reduced)
            state->reduced *= size;
        else if (state->reduced > 1)
            state->inner *= size;
        else
            state->outer *= size;
    }
    return layout_is_compact(x);
}

bool reduce_create(const KernelRequest *request, Kernel *kernel) {
    (void)request;
    Layout *x = &kernel->operands[0], *result = &kernel->results[0];
    Reducer *state = kernel->state = NEW(kernel->arena, Reducer);
    Shape kept = x->shape;
    for (int axis = 0; axis < kept.rank; axis++) kept.dims[axis] = kernel->spec->axes >> axis & 1 ? 1 : kept.dims[axis];
    Layout with_axes = layout_following(result->type, &kept, x);
    if (!split_in_three(x, &with_axes, state)) {
        /* The kept axes go outside, in their order, and the reduced ones inside. */
        Layout order = *x;
        for (int axis = 0; axis < kept.rank; axis++)
            order.strides[axis] = MAX_RANK - axis + (kernel->spec->axes >> axis & 1 ? 0 : MAX_RANK);
        *x = layout_following(x->type, &x->shape, &order);
        with_axes = layout_following(result->type, &kept, x);
        split_in_three(x, &with_axes, state);
    }

    layout_reshape(&with_axes, &result->shape);
    *result = with_axes;
    state->routines = routines_for_cpu();
    state->columns =
        MIN(COLUMNS, padded(state->outer < kernel->threads ? divide_up(state->inner, kernel->threads) : state->inner));
    kernel->operand_count = 1;
    kernel_set_name(kernel, "reduce");
    kernel->run = reduce_run;
    return true;
}
