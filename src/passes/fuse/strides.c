/* Strided 1x1 convolutions skip most of their input. Where nothing else reads it, their stride moves up to the
 * convolution that makes it, and what they would skip is never computed. */
#include "ops/window.h"
#include "passes/fuse/internal.h"
#include "passes/rebind.h"

/* The walk up recurses, so it is bounded: by the nodes of a few residual blocks, beyond which nothing is gained. */
enum { FARTHEST = 24 };
/* Those of a Conv, a Clip or a Where. */
enum { MOST_OPERANDS = 3 };

static Window window_of(const Node *conv) {
    KernelSpec spec = {0};
    conv->op->lower(conv, &spec);
    return spec.window;
}

static bool is_pointwise(const Window *window) {
    for (int axis = 0; axis < window->rank; axis++)
        if (window->size[axis] != 1 || window->pad_begin[axis] || window->pad_end[axis]) return false;
    return true;
}

/* For a convolution whose input has been subsampled already. */
static Window without_strides(Window window) {
    for (int axis = 0; axis < window.rank; axis++) window.strides[axis] = 1;
    return window;
}

static void set_window(Node *conv, Window window) {
    attribute_remove(conv, "auto_pad");
    window_write(conv, &window);
    conv->annotations.sizes_pinned = true;
}

/* Whether the operand is made for this node alone, and has its pixels. */
static bool is_private(const Node *node, int slot) {
    const Value *operand = node->inputs[slot];
    return operand && value_sole_reader(operand) == node && shape_equal(&operand->shape, &node->outputs[0]->shape);
}

static bool is_elementwise(const Node *node) {
    return op_has(node, OP_ELEMENTWISE) && node->input_count <= MOST_OPERANDS;
}

/* The first slot that holds the same operand. One that is read twice must be visited once. */
static int first_slot_like(const Node *node, int slot) {
    int first = 0;
    while (node->inputs[first] != node->inputs[slot]) first++;
    return first;
}

static bool comes_from_conv(const Value *value, int steps) {
    const Node *node = value->producer;
    if (!node) return false;
    if (!steps || !is_elementwise(node)) return node->op == &op_conv;

    for (int slot = 0; slot < node->input_count; slot++)
        if (first_slot_like(node, slot) == slot && is_private(node, slot) &&
            comes_from_conv(node->inputs[slot], steps - 1))
            return true;
    return false;
}

/* The value may be one that broadcasts, or NULL. */
static Value *slice_pixels(Emitter *emitter, Value *value, const Window *by) {
    if (!value) return NULL;
    for (int axis = 0; axis < by->rank; axis++) {
        int own = value->shape.rank - by->rank + axis;
        if (own >= 0 && value->shape.dims[own] > 1)
            value = emit_slice(emitter, value, own, 0, value->shape.dims[own], by->strides[axis]);
    }
    return value;
}

/* Computes only the pixels that `by` would read, of a value that comes from a convolution. */
static Value *subsample(Emitter *emitter, const Value *value, const Window *by, int steps);

static Node *begin_like(Emitter *emitter, const Node *node, Value *const *operands) {
    emitter->origin = node;
    Node *copy = emit_begin(emitter, node->op, node->input_count, operands);
    attributes_copy(copy, node);
    return copy;
}

/* It takes the stride itself, unless it is pointwise and can hand that further up. */
static Value *subsample_conv(Emitter *emitter, const Node *conv, const Window *by, int steps) {
    Window window = window_of(conv);
    for (int axis = 0; axis < by->rank; axis++) window.strides[axis] *= by->strides[axis];

    Value *x = conv->inputs[0];
    if (steps && is_pointwise(&window) && value_sole_reader(x) == conv && comes_from_conv(x, steps - 1)) {
        x = subsample(emitter, x, &window, steps - 1);
        window = without_strides(window);
    }
    Node *strided = begin_like(emitter, conv, (Value *[]){x, conv->inputs[1], node_input(conv, 2)});
    set_window(strided, window);
    return emit_end(emitter, strided);
}

static Value *subsample(Emitter *emitter, const Value *value, const Window *by, int steps) {
    const Node *node = value->producer;
    if (node->op == &op_conv) return subsample_conv(emitter, node, by, steps);

    Value *operands[MOST_OPERANDS] = {0};
    for (int slot = 0; slot < node->input_count; slot++) {
        Value *operand = node->inputs[slot];
        int first = first_slot_like(node, slot);
        if (first < slot)
            operands[slot] = operands[first];
        else if (steps && is_private(node, slot) && comes_from_conv(operand, steps - 1))
            operands[slot] = subsample(emitter, operand, by, steps - 1);
        else
            operands[slot] = slice_pixels(emitter, operand, by);
    }
    return emit_end(emitter, begin_like(emitter, node, operands));
}

void fuse_hoist_strides(const Fuser *fuser, Emitter *emitter, Node *node) {
    (void)fuser;
    if (node->op != &op_conv) return;
    const Window window = window_of(node);
    Value *x = node->inputs[0];
    if (shape_span(&x->shape, 2, x->shape.rank) == shape_span(&node->outputs[0]->shape, 2, x->shape.rank)) return;

    EACH_USE (use, x) {
        if (use->node->op != &op_conv || use->slot) return;
        Window other = window_of(use->node);
        if (!is_pointwise(&other) || memcmp(other.strides, window.strides, sizeof window.strides) != 0) return;
    }

    if (!comes_from_conv(x, FARTHEST)) return;
    Value *subsampled = subsample(emitter, x, &window, FARTHEST);
    EACH_USE (use, x) set_window(use->node, without_strides(window_of(use->node)));
    value_replace_uses(x, subsampled);
}
