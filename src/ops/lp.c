/* Normalising and pooling by a p-norm. */
#include "ops/common.h"
#include "ops/emit.h"
#include "ops/window.h"

static double power_of(const Node *node) {
    return (double)attribute_int(node, "p", 2);
}

static Value *emit_powers(Emitter *emitter, const Node *node) {
    Value *x = emit_widen(emitter, node->inputs[0]);
    return EMIT(emitter, pow, EMIT(emitter, abs, x), emit_number(emitter, x, power_of(node)));
}

static Value *emit_root(Emitter *emitter, const Node *node, Value *sums) {
    return EMIT(emitter, pow, sums, emit_number(emitter, sums, 1 / power_of(node)));
}

static bool normalization_infer(Node *node, Error *error) {
    return node_check_axis(node, -1, error) && infer_like_input(node, error);
}

/* A line of zeros stays one. */
static bool normalization_expand(Emitter *emitter, Node *node) {
    Value *norm = emit_root(
        emitter, node, emit_reduce(emitter, &op_reduce_sum, emit_powers(emitter, node), 1U << node_axis(node, -1)));
    Value *zero = emit_number(emitter, norm, 0),
          *scaled = EMIT(emitter, div, emit_widen(emitter, node->inputs[0]), norm);
    emit_replace(emitter, node->outputs[0], EMIT(emitter, where, EMIT(emitter, equal, norm, zero), zero, scaled));
    return true;
}

const OpDef op_lp_normalization = {
    .name = "LpNormalization",
    .traits = OP_BOUNDED | OP_EXPANDS_ALIKE,
    .infer = normalization_infer,
    .expand = normalization_expand,
};

static bool pool_infer(Node *node, Error *error) {
    return (node->op == &op_lp_pool ? &op_average_pool : &op_global_average_pool)->infer(node, error);
}

static bool global_pool_expand(Emitter *emitter, Node *node) {
    Value *sums = emit_reduce(emitter, &op_reduce_sum, emit_powers(emitter, node), ~3U);
    emit_replace(emitter, node->outputs[0], emit_root(emitter, node, sums));
    return true;
}

/* A sum is a mean over windows that are all whole, so what rounding up adds is made padding. */
static bool pool_expand(Emitter *emitter, Node *node) {
    const Shape *in = input_shape(node, 0);
    Window window;
    Shape out;
    window_read(node, in->rank - 2, NULL, &window, emitter->error);
    window_slide(node, in, &window, &out, emitter->error);
    for (int axis = 0; axis < window.rank; axis++) {
        int64_t last = window_tap(&window, axis, out.dims[2 + axis] - 1, window.size[axis] - 1);
        window.pad_end[axis] = MAX(window.pad_end[axis], last + 1 - in->dims[2 + axis]);
    }

    Node *mean = BEGIN(emitter, average_pool, emit_powers(emitter, node));
    window_write(mean, &window);
    attribute_set_int(mean, "count_include_pad", 1);
    Shape taps = window_shape(&window);
    emit_replace(emitter, node->outputs[0],
                 emit_root(emitter, node, emit_scale(emitter, emit_end(emitter, mean), (double)shape_count(&taps))));
    return true;
}

const OpDef op_lp_pool = {.name = "LpPool", .traits = OP_WINDOWED, .infer = pool_infer, .expand = pool_expand};
const OpDef op_global_lp_pool = {
    .name = "GlobalLpPool", .traits = OP_REDUCES, .infer = pool_infer, .expand = global_pool_expand};
