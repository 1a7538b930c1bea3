/* Running sums and products along one axis. Each accumulates wide, and rounds every total once. */
#include "base/exact.h"
#include "ops/common.h"
#include "ops/emit.h"

#include <math.h>

static bool running_axis(const Node *node, int *axis, Error *error) {
    if (node->op == &op_log_cum_sum_exp)
        return axis_check(attribute_int(node, "axis", 0), input_shape(node, 0)->rank, axis, error);
    return node_require_scalars(node, SLOT(1), error) &&
           axis_check(tensor_get_int(node->inputs[1]->known, 0), input_shape(node, 0)->rank, axis, error);
}

static bool running_infer(Node *node, Error *error) {
    return running_axis(node, &(int){0}, error) && infer_like_input(node, error);
}

static Exact take_in(const Node *node, DType type, Exact total, Exact x) {
    if (node->op == &op_cum_sum) return exact_add(type, total, x);
    if (node->op == &op_cum_prod) return exact_multiply(type, total, x);
    if (isinf(total) && total == x) return total;
    return fmaxl(total, x) + log1p(exp(-fabs((double)(total - x))));
}

static bool running_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    int axis;
    if (!running_axis(node, &axis, error)) return false;
    Lines lines = lines_along(&in->shape, axis);
    bool exclusive = attribute_int(node, "exclusive", 0), reverse = attribute_int(node, "reverse", 0);
    if (!lines.length) return true;

    for (int64_t line = 0; line < lines.count; line++) {
        Exact total = node->op == &op_cum_prod ? 1 : 0;
        if (node->op == &op_log_cum_sum_exp) total = -INFINITY;
        for (int64_t i = 0; i < lines.length; i++) {
            int64_t at = line_element(&lines, line, reverse ? lines.length - 1 - i : i);
            Exact next = take_in(node, in->type, total, exact_get(in, at));
            exact_set(out, at, exclusive ? total : next);
            total = next;
        }
    }
    return true;
}

static void cum_sum_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    Node *backward = BEGIN(emitter, cum_sum, dy[0], node->inputs[1]);
    attributes_copy(backward, node);
    attribute_set_int(backward, "reverse", !attribute_int(node, "reverse", 0));
    dx[0] = emit_end(emitter, backward);
}

const OpDef op_cum_sum = {
    .name = "CumSum",
    .traits = OP_MAKES_POSITIONS,
    .shape_operands = SLOT(1),
    .infer = running_infer,
    .eval = running_eval,
    .grad = cum_sum_grad,
};

const OpDef op_cum_prod = {.name = "CumProd", .shape_operands = SLOT(1), .infer = running_infer, .eval = running_eval};
const OpDef op_log_cum_sum_exp = {.name = "LogCumSumExp", .infer = running_infer, .eval = running_eval};
