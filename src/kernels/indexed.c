/* Gathers and scatters with an index for each element, or a tuple of indices for each slice. */
#include "base/tensor.h"
#include "kernels/internal.h"

enum { DATA, INDICES, UPDATES };

/* The first pass finds where each unit lies in the data, and so checks every index before anything is written. */
typedef struct {
    int64_t count;
    int64_t unit; /* elements */
} Units;

static int64_t index_at(const Call *call, int64_t at) {
    if (call->kernel->operands[INDICES].type == TYPE_I32) {
        int32_t narrow;
        memcpy(&narrow, (const char *)call->operands[INDICES] + at * (int64_t)sizeof narrow, sizeof narrow);
        return narrow;
    }
    int64_t wide;
    memcpy(&wide, (const char *)call->operands[INDICES] + at * (int64_t)sizeof wide, sizeof wide);
    return wide;
}

/* The indices' shape over the data's strides, which stands still along the axis. */
static Layout layout_beside_axis(const Kernel *kernel) {
    Layout rest = kernel->operands[DATA];
    rest.shape = kernel->operands[INDICES].shape;
    rest.strides[kernel->spec->axis] = 0;
    return rest;
}

static bool locate_elements(const Call *call, int64_t *places, Error *error) {
    const Layout *data = &call->kernel->operands[DATA];
    int axis = call->kernel->spec->axis, last = data->shape.rank - 1;
    const Layout rest = layout_beside_axis(call->kernel);

    int64_t width = rest.shape.dims[last], rows = shape_span(&rest.shape, 0, last), length = data->shape.dims[axis];
    for (int64_t row = 0; row < rows; row++) {
        int64_t corner = layout_locate(&rest, last, row);
        for (int64_t i = 0; i < width; i++) {
            int64_t index = index_at(call, row * width + i);
            if ((index < 0 || index >= length) && !index_check(&index, length, error)) return false;
            places[row * width + i] = corner + i * rest.strides[last] + index * data->strides[axis];
        }
    }
    return true;
}

static bool locate_slices(const Call *call, int64_t *places, Error *error) {
    const Shape *data = &call->kernel->operands[DATA].shape, *indices = &call->kernel->operands[INDICES].shape;
    const Units *units = call->kernel->state;
    int batch = call->kernel->spec->axis, depth = (int)indices->dims[indices->rank - 1];
    int64_t per_batch = shape_span(indices, batch, indices->rank - 1);
    for (int64_t tuple = 0; tuple < units->count; tuple++) {
        int64_t slice = batch ? tuple / per_batch : 0;
        for (int i = 0; i < depth; i++) {
            int64_t index = index_at(call, tuple * depth + i), length = data->dims[batch + i];
            if ((index < 0 || index >= length) && !index_check(&index, length, error)) return false;
            slice = slice * length + index;
        }
        places[tuple] = slice * units->unit;
    }
    return true;
}

static void gather_units(void *argument, Range range, int thread) {
    (void)thread;
    const Call *call = argument;
    const Units *units = call->kernel->state;
    const int64_t *places = (const int64_t *)call->scratch;
    size_t element = dtype_size(call->kernel->results[0].type), size = element * (size_t)units->unit;
    for (int64_t i = range.first; i < range_end(range); i++)
        copy_bytes((char *)call->results[0] + (size_t)i * size,
                   (const char *)call->operands[DATA] + (size_t)places[i] * element, size);
}

typedef struct {
    const Call *call;
    _Atomic bool out_of_range;
} Picking;

/* Finds and copies each element at once, from operands of any strides: indices are often broadcast. */
static void pick_rows(void *argument, Range rows, int thread) {
    (void)thread;
    Picking *picking = argument;
    const Call *call = picking->call;
    const Layout *data = &call->kernel->operands[DATA], *indices = &call->kernel->operands[INDICES];
    const int axis = call->kernel->spec->axis, last = data->shape.rank - 1;
    const Layout rest = layout_beside_axis(call->kernel);
    const int64_t width = rest.shape.dims[last], length = data->shape.dims[axis];
    const int64_t size = (int64_t)dtype_size(data->type), along = data->strides[axis] * size,
                  across = rest.strides[last] * size;

    for (int64_t row = rows.first; row < range_end(rows); row++) {
        const int64_t *chosen = (const int64_t *)call->operands[INDICES] + layout_locate(indices, last, row);
        const char *from = (const char *)call->operands[DATA] + layout_locate(&rest, last, row) * size;
        char *to = (char *)call->results[0] + row * width * size;
        for (int64_t i = 0, step = indices->strides[last]; i < width; i++) {
            int64_t index;
            memcpy(&index, chosen + i * step, sizeof index);
            if (index < 0) index += length;
            if ((uint64_t)index >= (uint64_t)length) {
                picking->out_of_range = true;
                return;
            }
            copy_bytes(to + i * size, from + i * across + index * along, (size_t)size);
        }
    }
}

static bool pick_run(Call *call, Error *error) {
    const Kernel *kernel = call->kernel;
    const Shape *shape = &kernel->results[0].shape;
    Picking picking = {.call = call};
    parallel_for(threads_for(kernel, shape_count(shape)), shape_span(shape, 0, shape->rank - 1), pick_rows, &picking);

    for (int64_t i = 0; picking.out_of_range && i < shape_count(shape); i++) {
        int64_t index = index_at(call, layout_locate(&kernel->operands[INDICES], shape->rank, i));
        if (!index_check(&index, kernel->operands[DATA].shape.dims[kernel->spec->axis], error)) return false;
    }
    return true;
}

static void add_floats(char *to, const char *from, size_t size) {
#pragma omp simd
    for (size_t at = 0; at < size; at += sizeof(float)) {
        float sum, term;
        memcpy(&sum, to + at, sizeof sum);
        memcpy(&term, from + at, sizeof term);
        sum += term;
        memcpy(to + at, &sum, sizeof sum);
    }
}

/* In order and on one thread, since two updates may have one place. */
static void scatter_units(const Call *call) {
    const Kernel *kernel = call->kernel;
    const Units *units = kernel->state;
    const int64_t *places = (const int64_t *)call->scratch;
    size_t element = dtype_size(kernel->results[0].type), size = element * (size_t)units->unit;
    memcpy(call->results[0], call->operands[DATA], element * (size_t)shape_count(&kernel->results[0].shape));

    for (int64_t i = 0; i < units->count; i++) {
        char *place = (char *)call->results[0] + (size_t)places[i] * element;
        const char *update = (const char *)call->operands[UPDATES] + (size_t)i * size;
        if (kernel->spec->adds)
            add_floats(place, update, size);
        else
            copy_bytes(place, update, size);
    }
}

static bool indexed_run(Call *call, Error *error) {
    const Kernel *kernel = call->kernel;
    const Units *units = kernel->state;
    int64_t *places = (int64_t *)call->scratch;
    if (!(kernel->spec->by_tuples ? locate_slices(call, places, error) : locate_elements(call, places, error)))
        return false;
    if (kernel->operand_count > UPDATES)
        scatter_units(call);
    else
        parallel_for(threads_for(kernel, units->count * units->unit), units->count, gather_units, call);
    return true;
}

bool indexed_create(const KernelRequest *request, Kernel *kernel) {
    (void)request;
    DType type = kernel->results[0].type, index_type = kernel->operands[INDICES].type;
    if ((kernel->spec->adds && type != TYPE_F32) || (index_type != TYPE_I32 && index_type != TYPE_I64)) return false;
    kernel->results[0] = layout_dense(type, &kernel->results[0].shape);
    kernel->name = kernel->operand_count > UPDATES ? "scatter" : "gather";
    if (kernel->operand_count <= UPDATES && !kernel->spec->by_tuples && index_type == TYPE_I64 &&
        kernel->operands[DATA].type == type) {
        kernel->run = pick_run;
        return true;
    }
    for (int i = 0; i < kernel->operand_count; i++)
        kernel->operands[i] = layout_dense(i == INDICES ? index_type : type, &kernel->operands[i].shape);

    const Shape *data = &kernel->operands[DATA].shape, *indices = &kernel->operands[INDICES].shape;
    Units units = {.count = shape_count(indices), .unit = 1};
    if (kernel->spec->by_tuples) {
        int depth = (int)indices->dims[indices->rank - 1];
        units = (Units){.count = units.count / depth, .unit = shape_span(data, kernel->spec->axis + depth, data->rank)};
    }
    kernel->state = arena_copy(kernel->arena, &units, sizeof units);
    kernel->scratch_size = (size_t)units.count * sizeof(int64_t);
    kernel->run = indexed_run;
    return true;
}
