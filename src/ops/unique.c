/* Unique: the distinct slices along an axis, or the distinct elements. */
#include "base/exact.h"
#include "ops/common.h"

#include <math.h>
#include <stdlib.h>

/* The tensor as [outer, count, inner], of which the middle axis counts the slices. */
typedef struct {
    const Tensor *tensor;
    int64_t outer, count, inner;
} Slices;

/* NaN comes last, and equals itself. */
static int compare_slices(const Slices *slices, int64_t a, int64_t b) {
    for (int64_t i = 0; i < slices->outer * slices->inner; i++) {
        int64_t start = i / slices->inner * slices->count * slices->inner + i % slices->inner;
        Exact x = exact_get(slices->tensor, start + a * slices->inner),
              y = exact_get(slices->tensor, start + b * slices->inner);
        if (isnan(x) != isnan(y)) return isnan(x) ? 1 : -1;
        if (x < y || x > y) return COMPARE(x, y);
    }
    return 0;
}

static int compare_indices(const void *left, const void *right, void *slices) {
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    int order = compare_slices(slices, a, b);
    return order ? order : COMPARE(a, b);
}

static int64_t *allocate_indices(Tensor *tensor, int64_t count, Arena *arena, Error *error) {
    *tensor = (Tensor){.type = TYPE_I64, .shape = SHAPE(count)};
    return tensor_allocate(tensor, arena, error) ? tensor->data : NULL;
}

enum { VALUES, FIRSTS, INVERSE, COUNTS };

/* Fills the three lists of indices, and returns how many slices are distinct. `order` has them sorted. */
static int64_t number_slices(const Slices *slices, const int64_t *order, bool sorted, const Tensor *out) {
    int64_t *firsts = out[FIRSTS].data, *inverse = out[INVERSE].data, *counts = out[COUNTS].data;
    /* At first each slice has the first of its equals, which comes before it in either order. */
    for (int64_t i = 0; i < slices->count; i++)
        inverse[order[i]] = i && !compare_slices(slices, order[i - 1], order[i]) ? inverse[order[i - 1]] : order[i];

    int64_t distinct = 0;
    for (int64_t i = 0; i < slices->count; i++) {
        int64_t slice = sorted ? order[i] : i;
        bool is_first = inverse[slice] == slice;
        if (is_first) firsts[distinct] = slice;
        inverse[slice] = is_first ? distinct++ : inverse[inverse[slice]];
        counts[inverse[slice]]++;
    }
    return distinct;
}

static bool unique_compute(const Node *node, const Tensor *in, Tensor *out, Arena *arena, Error *error) {
    Shape shape = attribute_get(node, "axis", ATTRIBUTE_INT) ? in->shape : SHAPE(shape_count(&in->shape));
    int axis;
    if (!axis_check(attribute_int(node, "axis", 0), shape.rank, &axis, error)) return false;
    Slices slices = {.tensor = in,
                     .outer = shape_span(&shape, 0, axis),
                     .count = shape.dims[axis],
                     .inner = shape_span(&shape, axis + 1, shape.rank)};

    int64_t *order = allocate_indices(&(Tensor){0}, slices.count, arena, error);
    for (int slot = FIRSTS; slot <= COUNTS; slot++)
        if (!order || !allocate_indices(&out[slot], slices.count, arena, error)) return false;
    for (int64_t i = 0; i < slices.count; i++) order[i] = i;
    qsort_r(order, (size_t)slices.count, sizeof *order, compare_indices, &slices);

    int64_t distinct = number_slices(&slices, order, attribute_int(node, "sorted", 1), out);
    out[FIRSTS].shape.dims[0] = out[COUNTS].shape.dims[0] = shape.dims[axis] = distinct;
    out[VALUES] = (Tensor){.type = in->type, .shape = shape};
    if (!tensor_allocate(&out[VALUES], arena, error)) return false;
    for (int64_t row = 0; row < slices.outer * distinct; row++) {
        int64_t source = row / distinct * slices.count + tensor_get_int(&out[FIRSTS], row % distinct);
        tensor_copy(&out[VALUES], row * slices.inner, in, source * slices.inner, slices.inner);
    }
    return true;
}

const OpDef op_unique = {.name = "Unique", .traits = OP_COMPARES, .eval_dynamic_shape = unique_compute};
