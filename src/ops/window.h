/* The geometry that convolutions and pools share. */
#pragma once

#include "ops/common.h"

/* Reads strides, dilations, pads and groups. `weights` gives the window's size; if NULL, kernel_shape does. */
bool window_read(const Node *node, int rank, const Shape *weights, Window *window, Error *error);
/* Whether auto_pad asks for a result of the input's size, over the stride. */
bool window_pads_to_same(const Node *node);
/* Halves the padding of an axis, if there is any; auto_pad says which side gets an odd cell. */
void window_share_padding(const Node *node, Window *window, int axis, int64_t total);
/* Settles automatic padding, and gives the shape after sliding over `in`, with its batch and channels. */
bool window_slide(const Node *node, const Shape *in, Window *window, Shape *out, Error *error);
/* Sets explicit attributes, so that the node slides the same window whatever its operands are. */
void window_write(Node *node, const Window *window);

Shape window_shape(const Window *window);

/* The cells that the window covers along an axis, gaps included. */
static inline int64_t window_extent(const Window *window, int axis) {
    return (window->size[axis] - 1) * window->dilations[axis] + 1;
}

/* Where a tap of the window at `position` lies along an axis; outside the input, that is padding. */
static inline int64_t window_tap(const Window *window, int axis, int64_t position, int64_t tap) {
    return position * window->strides[axis] + tap * window->dilations[axis] - window->pad_begin[axis];
}

/* The offset of that tap within one channel of `in`, or UNKNOWN in the padding. */
int64_t window_offset(const Window *window, const Shape *in, const int64_t *position, const int64_t *tap);
