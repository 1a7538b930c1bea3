/* Softmax and LogSoftmax, and the upgrade that they share with Hardmax. */
#include "ops/common.h"

static bool softmax_infer(Node *node, Error *error) {
    return node_check_axis(node, -1, error) && infer_like_input(node, error);
}

static bool softmax_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    Lines lines = lines_along(&in->shape, node_axis(node, -1));
    if (!lines.length) return true;

    for (int64_t line = 0; line < lines.count; line++) {
        int64_t first = line_element(&lines, line, 0), end = first + lines.length * lines.step;
        double largest = -INFINITY, total = 0;
        for (int64_t at = first; at < end; at += lines.step) largest = fmax(largest, tensor_get(in, at));
        bool is_hidden = attribute_int(node, HIDDEN_ROWS_TO_ZERO, 0);
        for (int64_t at = first; at < end; at += lines.step) is_hidden &= tensor_get(in, at) == -INFINITY;
        if (is_hidden) continue;

        for (int64_t at = first; at < end; at += lines.step) total += exp(tensor_get(in, at) - largest);
        for (int64_t at = first; at < end; at += lines.step) {
            double shifted = tensor_get(in, at) - largest;
            tensor_set(out, at, node->op == &op_log_softmax ? shifted - log(total) : exp(shifted) / total);
        }
    }
    return true;
}

static bool softmax_lower(const Node *node, KernelSpec *spec) {
    *spec = (KernelSpec){
        KERNEL_SOFTMAX,
        .axis = node_axis(node, -1),
        .log = node->op == &op_log_softmax,
        .hidden_rows_to_zero = attribute_int(node, HIDDEN_ROWS_TO_ZERO, 0),
    };
    return true;
}

static void softmax_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    unsigned axis = 1U << node_axis(node, -1);
    Value *y = emit_widen(emitter, node->outputs[0]), *g = emit_widen(emitter, dy[0]);
    if (node->op == &op_log_softmax)
        dx[0] = EMIT(emitter, sub, g,
                     EMIT(emitter, mul, EMIT(emitter, exp, y), emit_reduce(emitter, &op_reduce_sum, g, axis)));
    else
        dx[0] = EMIT(emitter, mul, y,
                     EMIT(emitter, sub, g, emit_reduce(emitter, &op_reduce_sum, EMIT(emitter, mul, g, y), axis)));
}

static bool hardmax_expand(Emitter *emitter, Node *node) {
    const Shape *shape = input_shape(node, 0);
    int axis = node_axis(node, -1);
    Node *best = BEGIN(emitter, arg_max, node->inputs[0]);
    attribute_set_int(best, "axis", axis);
    Value *index = emit_end(emitter, best);
    Value *positions = emit_along(emitter, emit_count_up(emitter, TYPE_I64, shape->dims[axis]), axis, shape->rank);
    emit_replace(emitter, node->outputs[0], EMIT(emitter, equal, index, positions));
    return true;
}

/* Before opset 13 these worked on all the axes from `axis` on, flattened into one. */
static void spell_out_flattening(Emitter *emitter, Node *node) {
    Value *x = node->inputs[0];
    int64_t axis = attribute_int(node, "axis", 1);
    if (axis == -1 || (x->shape.rank > 0 && axis == x->shape.rank - 1)) {
        attribute_set_int(node, "axis", axis);
        return;
    }

    Node *flatten = BEGIN(emitter, flatten, x);
    attribute_set_int(flatten, "axis", axis);
    Node *inner = emit_begin(emitter, node->op, 1, (Value *[]){emit_end(emitter, flatten)});
    node_set_input(node, 0, emit_end(emitter, inner));
    node_set_input(node, 1, EMIT(emitter, shape, x));

    /* This node keeps its result, and so becomes the Reshape; its name goes to the op that the name stood for. */
    node_become(node, &op_reshape);
    attribute_remove(node, "axis");
    const char *name = node->name;
    node->name = inner->name;
    inner->name = name;
}

#define OVER_AXIS(title, more_traits)                                                                                  \
    .name = (title), .traits = (more_traits), .infer = softmax_infer, .upgrades = {{13, .apply = spell_out_flattening}}

const OpDef op_softmax = {OVER_AXIS("Softmax", OP_BOUNDED), .eval = softmax_eval, .lower = softmax_lower,
                          .grad = softmax_grad};
const OpDef op_log_softmax = {OVER_AXIS("LogSoftmax", 0), .eval = softmax_eval, .lower = softmax_lower,
                              .grad = softmax_grad};
const OpDef op_hardmax = {OVER_AXIS("Hardmax", OP_BOUNDED | OP_RANKS), .expand = hardmax_expand};
