/* Ops that pick or place elements by a rule, mostly as gathers and scatters with computed indices. */
#include "ops/define.h"
#include "ops/window.h"

/* The positions along one axis of a shape, for broadcasting against it. */
static Value *emit_positions_along(Emitter *emitter, const Shape *shape, int axis) {
    return emit_along(emitter, emit_count_up(emitter, TYPE_I64, shape->dims[axis]), axis, shape->rank);
}

static Value *emit_by_elements(Emitter *emitter, Value *data, Value *indices, Value *updates, int axis) {
    Node *node = updates ? BEGIN(emitter, scatter_elements, data, indices, updates)
                         : BEGIN(emitter, gather_elements, data, indices);
    attribute_set_int(node, "axis", axis);
    return emit_end(emitter, node);
}

static bool one_hot_infer(Node *node, Error *error) {
    Shape shape = *input_shape(node, 0);
    int axis;
    if (!node_require_scalars(node, SLOT(1), error) || !shape_append(&shape, 0, error) ||
        !axis_check(attribute_int(node, "axis", -1), shape.rank, &axis, error))
        return false;
    for (int later = shape.rank - 1; later > axis; later--) shape.dims[later] = shape.dims[later - 1];
    shape.dims[axis] = tensor_get_int(node->inputs[1]->known, 0);
    set_shape(node, 0, shape);
    return shape_count(input_shape(node, 2)) == 2 || FAIL(error, "it needs two values, for off and on");
}

static bool one_hot_expand(Emitter *emitter, Node *node) {
    const Shape *shape = &node->outputs[0]->shape;
    int axis = (int)(attribute_int(node, "axis", -1) + shape->rank) % shape->rank;
    Value *index = emit_unsqueeze(emitter, emit_cast(emitter, node->inputs[0], TYPE_I64), 1U << axis);
    Value *from_end = EMIT(emitter, add, index, emit_number(emitter, index, (double)shape->dims[axis]));
    index = EMIT(emitter, where, EMIT(emitter, less, index, emit_number(emitter, index, 0)), from_end, index);

    Value *hot = EMIT(emitter, equal, index, emit_positions_along(emitter, shape, axis));
    Value *values = emit_reshape_symbolic(emitter, node->inputs[2], INTS(2));
    emit_replace(emitter, node->outputs[0],
                 EMIT(emitter, where, hot, emit_slice_symbolic(emitter, values, 0, 1, 2),
                      emit_slice_symbolic(emitter, values, 0, 0, 1)));
    return true;
}

const OpDef op_one_hot = {
    .name = "OneHot",
    .traits = OP_INDEXES,
    .shape_operands = SLOT(1),
    .coordinate_operands = SLOT(0) | SLOT(1),
    .infer = one_hot_infer,
    .expand = one_hot_expand,
};

static bool eye_infer(Node *node, Error *error) {
    return node_require_rank(node, 0, 2, 2, error) && infer_like_input(node, error);
}

static bool eye_expand(Emitter *emitter, Node *node) {
    const Shape *shape = input_shape(node, 0);
    Value *diagonal =
        EMIT(emitter, sub, emit_positions_along(emitter, shape, 1), emit_positions_along(emitter, shape, 0));
    emit_replace(emitter, node->outputs[0],
                 EMIT(emitter, equal, diagonal, emit_ints(emitter, INTS(attribute_int(node, "k", 0)))));
    return true;
}

const OpDef op_eye_like = {.name = "EyeLike",
                           .precise_operands = SLOT(0),
                           .types = types_like_input_by_default,
                           .infer = eye_infer,
                           .expand = eye_expand};

static bool reverse_infer(Node *node, Error *error) {
    int64_t batch = attribute_int(node, "batch_axis", 1), time = attribute_int(node, "time_axis", 0);
    if (!node_require_rank(node, 0, 2, MAX_RANK, error)) return false;
    if ((batch != 0 || time != 1) && (batch != 1 || time != 0))
        return FAIL(error, "batch_axis and time_axis must be 0 and 1");
    if (shape_count(input_shape(node, 1)) != input_shape(node, 0)->dims[batch])
        return FAIL(error, "it needs a length for each sequence");
    return infer_like_input(node, error);
}

static bool reverse_expand(Emitter *emitter, Node *node) {
    const Shape *shape = input_shape(node, 0);
    int time = (int)attribute_int(node, "time_axis", 0);
    Value *step = emit_positions_along(emitter, shape, time);
    Value *length = emit_along(emitter, node->inputs[1], 1 - time, shape->rank);
    Value *mirrored = EMIT(emitter, sub, EMIT(emitter, sub, length, emit_number(emitter, step, 1)), step);
    Value *source = EMIT(emitter, where, EMIT(emitter, less, step, length), mirrored, step);
    emit_replace(emitter, node->outputs[0],
                 emit_by_elements(emitter, node->inputs[0], emit_expand(emitter, source, *shape), NULL, time));
    return true;
}

const OpDef op_reverse_sequence = {.name = "ReverseSequence",
                                   .amp = AMP_GRAY,
                                   .traits = OP_MOVES | OP_INDEXES,
                                   .infer = reverse_infer,
                                   .expand = reverse_expand};

static bool tensor_scatter_infer(Node *node, Error *error) {
    if (!node_check_axis(node, -2, error)) return false;
    Shape cache = *input_shape(node, 0), update = *input_shape(node, 1);
    int axis = node_axis(node, -2);
    bool fits = axis > 0 && update.rank == cache.rank && update.dims[axis] <= cache.dims[axis];
    update.dims[axis] = cache.dims[axis];
    if (!fits || !shape_equal(&cache, &update) ||
        (node_input(node, 2) && shape_count(input_shape(node, 2)) != cache.dims[0]))
        return FAIL(error, "an update of shape %s does not fit a cache of shape %s",
                    shape_text(input_shape(node, 1)).text, shape_text(&cache).text);
    return infer_like_input(node, error);
}

static bool tensor_scatter_expand(Emitter *emitter, Node *node) {
    const Shape *update = input_shape(node, 1);
    int axis = node_axis(node, -2);
    Value *place = emit_positions_along(emitter, update, axis);
    if (node_input(node, 2)) place = EMIT(emitter, add, place, emit_along(emitter, node->inputs[2], 0, update->rank));
    if (attribute_is(node, "mode", "linear", "circular"))
        place = EMIT(emitter, mod, place, emit_ints(emitter, INTS(input_shape(node, 0)->dims[axis])));
    emit_replace(
        emitter, node->outputs[0],
        emit_by_elements(emitter, node->inputs[0], emit_expand(emitter, place, *update), node->inputs[1], axis));
    return true;
}

const OpDef op_tensor_scatter = {.name = "TensorScatter",
                                 .amp = AMP_GRAY,
                                 .traits = OP_MOVES | OP_INDEXES,
                                 .infer = tensor_scatter_infer,
                                 .expand = tensor_scatter_expand};

static bool unpool_infer(Node *node, Error *error) {
    Shape *shape = &node->outputs[0]->shape;
    Window window;
    if (!shape_equal(input_shape(node, 0), input_shape(node, 1)))
        return FAIL(error, "it needs an index for each element");
    if (node_input(node, 2)) return node_operand_shape(node, 2, shape, error);
    if (!node_require_rank(node, 0, 3, MAX_RANK, error) ||
        !window_read(node, input_shape(node, 0)->rank - 2, NULL, &window, error))
        return false;

    *shape = *input_shape(node, 0);
    for (int axis = 0; axis < window.rank; axis++) {
        int64_t *size = &shape->dims[2 + axis];
        if (__builtin_mul_overflow(*size - 1, window.strides[axis], size) || *size > MAX_ELEMENTS)
            return FAIL(error, "the output's size is out of range");
        *size += window.size[axis] - window.pad_begin[axis] - window.pad_end[axis];
    }
    return true;
}

static bool unpool_expand(Emitter *emitter, Node *node) {
    const Shape *shape = &node->outputs[0]->shape;
    Shape flat = SHAPE(shape_count(input_shape(node, 0)));
    Value *placed =
        emit_by_elements(emitter, emit_zeros(emitter, node->inputs[0], SHAPE(shape_count(shape))),
                         emit_reshape(emitter, node->inputs[1], flat), emit_reshape(emitter, node->inputs[0], flat), 0);
    emit_replace(emitter, node->outputs[0], emit_reshape(emitter, placed, *shape));
    return true;
}

const OpDef op_max_unpool = {.name = "MaxUnpool",
                             .traits = OP_INDEXES,
                             .amp = AMP_GRAY,
                             .shape_operands = SLOT(2),
                             .infer = unpool_infer,
                             .expand = unpool_expand};

/* Along each of the axes, it crops or pads by as much on both sides; an odd cell is at the end. */
static void center_crop_define(Emitter *emitter, const Node *node, Value **results) {
    Value *x = node->inputs[0], *wanted = emit_cast(emitter, node->inputs[1], TYPE_I64);
    Ints listed = attribute_ints(node, "axes");
    Value *axes = listed.items ? emit_ints(emitter, listed) : emit_count_up(emitter, TYPE_I64, x->shape.rank);
    Value *more = EMIT(emitter, sub, wanted, emit_gather(emitter, emit_sizes(emitter, x, 0, MAX_RANK), axes, 0));
    Value *before = EMIT(emitter, div, more, emit_number(emitter, more, 2));
    Value *pads = emit_concat(emitter, (Value *[]){before, EMIT(emitter, sub, more, before)}, 2, 0);
    results[0] = EMIT(emitter, pad, x, pads, NULL, axes);
}

const OpDef op_center_crop_pad = {.name = "CenterCropPad",
                                  .amp = AMP_GRAY,
                                  .traits = OP_MOVES,
                                  .shape_operands = SLOT(1),
                                  DEFINED_BY(center_crop_define)};

static void compress_define(Emitter *emitter, const Node *node, Value **results) {
    bool flattens = !attribute_get(node, "axis", ATTRIBUTE_INT);
    Value *x = flattens ? emit_reshape_symbolic(emitter, node->inputs[0], INTS(-1)) : node->inputs[0];
    Value *chosen = emit_squeeze(emitter, EMIT(emitter, non_zero, node->inputs[1]), 1U << 0);
    results[0] = emit_gather(emitter, x, chosen, (int)attribute_int(node, "axis", 0));
}

const OpDef op_compress = {.name = "Compress", .amp = AMP_GRAY, .traits = OP_MOVES, DEFINED_BY(compress_define)};

/* Only a tensor, or nothing, can be executed as an optional. */
static void optional_define(Emitter *emitter, const Node *node, Value **results) {
    Value *held = node_input(node, 0);
    results[0] = node->op == &op_optional_get_element ? held : emit_typed_number(emitter, TYPE_BOOL, held ? 1 : 0);
}

static void element_types(Node *node) {
    if (node->inputs[0]->type < TYPE_SEQUENCE) set_type(node, 0, node->inputs[0]->type);
}

const OpDef op_optional_get_element = {
    .name = "OptionalGetElement", .precise_operands = SLOT(0), .types = element_types, DEFINED_BY(optional_define)};
const OpDef op_optional_has_element = {
    .name = "OptionalHasElement", .traits = OP_READS_SHAPE, DEFINED_BY(optional_define)};
