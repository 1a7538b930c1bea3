/* Shapes, their broadcasting, and loops over their indices. */
#pragma once

#include "base/error.h"

#include <stdint.h>

enum { MAX_RANK = 12, UNKNOWN = -1 };

/* Far above any memory, and low enough that sums and byte counts of sizes cannot overflow. */
#define MAX_ELEMENTS ((int64_t)1 << 46)

/* The rank, or any dimension, may be UNKNOWN. */
typedef struct {
    int rank;
    int64_t dims[MAX_RANK];
} Shape;

#define SHAPE(...) ((Shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define SCALAR_SHAPE ((Shape){0})
#define UNKNOWN_SHAPE ((Shape){.rank = UNKNOWN})

typedef struct {
    char text[MAX_RANK * 21 + 3];
} ShapeText;

bool shape_is_known(const Shape *shape);
/* Fails if a dimension is negative, or their product is above MAX_ELEMENTS. */
bool shape_check(const Shape *shape, Error *error);
bool shape_equal(const Shape *a, const Shape *b);
/* The product of the dimensions in [from, to). */
int64_t shape_span(const Shape *shape, int from, int to);
int64_t shape_count(const Shape *shape);
/* Appends a dimension, or fails at MAX_RANK. */
bool shape_append(Shape *shape, int64_t dim, Error *error);
/* Widens `shape` so that `other` broadcasts to it too. */
bool shape_broadcast(Shape *shape, const Shape *other, Error *error);
/* The row-major offset, in a tensor of `shape`, of an index of `rank` axes to which it broadcasts. */
int64_t shape_offset(const Shape *shape, const int64_t *index, int rank);
/* Counts a negative index from the end, and fails if it is out of range. */
bool index_check(int64_t *index, int64_t size, Error *error);
/* "[1,3,?]", for messages. */
ShapeText shape_text(const Shape *shape);

typedef struct {
    int64_t at[MAX_RANK];
    int64_t flat, count;
} Index;

static inline void index_step(Index *index, const Shape *shape) {
    index->flat++;
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (++index->at[axis] != shape->dims[axis]) return;
        index->at[axis] = 0;
    }
}

/* Visits every index of a shape in row-major order. */
#define EACH_INDEX(index, shape)                                                                                       \
    for (Index index = {.count = shape_count(shape)}; (index).flat < (index).count; index_step(&(index), shape))

/* `lowest` wins where the bounds cross. */
static inline int64_t clamp(int64_t value, int64_t lowest, int64_t highest) {
    if (value > highest) value = highest;
    return value < lowest ? lowest : value;
}

static inline int64_t divide_up(int64_t count, int64_t size) {
    return (count + size - 1) / size;
}
