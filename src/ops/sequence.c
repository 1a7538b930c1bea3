/* Lists of tensors. Items are never changed, so lists share them. */
#include "ops/common.h"
#include <string.h>

static void sequence_types(Node *node) {
    const Value *first = node_input(node, 0);
    DType element = (DType)(attribute_int(node, "dtype", TYPE_F32) & 31);
    if (first) element = first->type == TYPE_SEQUENCE ? first->element : first->type;
    set_type(node, 0, TYPE_SEQUENCE);
    node->outputs[0]->element = element;
}

static void item_types(Node *node) {
    set_type(node, 0, node->inputs[0]->element);
}

static Tensor *allocate_list(Tensor *list, int64_t count, Arena *arena, Error *error) {
    *list = (Tensor){TYPE_SEQUENCE, SHAPE(count), NULL};
    return tensor_allocate(list, arena, error) ? list->data : NULL;
}

/* Only the first operand is a list, and it is one if `expected`. */
static bool check_kinds(const Node *node, const Tensor *in, bool expected, Error *error) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (in[slot].type && (in[slot].type == TYPE_SEQUENCE) != (expected && !slot))
            return FAIL(error, "\"%s\" must be a %s", node->inputs[slot]->name,
                        in[slot].type == TYPE_SEQUENCE ? "tensor" : "sequence");
    return true;
}

static bool position_in(const Tensor *position, int64_t size, int64_t *at, Error *error) {
    if (shape_count(&position->shape) != 1) return FAIL(error, "a position must be one number");
    *at = tensor_get_int(position, 0);
    return index_check(at, size, error);
}

static bool construct_compute(const Node *node, const Tensor *in, Tensor *out, Arena *arena, Error *error) {
    if (!check_kinds(node, in, false, error) || !allocate_list(out, node->input_count, arena, error)) return false;
    memcpy(out->data, in, (size_t)node->input_count * sizeof *in);
    return true;
}

static bool insert_compute(const Node *node, const Tensor *in, Tensor *out, Arena *arena, Error *error) {
    if (!check_kinds(node, in, true, error)) return false;
    int64_t count = in->shape.dims[0], at = count;
    bool at_end = !in[2].type || (shape_count(&in[2].shape) == 1 && tensor_get_int(&in[2], 0) == count);
    if (!at_end && !position_in(&in[2], count, &at, error)) return false;

    const Tensor *old = in->data;
    Tensor *items = allocate_list(out, count + 1, arena, error);
    if (!items) return false;
    for (int64_t i = 0; i < at; i++) items[i] = old[i];
    items[at] = in[1];
    for (int64_t i = at; i < count; i++) items[i + 1] = old[i];
    return true;
}

static bool erase_compute(const Node *node, const Tensor *in, Tensor *out, Arena *arena, Error *error) {
    if (!check_kinds(node, in, true, error)) return false;
    int64_t count = in->shape.dims[0], at = -1;
    if (!(in[1].type ? position_in(&in[1], count, &at, error) : index_check(&at, count, error))) return false;

    const Tensor *old = in->data;
    Tensor *items = allocate_list(out, count - 1, arena, error);
    if (!items) return false;
    for (int64_t i = 0; i < count - 1; i++) items[i] = old[i < at ? i : i + 1];
    return true;
}

static bool at_compute(const Node *node, const Tensor *in, Tensor *out, Arena *arena, Error *error) {
    (void)arena;
    int64_t at;
    if (!check_kinds(node, in, true, error) || !position_in(&in[1], in->shape.dims[0], &at, error)) return false;
    *out = ((const Tensor *)in->data)[at];
    return true;
}

static bool length_compute(const Node *node, const Tensor *in, Tensor *out, Arena *arena, Error *error) {
    *out = (Tensor){TYPE_I64, SCALAR_SHAPE, arena_copy(arena, in->shape.dims, sizeof(int64_t))};
    return check_kinds(node, in, true, error);
}

static bool copy_part(const Tensor *whole, int axis, int64_t first, int64_t size, Tensor *part, Arena *arena,
                      Error *error) {
    Layout from = layout_dense(whole->type, &whole->shape);
    from.shape.dims[axis] = size;
    from.offset = first * from.strides[axis];
    *part = (Tensor){.type = whole->type, .shape = from.shape};
    if (!tensor_allocate(part, arena, error)) return false;

    Layout to = layout_dense(part->type, &part->shape);
    layout_copy(part->data, &to, whole->data, &from);
    return true;
}

static void remove_axis(Shape *shape, int axis) {
    shape->rank--;
    for (; axis < shape->rank; axis++) shape->dims[axis] = shape->dims[axis + 1];
}

/* Into the items of a list: by the listed sizes or, without those, in parts of `each`. */
static bool split_into(const Tensor *list, const Tensor *in, int axis, const Tensor *listed, int64_t each, Arena *arena,
                       Error *error) {
    Tensor *items = list->data;
    int64_t whole = in->shape.dims[axis], done = 0;
    for (int64_t i = 0; i < list->shape.dims[0]; i++) {
        int64_t size = listed ? tensor_get_int(listed, i) : MIN(each, whole - done);
        if (size < 0 || size > whole - done) return FAIL(error, "the sizes do not add up to %" PRId64, whole);
        if (!copy_part(in, axis, done, size, &items[i], arena, error)) return false;
        done += size;
    }
    return done == whole || FAIL(error, "the sizes do not add up to %" PRId64, whole);
}

static bool split_compute(const Node *node, const Tensor *in, Tensor *out, Arena *arena, Error *error) {
    int axis;
    if (!check_kinds(node, in, false, error) ||
        !axis_check(attribute_int(node, "axis", 0), in->shape.rank, &axis, error))
        return false;
    const Tensor *sizes = &in[1], *listed = sizes->type && sizes->shape.rank ? sizes : NULL;
    int64_t each = sizes->type && !listed ? tensor_get_int(sizes, 0) : 1;
    if (each < 1) return FAIL(error, "cannot split into parts of %" PRId64, each);

    int64_t whole = in->shape.dims[axis];
    int64_t count = listed ? shape_count(&sizes->shape) : divide_up(whole, MIN(each, whole + 1));
    Tensor *items = allocate_list(out, count, arena, error);
    if (!items || !split_into(out, in, axis, listed, each, arena, error)) return false;

    if (!sizes->type && !attribute_int(node, "keepdims", 1))
        for (int64_t i = 0; i < count; i++) remove_axis(&items[i].shape, axis);
    return true;
}

static bool join_compute(const Node *node, const Tensor *in, Tensor *out, Arena *arena, Error *error) {
    if (!check_kinds(node, in, true, error)) return false;
    const Tensor *items = in->data;
    int64_t count = in->shape.dims[0], size = 0;
    bool stacked = attribute_int(node, "new_axis", 0);
    int axis;
    if (!count) return FAIL(error, "the sequence is empty");

    *out = *items;
    if ((stacked && !shape_append(&out->shape, 1, error)) ||
        !axis_check(attribute_int(node, "axis", 0), out->shape.rank, &axis, error))
        return false;

    for (int64_t i = 0; i < count; i++) {
        Shape others = items[i].shape;
        size += stacked ? 1 : others.dims[axis];
        if (!stacked) others.dims[axis] = items->shape.dims[axis];
        if (!shape_equal(&others, &items->shape))
            return FAIL(error, "cannot join %s and %s", shape_text(&items->shape).text,
                        shape_text(&items[i].shape).text);
    }

    if (stacked)
        for (int later = axis; later < items->shape.rank; later++)
            out->shape.dims[later + 1] = items->shape.dims[later];
    out->shape.dims[axis] = size;
    if (!tensor_allocate(out, arena, error)) return false;
    tensors_concat(out, items, count, shape_span(&out->shape, 0, axis));
    return true;
}

const OpDef op_sequence_empty = {
    .name = "SequenceEmpty", .types = sequence_types, .eval_dynamic_shape = construct_compute};
const OpDef op_sequence_construct = {
    .name = "SequenceConstruct", .traits = OP_MOVES, .types = sequence_types, .eval_dynamic_shape = construct_compute};
const OpDef op_sequence_insert = {
    .name = "SequenceInsert", .traits = OP_MOVES, .types = sequence_types, .eval_dynamic_shape = insert_compute};
const OpDef op_sequence_at = {
    .name = "SequenceAt", .traits = OP_MOVES, .types = item_types, .eval_dynamic_shape = at_compute};
const OpDef op_sequence_length = {.name = "SequenceLength", .eval_dynamic_shape = length_compute};
const OpDef op_split_to_sequence = {
    .name = "SplitToSequence", .traits = OP_MOVES, .types = sequence_types, .eval_dynamic_shape = split_compute};
const OpDef op_concat_from_sequence = {
    .name = "ConcatFromSequence", .traits = OP_MOVES, .types = item_types, .eval_dynamic_shape = join_compute};

const OpDef op_sequence_erase = {
    .name = "SequenceErase", .traits = OP_MOVES, .types = sequence_types, .eval_dynamic_shape = erase_compute};
