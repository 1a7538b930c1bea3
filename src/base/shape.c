/* Shape arithmetic. */
#include "base/shape.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool shape_is_known(const Shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] < 0) return false;
    return shape->rank != UNKNOWN;
}

bool shape_check(const Shape *shape, Error *error) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t dim = shape->dims[axis];
        if (dim < 0) return FAIL(error, "dimension %d has the negative size %" PRId64, axis, dim);
        if (dim && (__builtin_mul_overflow(count, dim, &count) || count > MAX_ELEMENTS))
            return FAIL(error, "the size of shape %s overflows", shape_text(shape).text);
    }
    return true;
}

bool shape_equal(const Shape *a, const Shape *b) {
    return a->rank == b->rank && (a->rank <= 0 || !memcmp(a->dims, b->dims, (size_t)a->rank * sizeof *a->dims));
}

int64_t shape_span(const Shape *shape, int from, int to) {
    int64_t count = 1;
    for (int axis = from; axis < to; axis++) count *= shape->dims[axis];
    return count;
}

int64_t shape_count(const Shape *shape) {
    return shape_span(shape, 0, shape->rank);
}

bool shape_append(Shape *shape, int64_t dim, Error *error) {
    if (shape->rank == MAX_RANK) return FAIL_UNSUPPORTED(error, "the rank is above the limit of %d", MAX_RANK);
    shape->dims[shape->rank++] = dim;
    return true;
}

bool shape_broadcast(Shape *shape, const Shape *other, Error *error) {
    Shape wide = shape->rank >= other->rank ? *shape : *other;
    const Shape *narrow = shape->rank >= other->rank ? other : shape;
    for (int axis = 0; axis < narrow->rank; axis++) {
        int64_t *dim = &wide.dims[wide.rank - narrow->rank + axis];
        if (*dim == 1) *dim = narrow->dims[axis];
        if (narrow->dims[axis] != 1 && narrow->dims[axis] != *dim)
            return FAIL(error, "shapes %s and %s do not broadcast", shape_text(shape).text, shape_text(other).text);
    }
    *shape = wide;
    return true;
}

int64_t shape_offset(const Shape *shape, const int64_t *index, int rank) {
    int64_t offset = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dims[axis] != 1) offset = offset * shape->dims[axis] + index[rank - shape->rank + axis];
    return offset;
}

bool index_check(int64_t *index, int64_t size, Error *error) {
    if (*index < -size || *index >= size)
        return FAIL(error, "index %" PRId64 " is out of range for an axis of size %" PRId64, *index, size);
    *index += *index < 0 ? size : 0;
    return true;
}

ShapeText shape_text(const Shape *shape) {
    if (shape->rank == UNKNOWN) return (ShapeText){"[...]"};
    ShapeText result = {"["};
    char *end = result.text + 1;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (axis) *end++ = ',';
        end += shape->dims[axis] == UNKNOWN ? sprintf(end, "?") : sprintf(end, "%" PRId64, shape->dims[axis]);
    }
    *end = ']';
    return result;
}
