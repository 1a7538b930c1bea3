/* Lists of tensors. Items are never changed, so lists share them. */
#include "ops/common.h"

static void sequence_types(Node *node) {
    const Value *first = node_input(node, 0);
    DType element = !first                         ? (DType)(attribute_int(node, "dtype", TYPE_F32) & 31)
                    : first->type == TYPE_SEQUENCE ? first->element
                                                   : first->type;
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
    Tensor *items = check_kinds(node, in, false, error) ? allocate_list(out, node->input_count, arena, error) : NULL;
    for (int slot = 0; items && slot < node->input_count; slot++) items[slot] = in[slot];
    return items;
}

static bool insert_compute(const Node *node, const Tensor *in, Tensor *out, Arena *arena, Error *error) {
    if (!check_kinds(node, in, true, error)) return false;
    int64_t count = in->shape.dims[0], at = count;
    bool at_end = !in[2].type || (shape_count(&in[2].shape) == 1 && tensor_get_int(&in[2], 0) == count);
    Tensor *items =
        at_end || position_in(&in[2], count, &at, error) ? allocate_list(out, count + 1, arena, error) : NULL;
    for (int64_t i = 0; items && i <= count; i++) items[i] = i == at ? in[1] : ((const Tensor *)in->data)[i - (i > at)];
    return items;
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

static bool split_compute(const Node *node, const Tensor *in, Tensor *out, Arena *arena, Error *error) {
    int axis;
    if (!check_kinds(node, in, false, error) ||
        !axis_check(attribute_int(node, "axis", 0), in->shape.rank, &axis, error))
        return false;
    bool listed = in[1].type && in[1].shape.rank, squeezed = !in[1].type && !attribute_int(node, "keepdims", 1);
    int64_t whole = in->shape.dims[axis], each = in[1].type && !listed ? tensor_get_int(&in[1], 0) : 1, done = 0;
    if (each < 1) return FAIL(error, "cannot split into parts of %" PRId64, each);
    Tensor *items =
        allocate_list(out, listed ? shape_count(&in[1].shape) : whole / each + (whole % each != 0), arena, error);
    for (int64_t i = 0; items && i < out->shape.dims[0]; i++) {
        Layout part = layout_dense(in->type, &in->shape);
        int64_t size = part.shape.dims[axis] = listed ? tensor_get_int(&in[1], i) : MIN(each, whole - done);
        if (size < 0 || size > whole - done) break;
        part.offset = done * part.strides[axis];
        items[i] = (Tensor){in->type, part.shape, NULL};
        if (!tensor_allocate(&items[i], arena, error)) return false;
        Layout dense = layout_dense(in->type, &part.shape);
        layout_copy(items[i].data, &dense, in->data, &part);
        for (int later = axis; squeezed && later + 1 < part.shape.rank; later++)
            items[i].shape.dims[later] = part.shape.dims[later + 1];
        items[i].shape.rank -= squeezed;
        done += size;
    }
    bool complete = items && done == whole && (!out->shape.dims[0] || items[out->shape.dims[0] - 1].type);
    return complete || (items && FAIL(error, "the sizes do not add up to %" PRId64, whole));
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
    for (int later = axis; stacked && later < items->shape.rank; later++)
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
