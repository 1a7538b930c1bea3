/* Checks and hooks that many ops share. */
#include "ops/common.h"

bool node_operand_ints(const Node *node, int slot, IntList *list, Error *error) {
    const Value *value = node_input(node, slot);
    *list = (IntList){.present = value};
    if (!value) return true;
    if (shape_count(&value->shape) > COUNT_OF(list->items))
        return FAIL_UNSUPPORTED(error, "\"%s\" has more entries than a rank of at most %d allows", value->name,
                                MAX_RANK);
    for (; list->count < shape_count(&value->shape); list->count++)
        list->items[list->count] = tensor_get_int(value->known, list->count);
    return true;
}

bool node_operand_shape(const Node *node, int slot, Shape *shape, Error *error) {
    IntList dims;
    *shape = SCALAR_SHAPE;
    if (!node_operand_ints(node, slot, &dims, error)) return false;
    for (int i = 0; i < dims.count; i++)
        if (!shape_append(shape, dims.items[i], error)) return false;
    return true;
}

bool node_attribute_shape(const Node *node, const char *name, Shape *shape, Error *error) {
    Ints dims = attribute_ints(node, name);
    *shape = SCALAR_SHAPE;
    for (int axis = 0; axis < dims.count; axis++)
        if (!shape_append(shape, dims.items[axis], error)) return false;
    return shape_check(shape, error);
}

bool value_scalar(const Value *value, double *number) {
    if (!value || !value->known || shape_count(&value->shape) != 1) return false;
    *number = tensor_get(value->known, 0);
    return true;
}

bool node_require_scalars(const Node *node, unsigned slots, Error *error) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (slots_have(slots, slot) && node->inputs[slot] && shape_count(input_shape(node, slot)) != 1)
            return FAIL(error, "\"%s\" must be one number, and has shape %s", node->inputs[slot]->name,
                        shape_text(input_shape(node, slot)).text);
    return true;
}

bool node_require_rank(const Node *node, int slot, int least, int most, Error *error) {
    const Shape *shape = input_shape(node, slot);
    if (shape->rank >= least && shape->rank <= most) return true;
    bool too_few = shape->rank < least;
    const char *bound = too_few ? "at least" : "at most";
    return FAIL(error, "\"%s\" has shape %s, and must have %s %d dimensions", node->inputs[slot]->name,
                shape_text(shape).text, least == most ? "exactly" : bound, too_few ? least : most);
}

bool axis_check(int64_t axis, int rank, int *normal, Error *error) {
    *normal = 0;
    if (axis < -rank || axis >= rank) return FAIL(error, "axis %" PRId64 " is out of range for rank %d", axis, rank);
    *normal = (int)(axis < 0 ? axis + rank : axis);
    return true;
}

int node_axis(const Node *node, int fallback) {
    int64_t axis = attribute_int(node, "axis", fallback);
    return (int)(axis < 0 ? axis + input_shape(node, 0)->rank : axis);
}

bool node_check_axis(const Node *node, int fallback, Error *error) {
    return axis_check(attribute_int(node, "axis", fallback), input_shape(node, 0)->rank, &(int){0}, error);
}

bool axes_check(const IntList *axes, int rank, unsigned *mask, Error *error) {
    *mask = 0;
    for (int i = 0, axis; i < axes->count; i++) {
        if (!axis_check(axes->items[i], rank, &axis, error)) return false;
        if (*mask >> axis & 1) return FAIL(error, "axis %d is given twice", axis);
        *mask |= 1U << axis;
    }
    return true;
}

Lines lines_along(const Shape *shape, int axis) {
    int64_t step = shape_span(shape, axis + 1, shape->rank);
    return (Lines){shape_span(shape, 0, axis) * step, shape->dims[axis], step};
}

void types_fp32_by_default(Node *node) {
    if (!node->outputs[0]->type) set_type(node, 0, TYPE_F32);
}

void types_like_input_by_default(Node *node) {
    if (!node->outputs[0]->type) set_type(node, 0, node_input(node, 0) ? node->inputs[0]->type : TYPE_F32);
}

bool infer_like_input(Node *node, Error *error) {
    (void)error;
    set_shape(node, 0, *input_shape(node, 0));
    return true;
}

bool infer_broadcast(Node *node, Error *error) {
    Shape shape = SCALAR_SHAPE;
    for (int slot = 0; slot < node->input_count; slot++)
        if (!shape_broadcast(&shape, input_shape(node, slot), error)) return false;
    set_shape(node, 0, shape);
    return true;
}

void node_become(Node *node, const OpDef *op) {
    node->op = op;
    node->type = op->name;
}

void tensors_concat(const Tensor *out, const Tensor *parts, int64_t count, int64_t rows) {
    if (!shape_count(&out->shape)) return;
    for (int64_t row = 0, at = 0; row < rows; row++)
        for (int64_t i = 0; i < count; i++) {
            int64_t length = shape_count(&parts[i].shape) / rows;
            tensor_copy(out, at, &parts[i], row * length, length);
            at += length;
        }
}

Tensor value_expected_tensor(const Value *value) {
    Tensor slice = {.type = value->type, .shape = SCALAR_SHAPE};
    if (value->declared && shape_is_known(&value->declared->shape))
        slice.shape = value->declared->shape;
    else if (!value->guessed && shape_is_known(&value->shape))
        slice.shape = value->shape;
    return slice;
}
