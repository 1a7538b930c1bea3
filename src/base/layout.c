/* Stride arithmetic. */
#include "base/layout.h"

#include "base/arena.h"

#include <stdlib.h>
#include <string.h>

/* `order` lists the axes from outermost to innermost. */
static Layout dense_in_order(DType type, const Shape *shape, const int *order) {
    Layout layout = {.type = type, .shape = *shape};
    int64_t stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        layout.strides[order[i]] = stride;
        stride *= MAX(shape->dims[order[i]], 1);
    }
    return layout;
}

static bool has_place(const Layout *layout, int axis) {
    return layout->shape.dims[axis] > 1 && layout->strides[axis];
}

/* Sorts axes by falling stride. Those of size 1 or stride 0 say nothing about the order, and stay where they are. */
static void memory_order(const Layout *layout, int *order) {
    int rank = layout->shape.rank;
    for (int i = 0; i < rank; i++) order[i] = i;
    for (int i = 0; i < rank; i++) {
        if (!has_place(layout, order[i])) continue;
        for (int j = i + 1; j < rank; j++)
            if (has_place(layout, order[j]) && llabs(layout->strides[order[j]]) > llabs(layout->strides[order[i]])) {
                int outer = order[j];
                order[j] = order[i];
                order[i] = outer;
            }
    }
}

Layout layout_dense(DType type, const Shape *shape) {
    int order[MAX_RANK] = {0};
    for (int i = 0; i < shape->rank; i++) order[i] = i;
    return dense_in_order(type, shape, order);
}

Layout layout_channels_last(DType type, const Shape *shape) {
    int order[MAX_RANK] = {0};
    for (int i = 1; i < shape->rank; i++) order[i] = i + 1 < shape->rank ? i + 1 : 1;
    return dense_in_order(type, shape, order);
}

Layout layout_following(DType type, const Shape *shape, const Layout *like) {
    int order[MAX_RANK] = {0};
    memory_order(like, order);
    return dense_in_order(type, shape, order);
}

bool layout_same_strides(const Layout *a, const Layout *b) {
    if (!shape_equal(&a->shape, &b->shape)) return false;
    for (int axis = 0; axis < a->shape.rank; axis++)
        if (a->shape.dims[axis] > 1 && a->strides[axis] != b->strides[axis]) return !shape_count(&a->shape);
    return true;
}

bool layout_is_compact(const Layout *layout) {
    Layout compact = layout_following(layout->type, &layout->shape, layout);
    return layout_same_strides(layout, &compact);
}

Layout layout_permute(const Layout *layout, const int *order) {
    Layout result = *layout;
    for (int i = 0; i < layout->shape.rank; i++) {
        result.shape.dims[i] = layout->shape.dims[order[i]];
        result.strides[i] = layout->strides[order[i]];
    }
    return result;
}

Layout layout_broadcast(const Layout *layout, const Shape *shape) {
    Layout result = {.type = layout->type, .shape = *shape, .offset = layout->offset};
    for (int axis = 0; axis < layout->shape.rank; axis++)
        if (layout->shape.dims[axis] != 1)
            result.strides[shape->rank - layout->shape.rank + axis] = layout->strides[axis];
    return result;
}

bool layout_reshape(Layout *layout, const Shape *shape) {
    Layout result = layout_dense(layout->type, shape);
    result.offset = layout->offset;
    /* From the inside out, each new axis takes its elements from a run of old axes that are evenly spaced. */
    int old = layout->shape.rank;
    int64_t run = 1, stride = 1;
    if (!shape_count(shape)) {
        *layout = result;
        return true;
    }

    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        while (run % shape->dims[axis]) {
            old--;
            if (layout->shape.dims[old] == 1) continue;
            if (run == 1) stride = layout->strides[old];
            if (layout->strides[old] != stride * run) return false;
            run *= layout->shape.dims[old];
        }
        result.strides[axis] = stride;
        stride *= shape->dims[axis];
        run /= shape->dims[axis];
    }
    *layout = result;
    return true;
}

void layouts_coalesce(Layout *layouts, int count) {
    int order[MAX_RANK] = {0}, rank = 0, old_rank = layouts[0].shape.rank;
    memory_order(&layouts[0], order);
    for (int i = 0; i < count; i++) layouts[i] = layout_permute(&layouts[i], order);
    for (int axis = 0; axis < old_rank; axis++) {
        int64_t dim = layouts[0].shape.dims[axis];
        if (dim == 1) continue;
        bool merges = rank > 0;
        for (int i = 0; i < count && merges; i++)
            merges = layouts[i].strides[rank - 1] == layouts[i].strides[axis] * dim;
        int64_t merged = merges ? layouts[0].shape.dims[rank - 1] * dim : dim;
        if (!merges) rank++;
        for (int i = 0; i < count; i++) {
            layouts[i].shape.dims[rank - 1] = merged;
            layouts[i].strides[rank - 1] = layouts[i].strides[axis];
        }
    }

    for (int i = 0; i < count; i++) {
        if (!rank) layouts[i].shape.dims[0] = layouts[i].strides[0] = 1;
        layouts[i].shape.rank = MAX(rank, 1);
    }
}

int64_t layout_locate(const Layout *layout, int rank, int64_t flat) {
    int64_t offset = layout->offset;
    for (int axis = rank - 1; axis > 0; axis--) {
        offset += flat % layout->shape.dims[axis] * layout->strides[axis];
        flat /= layout->shape.dims[axis];
    }
    return rank ? offset + flat * layout->strides[0] : offset;
}

void layout_copy(void *to, const Layout *to_layout, const void *from, const Layout *from_layout) {
    if (!shape_count(&to_layout->shape)) return;
    Layout both[2] = {*to_layout, *from_layout};
    layouts_coalesce(both, 2);
    int last = both[0].shape.rank - 1;
    int64_t size = (int64_t)dtype_size(to_layout->type), length = both[0].shape.dims[last];
    int64_t to_step = both[0].strides[last] * size, from_step = both[1].strides[last] * size;

    for (int64_t row = 0, rows = shape_span(&both[0].shape, 0, last); row < rows; row++) {
        char *target = (char *)to + layout_locate(&both[0], last, row) * size;
        const char *source = (const char *)from + layout_locate(&both[1], last, row) * size;
        if (to_step == size && from_step == size)
            memcpy(target, source, (size_t)(length * size));
        else
            for (int64_t i = 0; i < length; i++) memcpy(target + i * to_step, source + i * from_step, (size_t)size);
    }
}
