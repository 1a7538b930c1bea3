/* Copies that change no type, as runs of bytes: reorders, concatenations and shuffles of channels. */
#include "kernels/walk.h"

/* Both layouts in the same few axes. The innermost is a line, along which both are evenly spaced. */
typedef struct {
    Layout to, from;
    int64_t lines, length;
} Copy;

typedef struct {
    int count;
    Copy parts[];
} Copies;

static void swap_last_axes(Layout *layout) {
    int order[MAX_RANK];
    const int last = layout->shape.rank - 1;
    for (int axis = 0; axis <= last; axis++) order[axis] = axis;
    order[last] = last - 1;
    order[last - 1] = last;
    *layout = layout_permute(layout, order);
}

/* False for a transpose, whose lines would each touch a new part of the cache for every element. */
static bool plan_copy(const Layout *to, const Layout *from, Copy *copy) {
    enum { SHORT_LINE = 8 };
    Layout both[] = {*to, layout_broadcast(from, &to->shape)};
    layouts_coalesce(both, 2);
    const int last = both[0].shape.rank - 1;
    if (last && both[0].shape.dims[last] < SHORT_LINE && both[1].strides[last] != 1)
        for (int i = 0; i < 2; i++) swap_last_axes(&both[i]);

    *copy = (Copy){.to = both[0], .from = both[1], .length = both[0].shape.dims[last]};
    copy->lines = copy->length ? shape_span(&both[0].shape, 0, last) : 0;
    return to->type == from->type &&
           (!shape_count(&to->shape) ||
            (copy->from.strides[last] == 1 && copy->length >= SHORT_LINE && copy->to.strides[last] < SHORT_LINE));
}

static void copy_line(char *to, int64_t stride, const char *from, int64_t count, size_t size) {
    if (stride == 1) {
        memcpy(to, from, (size_t)count * size);
    } else if (size == 2) {
        for (int64_t i = 0; i < count; i++) memcpy(to + 2 * i * stride, from + 2 * i, 2);
    } else {
        for (int64_t i = 0; i < count; i++) copy_bytes(to + (size_t)(i * stride) * size, from + (size_t)i * size, size);
    }
}

/* Counts through the lines as an odometer does, since dividing for each would cost more than copying it. */
static void copy_lines(const Copy *copy, char *to, const char *from, Range lines, Range columns) {
    const int last = copy->to.shape.rank - 1;
    const int64_t *dims = copy->to.shape.dims, size = (int64_t)dtype_size(copy->to.type),
                  stride = copy->to.strides[last];
    int64_t at[MAX_RANK];
    for (int64_t axis = last - 1, rest = lines.first; axis >= 0; rest /= dims[axis--]) at[axis] = rest % dims[axis];
    int64_t target = layout_locate(&copy->to, last, lines.first) + columns.first * stride;
    int64_t source = layout_locate(&copy->from, last, lines.first) + columns.first;

    for (int64_t i = 0; i < lines.count; i++) {
        copy_line(to + target * size, stride, from + source * size, columns.count, (size_t)size);
        for (int axis = last - 1; axis >= 0; axis--) {
            const int64_t step = ++at[axis] < dims[axis] ? 1 : 1 - dims[axis];
            target += step * copy->to.strides[axis];
            source += step * copy->from.strides[axis];
            if (step == 1) break;
            at[axis] = 0;
        }
    }
}

/* Each thread copies its share of every part: some of its lines, or of their columns if they are few. */
static void copy_shares(void *argument, Range shares, int thread) {
    (void)thread;
    const Call *call = argument;
    const Copies *copies = call->kernel->state;
    const int threads = call->kernel->threads;
    for (int i = 0; i < copies->count; i++) {
        const Copy *copy = &copies->parts[i];
        Range lines = {0, copy->lines}, columns = {0, copy->length};
        Range *shared = copy->lines < threads ? &columns : &lines;
        const int64_t first = shared->count * shares.first / threads;
        *shared = (Range){first, shared->count * range_end(shares) / threads - first};
        if (lines.count && columns.count) copy_lines(copy, call->results[0], call->operands[i], lines, columns);
    }
}

static bool copy_run(Call *call, Error *error) {
    (void)error;
    const Kernel *kernel = call->kernel;
    parallel_for(threads_for(kernel, shape_count(&kernel->results[0].shape)), kernel->threads, copy_shares, call);
    return true;
}

bool copy_take(Kernel *kernel, const Layout *places) {
    Copies *copies = arena_alloc(kernel->arena, sizeof(Copies) + (size_t)kernel->operand_count * sizeof(Copy));
    copies->count = kernel->operand_count;
    for (int i = 0; i < copies->count; i++)
        if (!plan_copy(&places[i], &kernel->operands[i], &copies->parts[i])) return false;
    kernel->state = copies;
    kernel->name = "copy";
    kernel->run = copy_run;
    return true;
}
