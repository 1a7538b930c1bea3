/* The classes lie where a softmax runs, or else where the last product puts its features. */
#include "accuracy/classes.h"
#include "ops/common.h"

/* More than any head has between its last product and its output. */
enum { MOST_STEPS = 32 };

static Classes follow(const Value *value, int steps);

static Classes along(const Value *value, int axis) {
    if (axis < 0 || axis >= value->shape.rank) return (Classes){CLASSES_UNKNOWN};
    return (Classes){.layout = CLASSES_ALONG_AXIS, .axis = axis};
}

static Classes of_product(const Node *node) {
    const Value *result = node->outputs[0];
    if (node->op == &op_conv || node->op == &op_conv_transpose) return along(result, 1);
    if (node->op != &op_matmul && node->op != &op_gemm) return (Classes){CLASSES_UNKNOWN};

    bool weights_come_first = value_source_weight(node->inputs[0]) && !value_source_weight(node->inputs[1]);
    int weights = weights_come_first ? 0 : 1;
    if (node->inputs[weights]->shape.rank == 1) return (Classes){CLASSES_ONE_LOGIT};
    return along(result, result->shape.rank - (weights_come_first && node->inputs[1]->shape.rank > 1 ? 2 : 1));
}

static int64_t count_after(const Shape *shape, int axis) {
    int64_t count = 1;
    while (++axis < shape->rank) count *= shape->dims[axis];
    return count;
}

/* Of the axes as long as that of the classes, the one with as many elements after it; else the last. */
static Classes after_reshaping(const Shape *before, int axis, const Value *result) {
    const Shape *after = &result->shape;
    if (before->dims[axis] == 1) return (Classes){CLASSES_ONE_LOGIT};
    int found = UNKNOWN;
    for (int other = 0; other < after->rank; other++) {
        if (after->dims[other] != before->dims[axis]) continue;
        found = other;
        if (count_after(after, other) == count_after(before, axis)) break;
    }
    return along(result, found);
}

static Classes through_operand(const Node *node, const Value *operand, const Value *result, int steps) {
    Classes classes = follow(operand, steps - 1);
    if (classes.layout != CLASSES_ALONG_AXIS) return classes;

    int rank = operand->shape.rank;
    Ints order = attribute_ints(node, "perm");
    if (node->op == &op_transpose) {
        int axis = rank - 1 - classes.axis;
        for (int i = 0; i < order.count; i++)
            if (order.items[i] == classes.axis) axis = i;
        return along(result, axis);
    }
    bool keeps_axes = rank == result->shape.rank && node->op != &op_reshape && node->op != &op_flatten;
    return keeps_axes ? classes : after_reshaping(&operand->shape, classes.axis, result);
}

static Classes follow(const Value *value, int steps) {
    const Node *node = value->producer;
    if (!node || !node->op || !steps || !shape_is_known(&value->shape)) return (Classes){CLASSES_UNKNOWN};
    if (op_has(node, OP_MATMUL_OR_CONV)) return of_product(node);
    if (node->op == &op_softmax || node->op == &op_log_softmax) {
        int64_t axis = attribute_int(node, "axis", graph_opset(node->graph) < 13 ? 1 : -1);
        return along(value, (int)(axis < 0 ? axis + value->shape.rank : axis));
    }

    for (int slot = 0; slot < node->input_count; slot++) {
        Value *operand = node->inputs[slot];
        if (operand && operand->producer && dtype_is_float(operand->type) && !value_source_weight(operand))
            return through_operand(node, operand, value, steps);
    }
    return (Classes){CLASSES_UNKNOWN};
}

Classes classes_find(const Value *output) {
    return follow(output, MOST_STEPS);
}
