/* Ops that let some elements through and replace the others: Where, Clip, Trilu, Dropout. */
#include "ops/define.h"

static bool where_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)node, (void)error;
    int rank = out->shape.rank;
    EACH_INDEX (index, &out->shape) {
        const Tensor *chosen = &in[tensor_get_int(in, shape_offset(&in->shape, index.at, rank)) ? 1 : 2];
        tensor_copy(out, index.flat, chosen, shape_offset(&chosen->shape, index.at, rank), 1);
    }
    return true;
}

static bool where_lower(const Node *node, KernelSpec *spec) {
    (void)node;
    map_append(&spec->program, (MapInstruction){MAP_SELECT, {0, 1, 2}});
    return true;
}

static void where_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    Value *zero = emit_number(emitter, dy[0], 0);
    dx[1] = emit_sum_to(emitter, EMIT(emitter, where, node->inputs[0], dy[0], zero), *input_shape(node, 1));
    dx[2] = emit_sum_to(emitter, EMIT(emitter, where, node->inputs[0], zero, dy[0]), *input_shape(node, 2));
}

const OpDef op_where = {
    .name = "Where",
    .amp = AMP_GRAY,
    .traits = OP_ELEMENTWISE,
    .infer = infer_broadcast,
    .eval = where_eval,
    .lower = where_lower,
    .grad = where_grad,
};

static bool clip_infer(Node *node, Error *error) {
    return node_require_scalars(node, SLOT(1) | SLOT(2), error) && infer_like_input(node, error);
}

static bool clip_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)node, (void)error;
    Exact low = in[1].type ? exact_get(&in[1], 0) : -INFINITY, high = in[2].type ? exact_get(&in[2], 0) : INFINITY;
    for (int64_t i = 0, count = shape_count(&out->shape); i < count; i++) {
        Exact x = exact_get(in, i);
        if (x < low || x > high)
            tensor_copy(out, i, &in[x > high || low > high ? 2 : 1], 0, 1);
        else
            tensor_copy(out, i, in, i, 1);
    }
    return true;
}

static bool fixed_bounds(const Node *node, double *low, double *high) {
    *low = -INFINITY;
    *high = INFINITY;
    return (!node_input(node, 1) || value_scalar(node->inputs[1], low)) &&
           (!node_input(node, 2) || value_scalar(node->inputs[2], high));
}

static bool clip_expand(Emitter *emitter, Node *node) {
    if (fixed_bounds(node, &(double){0}, &(double){0})) return false;
    Value *value = node->inputs[0];
    if (node_input(node, 1)) value = EMIT(emitter, max, value, emit_reshape(emitter, node->inputs[1], SCALAR_SHAPE));
    if (node_input(node, 2)) value = EMIT(emitter, min, value, emit_reshape(emitter, node->inputs[2], SCALAR_SHAPE));
    emit_replace(emitter, node->outputs[0], value);
    return true;
}

static bool clip_lower(const Node *node, KernelSpec *spec) {
    /* A float might not hold an integer bound. */
    if (!dtype_is_float(node->inputs[0]->type)) {
        int clipped = map_append(&spec->program, (MapInstruction){.op = MAP_COPY});
        if (node_input(node, 1)) clipped = map_append(&spec->program, (MapInstruction){MAP_MAX, {clipped, 1}});
        if (node_input(node, 2)) map_append(&spec->program, (MapInstruction){MAP_MIN, {clipped, 2}});
        return true;
    }

    double low, high;
    if (!fixed_bounds(node, &low, &high)) return false;
    map_append(&spec->program,
               (MapInstruction){.op = MAP_CLIP, .in = {0}, .alpha = (float)fmin(low, high), .beta = (float)high});
    return true;
}

/* Judged by the result, so that the operand can stay inside the kernel that makes it. */
static void clip_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    dx[0] = dy[0];
    for (int slot = 1; slot < node->input_count; slot++) {
        if (!node->inputs[slot]) continue;
        Value *at_bound =
            EMIT(emitter, equal, node->outputs[0], emit_reshape(emitter, node->inputs[slot], SCALAR_SHAPE));
        dx[0] = EMIT(emitter, where, at_bound, emit_number(emitter, dy[0], 0), dx[0]);
    }
}

const OpDef op_clip = {
    .name = "Clip",
    .aliases = "relu6",
    .amp = AMP_GRAY,
    .traits = OP_ELEMENTWISE | OP_CLAMPS | OP_EXPANDS_ALIKE,
    .statistic_operands = SLOT(1) | SLOT(2),
    .infer = clip_infer,
    .eval = clip_eval,
    .expand = clip_expand,
    .lower = clip_lower,
    .grad = clip_grad,
    .upgrades = {{11, .moved = {"min", "max"}}},
};

static bool trilu_infer(Node *node, Error *error) {
    return node_require_rank(node, 0, 2, MAX_RANK, error) && node_require_scalars(node, SLOT(1), error) &&
           infer_like_input(node, error);
}

static bool trilu_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    int64_t rows = out->shape.dims[out->shape.rank - 2], columns = out->shape.dims[out->shape.rank - 1];
    int64_t diagonal = in[1].type ? clamp(tensor_get_int(&in[1], 0), -rows, columns) : 0;
    bool upper = attribute_int(node, "upper", 1);

    for (int64_t row = 0; row * columns < shape_count(&out->shape); row++) {
        int64_t on_diagonal = row % rows + diagonal;
        int64_t first = upper ? clamp(on_diagonal, 0, columns) : 0;
        int64_t end = upper ? columns : clamp(on_diagonal + 1, 0, columns);
        tensor_copy(out, row * columns + first, in, row * columns + first, end - first);
    }
    return true;
}

/* As a comparison of indices it runs on kernels, and fusion can see that a mask depends on the diagonal alone. */
static bool trilu_expand(Emitter *emitter, Node *node) {
    Value *x = node->inputs[0], *shift = node_input(node, 1);
    if (!dtype_is_f32_or_bf16(x->type) && x->type != TYPE_BOOL) return false;
    Value *keys = emit_indices(emitter, x, x->shape.rank - 1);
    Value *diagonal = emit_unsqueeze(emitter, emit_indices(emitter, x, x->shape.rank - 2), 1U << 1);
    if (shift) {
        shift = EMIT(emitter, max, emit_to_rank(emitter, shift, 1), emit_ints(emitter, INTS(-MAX_ELEMENTS)));
        diagonal = EMIT(emitter, add, diagonal, EMIT(emitter, min, shift, emit_ints(emitter, INTS(MAX_ELEMENTS))));
    }
    Value *kept = attribute_int(node, "upper", 1) ? EMIT(emitter, greater_or_equal, keys, diagonal)
                                                  : EMIT(emitter, less_or_equal, keys, diagonal);
    emit_replace(emitter, node->outputs[0], EMIT(emitter, where, kept, x, emit_number(emitter, x, 0)));
    return true;
}

static void trilu_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    Node *same = BEGIN(emitter, trilu, dy[0], node_input(node, 1));
    attributes_copy(same, node);
    dx[0] = emit_end(emitter, same);
}

const OpDef op_trilu = {
    .name = "Trilu",
    .aliases = "tril_triu",
    .amp = AMP_GRAY,
    .traits = OP_MOVES | OP_SWIFT_LOOPS | OP_EXPANDS_ALIKE,
    .infer = trilu_infer,
    .expand = trilu_expand,
    .eval = trilu_eval,
    .grad = trilu_grad,
};

static bool is_known_zero(const Value *value) {
    double number;
    return value_scalar(value, &number) && number == 0;
}

static bool dropout_supports(const Node *node, Error *error) {
    const Value *ratio = node_input(node, 1), *training = node_input(node, 2);
    return !training || is_known_zero(training) || is_known_zero(ratio) ||
           FAIL_UNSUPPORTED(error, "training mode cannot be executed; export the model in eval mode");
}

static bool dropout_infer(Node *node, Error *error) {
    if (!dropout_supports(node, error)) return false;
    set_shape(node, 1, *input_shape(node, 0));
    return infer_like_input(node, error);
}

static bool dropout_expand(Emitter *emitter, Node *node) {
    emit_replace(emitter, node->outputs[0], node->inputs[0]);
    if (!node_output(node, 1)) return true;
    Value *shape = emit_sizes(emitter, node->inputs[0], 0, MAX_RANK);
    emit_replace(emitter, node->outputs[1],
                 EMIT(emitter, expand, emit_number(emitter, &(Value){.type = TYPE_BOOL}, 1), shape));
    return true;
}

static bool mask_is_unread(const Node *node) {
    return !node_output(node, 1) || !node->outputs[1]->uses;
}

static void drop_later_outputs(Emitter *emitter, Node *node) {
    (void)emitter;
    node->output_count = 1;
}

const OpDef op_dropout = {
    .name = "Dropout",
    .amp = AMP_GRAY,
    .traits = OP_MOVES | OP_EXPANDS_ALIKE,
    .shape_operands = SLOT(1) | SLOT(2),
    .precise_operands = SLOT(1),
    .supports = dropout_supports,
    .infer = dropout_infer,
    .expand = dropout_expand,
    .upgrades = {{7, .dropped = {"is_test"}},
                 {10, .apply = drop_later_outputs, mask_is_unread},
                 {12, .moved = {"ratio"}}},
};
