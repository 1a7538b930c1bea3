/* Views that keep every element: Reshape and its kin, Transpose, Expand; and what is composed of them. */
#include "ops/common.h"

static bool reshape_view(const Node *node, int slot, Layout *layout) {
    return layout_reshape(layout, &node->outputs[slot]->shape);
}

static void reshape_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    dx[0] = emit_reshape(emitter, dy[0], *input_shape(node, 0));
}

static bool reshape_infer(Node *node, Error *error) {
    const Shape *in = input_shape(node, 0);
    IntList dims;
    Shape shape = SCALAR_SHAPE;
    int open = UNKNOWN;
    if (!node_operand_ints(node, 1, &dims, error)) return false;

    for (int axis = 0; axis < dims.count; axis++) {
        int64_t dim = dims.items[axis];
        if (!dim && !attribute_int(node, "allowzero", 0) && axis < in->rank) dim = in->dims[axis];
        if (dim == -1 && open == UNKNOWN) open = axis;
        if (!shape_append(&shape, open == axis ? 1 : dim, error)) return false;
    }

    if (!shape_check(&shape, error)) return false;
    int64_t given = shape_count(&shape), count = shape_count(in);
    bool fits = open == UNKNOWN ? given == count : given && count % given == 0;
    if (open != UNKNOWN) shape.dims[open] = fits ? count / given : UNKNOWN;
    set_shape(node, 0, shape);
    return fits || FAIL(error, "cannot reshape %s to %s", shape_text(in).text, shape_text(&shape).text);
}

static bool flatten_infer(Node *node, Error *error) {
    const Shape *in = input_shape(node, 0);
    if (attribute_int(node, "axis", 1) != in->rank && !node_check_axis(node, 1, error)) return false;
    set_shape(node, 0, SHAPE(shape_span(in, 0, node_axis(node, 1)), shape_span(in, node_axis(node, 1), in->rank)));
    return true;
}

static bool squeeze_infer(Node *node, Error *error) {
    const Shape *in = input_shape(node, 0);
    IntList axes;
    unsigned mask;
    Shape shape = SCALAR_SHAPE;
    if (!node_operand_ints(node, 1, &axes, error) || !axes_check(&axes, in->rank, &mask, error)) return false;

    /* Which axes go depends on the real sizes, and others rely on a guessed shape having the right rank. */
    if (!axes.count && node->inputs[0]->guessed) return true;
    for (int axis = 0; axis < in->rank; axis++) {
        if (axes.count ? !(mask >> axis & 1) : in->dims[axis] != 1)
            shape.dims[shape.rank++] = in->dims[axis];
        else if (in->dims[axis] != 1)
            return FAIL(error, "axis %d of %s is not of size 1", axis, shape_text(in).text);
    }
    set_shape(node, 0, shape);
    return true;
}

static bool unsqueeze_infer(Node *node, Error *error) {
    const Shape *in = input_shape(node, 0);
    IntList axes;
    unsigned mask;
    Shape shape = SCALAR_SHAPE;
    if (!node_operand_ints(node, 1, &axes, error)) return false;

    int rank = in->rank + axes.count;
    if (rank > MAX_RANK) return FAIL_UNSUPPORTED(error, "the rank is above the limit of %d", MAX_RANK);
    if (!axes_check(&axes, rank, &mask, error)) return false;

    for (int next = 0; shape.rank < rank; shape.rank++)
        shape.dims[shape.rank] = mask >> shape.rank & 1 ? 1 : in->dims[next++];
    set_shape(node, 0, shape);
    return true;
}

static bool identity_expand(Emitter *emitter, Node *node) {
    emit_replace(emitter, node->outputs[0], node->inputs[0]);
    return true;
}

#define RESHAPE(title, shape_rule)                                                                                     \
    .name = (title), .amp = AMP_GRAY, .traits = OP_MOVES, .shape_operands = SLOT(1), .infer = (shape_rule),            \
    .view = reshape_view, .grad = reshape_grad

const OpDef op_reshape = {RESHAPE("Reshape", reshape_infer), .aliases = "reshape2", .paddle = AMP_GRAY};
const OpDef op_flatten = {RESHAPE("Flatten", flatten_infer), .aliases = "flatten2 flatten_contiguous_range"};
const OpDef op_squeeze = {RESHAPE("Squeeze", squeeze_infer), .aliases = "squeeze2", .upgrades = {{13, {"axes"}}}};
const OpDef op_unsqueeze = {RESHAPE("Unsqueeze", unsqueeze_infer), .aliases = "unsqueeze2 expand_dims",
                            .upgrades = {{13, {"axes"}}}};

const OpDef op_identity = {
    .name = "Identity",
    .aliases = "assign",
    .amp = AMP_GRAY,
    .traits = OP_MOVES | OP_IDENTITY | OP_EXPANDS_ALIKE,
    .infer = infer_like_input,
    .view = reshape_view,
    .expand = identity_expand,
};

static bool transpose_order(const Node *node, int *order, Error *error) {
    int rank = input_shape(node, 0)->rank;
    Ints given = attribute_ints(node, "perm");
    IntList axes = {rank};
    if (given.items && given.count != rank)
        return FAIL(error, "perm has %d entries, and the input has rank %d", given.count, rank);
    for (int i = 0; i < rank; i++) {
        axes.items[i] = given.items ? given.items[i] : rank - 1 - i;
        if (!axis_check(axes.items[i], rank, &order[i], error)) return false;
    }
    return axes_check(&axes, rank, &(unsigned){0}, error);
}

static bool transpose_infer(Node *node, Error *error) {
    int order[MAX_RANK];
    if (!transpose_order(node, order, error)) return false;
    set_shape(node, 0, layout_permute(&(Layout){.shape = *input_shape(node, 0)}, order).shape);
    return true;
}

static bool transpose_view(const Node *node, int slot, Layout *layout) {
    (void)slot;
    int order[MAX_RANK];
    transpose_order(node, order, &(Error){0});
    *layout = layout_permute(layout, order);
    return true;
}

static void transpose_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    int order[MAX_RANK] = {0}, rank = input_shape(node, 0)->rank;
    int64_t inverse[MAX_RANK];
    transpose_order(node, order, emitter->error);
    for (int axis = 0; axis < rank; axis++) inverse[order[axis]] = axis;
    dx[0] = emit_transpose(emitter, dy[0], (Ints){inverse, rank});
}

const OpDef op_transpose = {
    .name = "Transpose",
    .aliases = "transpose2",
    .amp = AMP_GRAY,
    .paddle = AMP_GRAY,
    .traits = OP_MOVES,
    .infer = transpose_infer,
    .view = transpose_view,
    .grad = transpose_grad,
};

static bool expand_infer(Node *node, Error *error) {
    Shape *shape = &node->outputs[0]->shape;
    return node_operand_shape(node, 1, shape, error) && shape_broadcast(shape, input_shape(node, 0), error);
}

static bool expand_view(const Node *node, int slot, Layout *layout) {
    *layout = layout_broadcast(layout, &node->outputs[slot]->shape);
    return true;
}

static void expand_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    dx[0] = emit_sum_to(emitter, dy[0], *input_shape(node, 0));
}

const OpDef op_expand = {
    .name = "Expand",
    .aliases = "expand_v2 broadcast_to",
    .amp = AMP_GRAY,
    .traits = OP_MOVES,
    .shape_operands = SLOT(1),
    .infer = expand_infer,
    .view = expand_view,
    .grad = expand_grad,
};

static bool tile_infer(Node *node, Error *error) {
    IntList repeats;
    Shape shape = *input_shape(node, 0);
    if (!node_operand_ints(node, 1, &repeats, error)) return false;
    if (repeats.count != shape.rank) return FAIL(error, "there are %d repeats for rank %d", repeats.count, shape.rank);
    for (int axis = 0; axis < shape.rank; axis++)
        if (repeats.items[axis] < 0 || __builtin_mul_overflow(shape.dims[axis], repeats.items[axis], &shape.dims[axis]))
            return FAIL(error, "cannot repeat axis %d %" PRId64 " times", axis, repeats.items[axis]);
    set_shape(node, 0, shape);
    return true;
}

static Value *emit_count_of(Emitter *emitter, Value *value, int from, int to) {
    Value *count = emit_ints(emitter, INTS(1));
    for (int axis = from; axis < to; axis++)
        count = EMIT(emitter, mul, count, emit_sizes(emitter, value, axis, axis + 1));
    return count;
}

static Value *repeat_along(Emitter *emitter, Value *value, int axis, Value *repeats) {
    Value *outer = emit_count_of(emitter, value, 0, axis),
          *inner = emit_count_of(emitter, value, axis, value->shape.rank);
    Value *once = emit_concat(emitter, (Value *[]){outer, emit_ints(emitter, INTS(1)), inner}, 3, 0);
    Value *often = emit_concat(emitter, (Value *[]){outer, repeats, inner}, 3, 0);
    Value *length = EMIT(emitter, mul, emit_sizes(emitter, value, axis, axis + 1), repeats);
    return emit_reshape_to(emitter, EMIT(emitter, expand, emit_reshape_to(emitter, value, once), often),
                           emit_sizes_with(emitter, value, axis, length));
}

static bool tile_expand(Emitter *emitter, Node *node) {
    Value *value = node->inputs[0];
    for (int axis = 0; axis < input_shape(node, 0)->rank; axis++) {
        Value *repeats = emit_slice_symbolic(emitter, node->inputs[1], 0, axis, axis + 1);
        if (!emit_decide(emitter, EMIT(emitter, equal, repeats, emit_ints(emitter, INTS(1)))))
            value = repeat_along(emitter, value, axis, repeats);
    }
    emit_replace(emitter, node->outputs[0], value);
    return true;
}

const OpDef op_tile = {.name = "Tile",
                       .amp = AMP_GRAY,
                       .traits = OP_MOVES | OP_EXPANDS_ALIKE,
                       .shape_operands = SLOT(1),
                       .passed_operands = SLOT(1),
                       .infer = tile_infer,
                       .expand = tile_expand};

static bool blocks_infer(Node *node, Error *error) {
    if (!node_require_rank(node, 0, 4, 4, error)) return false;
    const int64_t *in = input_shape(node, 0)->dims, block = attribute_int(node, "blocksize", 0);
    bool to_space = node->op == &op_depth_to_space;
    if (block < 1 || block > 1 << 8 || (to_space ? in[1] % (block * block) : in[2] % block || in[3] % block))
        return FAIL(error, "a block size of %" PRId64 " does not divide %s", block,
                    shape_text(input_shape(node, 0)).text);
    set_shape(node, 0,
              to_space ? SHAPE(in[0], in[1] / (block * block), in[2] * block, in[3] * block)
                       : SHAPE(in[0], in[1] * block * block, in[2] / block, in[3] / block));
    return true;
}

static bool blocks_expand(Emitter *emitter, Node *node) {
    const int64_t *in = input_shape(node, 0)->dims, *out = node->outputs[0]->shape.dims,
                  block = attribute_int(node, "blocksize", 0);
    Value *value = node->inputs[0];
    bool depth_first = attribute_is(node, "mode", "DCR", "DCR");
    if (node->op == &op_space_to_depth)
        value = emit_transpose(emitter, emit_reshape(emitter, value, SHAPE(in[0], in[1], out[2], block, out[3], block)),
                               depth_first ? INTS(0, 3, 5, 1, 2, 4) : INTS(0, 1, 3, 5, 2, 4));
    else if (depth_first)
        value = emit_transpose(emitter, emit_reshape(emitter, value, SHAPE(in[0], block, block, out[1], in[2], in[3])),
                               INTS(0, 3, 4, 1, 5, 2));
    else
        value = emit_transpose(emitter, emit_reshape(emitter, value, SHAPE(in[0], out[1], block, block, in[2], in[3])),
                               INTS(0, 1, 4, 2, 5, 3));
    emit_replace(emitter, node->outputs[0], emit_reshape(emitter, value, node->outputs[0]->shape));
    return true;
}

#define BLOCKS(title)                                                                                                  \
    .name = (title), .amp = AMP_GRAY, .traits = OP_MOVES, .infer = blocks_infer, .expand = blocks_expand

const OpDef op_depth_to_space = {BLOCKS("DepthToSpace"), .aliases = "pixel_shuffle"};
const OpDef op_space_to_depth = {BLOCKS("SpaceToDepth")};
