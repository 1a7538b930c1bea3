/* Where the elements of a tensor lie in a buffer. Transposes, slices and broadcasts change only this. */
#pragma once

#include "base/dtype.h"
#include "base/shape.h"

/* Strides and offset count elements. The stride of an axis of size 1 means nothing. */
typedef struct {
    DType type;
    Shape shape;
    int64_t strides[MAX_RANK];
    int64_t offset;
} Layout;

Layout layout_dense(DType type, const Shape *shape);
/* Dense, with axis 1 innermost. */
Layout layout_channels_last(DType type, const Shape *shape);
/* Dense, with the axes nested as they are in `like`, which has the same rank. */
Layout layout_following(DType type, const Shape *shape, const Layout *like);

/* Whether both put the same elements at the same distances. Types and offsets may differ. */
bool layout_same_strides(const Layout *a, const Layout *b);
/* Whether it is dense in some order of its axes. */
bool layout_is_compact(const Layout *layout);

/* Axis i of the result is axis order[i] of the layout. */
Layout layout_permute(const Layout *layout, const int *order);
Layout layout_broadcast(const Layout *layout, const Shape *shape);
/* False, with the layout unchanged, if strides cannot express the new shape. */
bool layout_reshape(Layout *layout, const Shape *shape);

/* Rewrites layouts of one shape to the fewest axes (at least one) that visit them in the memory order of the first. */
void layouts_coalesce(Layout *layouts, int count);
/* The offset of the element that comes `flat`-th, in row-major order, over the first `rank` axes. */
int64_t layout_locate(const Layout *layout, int rank, int64_t flat);
/* Copies between layouts of one shape and type. */
void layout_copy(void *to, const Layout *to_layout, const void *from, const Layout *from_layout);
