/* What the files that define ops share. */
#pragma once

#include "base/exact.h"
#include "ops/emit.h"

#include <inttypes.h>
#include <math.h>

/* A short list of integers, such as axes or pads. */
typedef struct {
    int count;
    bool present;
    int64_t items[2 * MAX_RANK];
} IntList;

static inline const Shape *input_shape(const Node *node, int slot) {
    return &node->inputs[slot]->shape;
}

static inline void set_shape(Node *node, int slot, Shape shape) {
    if (node_output(node, slot)) node->outputs[slot]->shape = shape;
}

static inline void set_type(Node *node, int slot, DType type) {
    if (node_output(node, slot)) node->outputs[slot]->type = type;
}

/* The elements of a known operand, which may be left out. */
bool node_operand_ints(const Node *node, int slot, IntList *list, Error *error);
/* The same as a shape. */
bool node_operand_shape(const Node *node, int slot, Shape *shape, Error *error);
bool node_attribute_shape(const Node *node, const char *name, Shape *shape, Error *error);
/* Whether a value is known and has one element. */
bool value_scalar(const Value *value, double *number);
/* Fails unless each of these operands that is there has exactly one element. */
bool node_require_scalars(const Node *node, unsigned slots, Error *error);
bool node_require_rank(const Node *node, int slot, int least, int most, Error *error);

/* Counts a negative axis from the end, and fails if it is out of range. */
bool axis_check(int64_t axis, int rank, int *normal, Error *error);
/* The "axis" attribute of a node that has passed `infer`, against its first operand. */
int node_axis(const Node *node, int fallback);
bool node_check_axis(const Node *node, int fallback, Error *error);
/* Bit i for axis i. Fails on an axis out of range or given twice. */
bool axes_check(const IntList *axes, int rank, unsigned *mask, Error *error);

/* A tensor seen as `count` lines along one axis. */
typedef struct {
    int64_t count, length, step;
} Lines;

Lines lines_along(const Shape *shape, int axis);

static inline int64_t line_element(const Lines *lines, int64_t line, int64_t at) {
    return (line / lines->step * lines->length + at) * lines->step + line % lines->step;
}

/* For a result whose type an attribute may state. */
void types_fp32_by_default(Node *node);
void types_like_input_by_default(Node *node);
bool infer_like_input(Node *node, Error *error);
bool infer_broadcast(Node *node, Error *error);
/* After no iteration, only the file and inference can tell what a body would have given. It has no data. */
Tensor value_expected_tensor(const Value *value);
/* Gives a node another op. */
void node_become(Node *node, const OpDef *op);
/* Joins tensors that each consist of `rows` rows, row by row. */
void tensors_concat(const Tensor *out, const Tensor *parts, int64_t count, int64_t rows);
