/* Window attributes and sizes. */
#include "ops/window.h"

/* Bounds every attribute, so that no product of two can overflow. */
enum { LARGEST_ATTRIBUTE = 1 << 30 };

static bool read_list(const Node *node, const char *name, int count, int64_t least, int64_t *values, Error *error) {
    Ints given = attribute_ints(node, name);
    if (given.count && given.count != count)
        return FAIL(error, "%s has %d entries, and needs %d", name, given.count, count);
    for (int i = 0; i < count; i++) {
        values[i] = given.count ? given.items[i] : MAX(least, 0);
        if (values[i] < least || values[i] > LARGEST_ATTRIBUTE)
            return FAIL(error, "%s has the entry %" PRId64, name, values[i]);
    }
    return true;
}

bool window_read(const Node *node, int rank, const Shape *weights, Window *window, Error *error) {
    int64_t pads[2 * MAX_RANK];
    *window = (Window){.rank = rank, .groups = attribute_int(node, "group", 1)};
    bool stated = attribute_ints(node, "kernel_shape").count;
    if (!weights && !stated) return FAIL(error, "kernel_shape is missing");
    if (window->groups < 1 || window->groups > 1 << 16)
        return FAIL(error, "cannot have %" PRId64 " groups", window->groups);
    if (!read_list(node, "kernel_shape", rank, 1, window->size, error) ||
        !read_list(node, "strides", rank, 1, window->strides, error) ||
        !read_list(node, "dilations", rank, 1, window->dilations, error) ||
        !read_list(node, "pads", 2 * rank, -LARGEST_ATTRIBUTE, pads, error))
        return false;

    for (int axis = 0; axis < rank; axis++) {
        int64_t size = weights ? weights->dims[2 + axis] : window->size[axis];
        if (size < 1 || size > LARGEST_ATTRIBUTE || (stated && size != window->size[axis]))
            return FAIL(error, "a weight of shape %s does not fit kernel_shape", shape_text(weights).text);
        window->size[axis] = size;
        window->pad_begin[axis] = pads[axis];
        window->pad_end[axis] = pads[rank + axis];
    }
    Shape taps = window_shape(window);
    return shape_check(&taps, error);
}

bool window_pads_to_same(const Node *node) {
    return attribute_is(node, "auto_pad", "", "SAME_UPPER") || attribute_is(node, "auto_pad", "", "SAME_LOWER");
}

void window_share_padding(const Node *node, Window *window, int axis, int64_t total) {
    total = MAX(total, 0);
    window->pad_begin[axis] = attribute_is(node, "auto_pad", "", "SAME_UPPER") ? total / 2 : total - total / 2;
    window->pad_end[axis] = total - window->pad_begin[axis];
}

bool window_slide(const Node *node, const Shape *in, Window *window, Shape *out, Error *error) {
    bool same = window_pads_to_same(node);
    *out = *in;
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t size = in->dims[2 + axis], stride = window->strides[axis], extent = window_extent(window, axis);
        if (same) window_share_padding(node, window, axis, (divide_up(size, stride) - 1) * stride + extent - size);
        int64_t room = size + window->pad_begin[axis] + window->pad_end[axis] - extent;
        bool round_up = attribute_int(node, "ceil_mode", 0) && !same;
        if (room + (round_up ? stride - 1 : 0) < 0)
            return FAIL(error, "the window is larger than the padded input, %s", shape_text(in).text);
        int64_t last = (room + (round_up ? stride - 1 : 0)) / stride;
        /* Rounding up must not add a window that starts in the padding. */
        out->dims[2 + axis] = round_up && last * stride >= size + window->pad_begin[axis] ? last : last + 1;
    }
    return true;
}

void window_write(Node *node, const Window *window) {
    int64_t pads[2 * MAX_RANK];
    for (int axis = 0; axis < window->rank; axis++) {
        pads[axis] = window->pad_begin[axis];
        pads[window->rank + axis] = window->pad_end[axis];
    }
    attribute_set_int(node, "group", window->groups);
    attribute_set_ints(node, "kernel_shape", (Ints){window->size, window->rank});
    attribute_set_ints(node, "strides", (Ints){window->strides, window->rank});
    attribute_set_ints(node, "dilations", (Ints){window->dilations, window->rank});
    attribute_set_ints(node, "pads", (Ints){pads, 2 * window->rank});
}

Shape window_shape(const Window *window) {
    Shape shape = {.rank = window->rank};
    memcpy(shape.dims, window->size, sizeof shape.dims);
    return shape;
}

int64_t window_offset(const Window *window, const Shape *in, const int64_t *position, const int64_t *tap) {
    int64_t offset = 0;
    for (int axis = 0; axis < window->rank; axis++) {
        int64_t at = window_tap(window, axis, position[axis], tap[axis]);
        if (at < 0 || at >= in->dims[2 + axis]) return UNKNOWN;
        offset = offset * in->dims[2 + axis] + at;
    }
    return offset;
}
