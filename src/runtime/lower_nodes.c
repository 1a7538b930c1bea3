/* Nodes as steps. Views and widening casts make none: they change how a value is said to lie. */
#include "ops/common.h"
#include "runtime/lowering.h"

/* How the operand of a reshape must lie for that to be a view. Pictures that are channels-last stay so, as when their
 * channels are shuffled. */
static Layout layout_for_reshape(const Layout *operand, const Shape *result) {
    const Shape *shape = &operand->shape;
    const int last = shape->rank - 1;
    bool keeps_pixels = result->rank == 4 && last >= 3 && shape->dims[0] == result->dims[0] &&
                        shape->dims[last] == result->dims[3] && shape->dims[last - 1] == result->dims[2];
    if (!keeps_pixels || operand->strides[1] != 1) return layout_dense(operand->type, shape);
    Layout pictures = layout_channels_last(operand->type, result);
    return layout_reshape(&pictures, shape) ? pictures : layout_dense(operand->type, shape);
}

static bool lower_view(Lowering *lowering, const Node *node) {
    for (int slot = 0; slot < node->output_count; slot++) {
        View view = view_of(lowering, node->inputs[0]);
        if (!node->op->view(node, slot, &view.layout)) {
            Layout wanted = layout_for_reshape(&view.layout, &node->outputs[slot]->shape);
            if (!view_conform(lowering, node, &view, &wanted, false)) return false;
            node->op->view(node, slot, &view.layout);
        }
        view_bind(lowering, node->outputs[slot], view);
    }
    return true;
}

/* Steps of an eighth to a quarter bound both the room to spare, and the copying as a cache moves from one to the next.
 */
static int64_t capacity_for(int64_t length) {
    enum { SMALLEST_STEP = 128 };
    int64_t step = SMALLEST_STEP;
    while (8 * step < length) step *= 2;
    return divide_up(length, step) * step;
}

Shape append_capacity(const Node *append) {
    Shape capacity = append->outputs[0]->shape;
    int axis = node_axis(append, 0);
    capacity.dims[axis] = capacity_for(capacity.dims[axis]);
    return capacity;
}

Layout append_layout(const Node *append, const Shape *shape) {
    Shape capacity = append_capacity(append);
    Layout layout = layout_dense(append->outputs[0]->type, &capacity);
    layout.shape = *shape;
    return layout;
}

/* Only what lies beyond the first operand is written, so a run that fails leaves that as it was. */
static bool lower_append(Lowering *lowering, const Node *node) {
    const Value *result = node->outputs[0];
    int axis = node_axis(node, 0);
    View whole = {view_of(lowering, node->inputs[0]).storage, append_layout(node, &result->shape)}, part = whole;
    part.layout.shape = *input_shape(node, 0);
    for (int slot = 1; slot < node->input_count; slot++) {
        part.layout.offset += part.layout.shape.dims[axis] * part.layout.strides[axis];
        part.layout.shape = *input_shape(node, slot);
        if (!view_copy(lowering, node, view_of(lowering, node->inputs[slot]), &part)) return false;
    }
    view_bind(lowering, result, whole);
    return true;
}

static bool lower_to_loops(Lowering *lowering, const Node *node) {
    Schedule *schedule = lowering->schedule;
    if (!node->op->eval) return FAIL_UNSUPPORTED(lowering->error, "no kernel fits its operands");
    View *operands = NEW_ARRAY(&schedule->arena, View, node->input_count);
    View *results = NEW_ARRAY(&schedule->arena, View, node->output_count);
    int64_t largest = 0;
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && !view_dense(lowering, node, node->inputs[slot], &operands[slot])) return false;
    for (int slot = 0; slot < node->output_count; slot++) {
        if (!node->outputs[slot]) continue;
        results[slot] = view_allocate_for(lowering, node->outputs[slot]);
        largest = MAX(largest, shape_count(&node->outputs[slot]->shape));
    }

    Step *step = schedule_add(schedule, node, NULL, node->input_count, node->output_count);
    step->in = node_tensors(node->input_count, &schedule->arena);
    step->out = node_tensors(node->output_count, &schedule->arena);
    for (int slot = 0; slot < node->input_count; slot++) {
        schedule_place(schedule, slot, &operands[slot]);
        step->in[slot] = (Tensor){operands[slot].layout.type, operands[slot].layout.shape, NULL};
    }
    for (int slot = 0; slot < node->output_count; slot++) {
        schedule_place(schedule, node->input_count + slot, &results[slot]);
        step->out[slot] = (Tensor){results[slot].layout.type, results[slot].layout.shape, NULL};
    }
    step->info->work = node->op->work ? node->op->work(node) : 0;
    step->info->slow = !lowering->lowered->reference && !op_has(node, OP_SWIFT_LOOPS) &&
                       MAX((double)largest, step->info->work) >= NOTICEABLE;
    return true;
}

static bool has_elements(const Node *node) {
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot] && shape_count(&node->outputs[slot]->shape)) return true;
    return false;
}

static bool is_deferred(const Lowering *lowering, const Node *node) {
    const Value *result = node_output(node, 0);
    return result && lowering->lowered->defer_fixed && lowering->lowered->fixed[result->id];
}

static bool lower_alone(Lowering *lowering, const Node *node) {
    if (node->op == &op_append) return lower_append(lowering, node);
    if (!has_elements(node)) {
        for (int slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot]) view_allocate_for(lowering, node->outputs[slot]);
        return true;
    }

    if (node->op->view) return lower_view(lowering, node);
    if (lower_is_widening(lowering, node)) {
        view_bind(lowering, node->outputs[0], view_of(lowering, node->inputs[0]));
        return true;
    }
    if (is_deferred(lowering, node)) return true;
    Outcome outcome = lower_to_kernel(lowering, node, node->next);
    return outcome == DECLINED ? lower_to_loops(lowering, node) : outcome == LOWERED;
}

/* Where to cut nodes that no back end takes together: before a consumer, or else before the last. */
static const Node *weakest_joint(const Node *first, const Node *end) {
    const Node *node = first->next;
    while (node->joins != JOINS_AS_CONSUMER && node->next != end) node = node->next;
    return node;
}

static bool lower_together(Lowering *lowering, const Node *first, const Node *end) {
    Outcome outcome;
    if (first->next == end)
        outcome = lower_alone(lowering, first) ? LOWERED : BROKEN;
    else
        outcome = has_elements(first) ? lower_to_kernel(lowering, first, end) : DECLINED;

    if (outcome == BROKEN) return node_blame(first, lowering->error);
    if (outcome == DECLINED) {
        const Node *joint = weakest_joint(first, end);
        return lower_together(lowering, first, joint) && lower_together(lowering, joint, end);
    }
    for (const Node *node = first; node != end; node = node->next) views_release(lowering, node);
    return true;
}

bool lower_kernels(Lowering *lowering, const Node *first, const Node *end) {
    while (first != end) {
        const Node *next = first->next;
        while (next != end && next->joins) next = next->next;
        if (!lower_together(lowering, first, next)) return false;
        first = next;
    }
    return true;
}
