/* Cutting and joining along axes: Slice, Split, Concat, Pad. */
#include "ops/common.h"
#include <stdlib.h>

typedef struct {
    int64_t start, count, step;
} Span;

/* Counts a negative position from the end. */
static int64_t clamp_position(int64_t position, int64_t size, int64_t lowest, int64_t highest) {
    return clamp(position < 0 ? position + size : position, lowest, highest);
}

static Span clamp_span(int64_t start, int64_t end, int64_t step, int64_t size) {
    bool backward = step < 0;
    int64_t last = backward ? size - 1 : size;
    start = clamp_position(start, size, 0, last);
    end = clamp_position(end, size, backward ? -1 : 0, last);
    step = clamp(step, -size - 1, size + 1);

    int64_t distance = backward ? start - end : end - start;
    int64_t pace = llabs(step);
    if (!size || distance <= 0) return (Span){.start = 0, .count = 0, .step = 1};
    if (!pace || pace >= distance) return (Span){.start = start, .count = 1, .step = 1};
    return (Span){.start = start, .count = divide_up(distance, pace), .step = step};
}

static bool slice_spans(const Node *node, Span *spans, Error *error) {
    const Shape *shape = input_shape(node, 0);
    IntList starts, ends, axes, steps;
    if (!node_operand_ints(node, 1, &starts, error) || !node_operand_ints(node, 2, &ends, error) ||
        !node_operand_ints(node, 3, &axes, error) || !node_operand_ints(node, 4, &steps, error))
        return false;
    if (ends.count != starts.count || (axes.present && axes.count != starts.count) ||
        (steps.present && steps.count != starts.count))
        return FAIL(error, "starts, ends, axes and steps differ in length");

    for (int axis = 0; axis < shape->rank; axis++) spans[axis] = (Span){0, shape->dims[axis], 1};
    for (int i = 0, axis; i < starts.count; i++) {
        if (!axis_check(axes.present ? axes.items[i] : i, shape->rank, &axis, error)) return false;
        if (steps.present && !steps.items[i]) return FAIL(error, "a step is 0");
        spans[axis] = clamp_span(starts.items[i], ends.items[i], steps.present ? steps.items[i] : 1, shape->dims[axis]);
    }
    return true;
}

static bool slice_infer(Node *node, Error *error) {
    Span spans[MAX_RANK] = {0};
    Shape shape = *input_shape(node, 0);
    if (!slice_spans(node, spans, error)) return false;
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = spans[axis].count;
    set_shape(node, 0, shape);
    return true;
}

static void narrow(Layout *layout, int axis, Span span) {
    layout->offset += span.start * layout->strides[axis];
    layout->shape.dims[axis] = span.count;
    layout->strides[axis] *= span.step;
}

static bool slice_view(const Node *node, int slot, Layout *layout) {
    (void)slot;
    Span spans[MAX_RANK] = {0};
    slice_spans(node, spans, &(Error){0});
    for (int axis = 0; axis < layout->shape.rank; axis++) narrow(layout, axis, spans[axis]);
    return true;
}

/* Puts runs of one number before and after a value. */
/* Makes the value `count` long along the axis, where it is 1 long or a scalar. It has the other sizes of `like`. */
static Value *stretch(Emitter *emitter, Value *value, Value *like, int axis, int64_t count) {
    return EMIT(emitter, expand, value, emit_sizes_with(emitter, like, axis, emit_ints(emitter, INTS(count))));
}

static Value *surround(Emitter *emitter, Value *value, int axis, int64_t before, int64_t after, Value *number) {
    Value *parts[3];
    int count = 0;
    if (before > 0) parts[count++] = stretch(emitter, number, value, axis, before);
    parts[count++] = value;
    if (after > 0) parts[count++] = stretch(emitter, number, value, axis, after);
    return emit_concat(emitter, parts, count, axis);
}

static void slice_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    Span spans[MAX_RANK] = {0};
    slice_spans(node, spans, emitter->error);
    dx[0] = dy[0];
    for (int axis = 0; axis < input_shape(node, 0)->rank; axis++) {
        Span span = spans[axis];
        Shape shape = dx[0]->shape;
        shape.dims[axis] = input_shape(node, 0)->dims[axis];
        if (span.step == 1) {
            dx[0] = surround(emitter, dx[0], axis, span.start, shape.dims[axis] - span.start - span.count,
                             emit_number(emitter, dx[0], 0));
            continue;
        }
        Tensor positions;
        Value *indices = emit_constant(emitter, TYPE_I64, SHAPE(span.count), &positions);
        for (int64_t i = 0; i < positions.shape.dims[0]; i++) tensor_set_int(&positions, i, span.start + i * span.step);
        dx[0] = emit_scatter_add(emitter, dx[0], indices, axis, shape);
    }
}

const OpDef op_slice = {
    .name = "Slice",
    .aliases = "strided_slice slice_axis",
    .amp = AMP_GRAY,
    .paddle = AMP_GRAY,
    .traits = OP_MOVES,
    .shape_operands = ~SLOT(0),
    .infer = slice_infer,
    .view = slice_view,
    .grad = slice_grad,
    .upgrades = {{10, {"starts", "ends", "axes"}}},
};

static bool split_infer(Node *node, Error *error) {
    if (!node_check_axis(node, 0, error)) return false;
    const Value *sizes = node_input(node, 1);
    Shape shape = *input_shape(node, 0);
    int axis = node_axis(node, 0), parts = node->output_count;
    int64_t whole = shape.dims[axis], left = whole;
    if (sizes && shape_count(&sizes->shape) != parts)
        return FAIL(error, "there are %" PRId64 " sizes for %d outputs", shape_count(&sizes->shape), parts);

    for (int slot = 0; slot < parts; slot++) {
        shape.dims[axis] = sizes ? tensor_get_int(sizes->known, slot) : MIN(divide_up(whole, parts), left);
        if (shape.dims[axis] < 0 || shape.dims[axis] > left)
            return FAIL(error, "the sizes do not add up to %" PRId64, whole);
        left -= shape.dims[axis];
        set_shape(node, slot, shape);
    }
    return !left || FAIL(error, "the sizes do not add up to %" PRId64, whole);
}

static bool split_view(const Node *node, int slot, Layout *layout) {
    int axis = node_axis(node, 0);
    Span span = {0, node->outputs[slot]->shape.dims[axis], 1};
    if (span.count)
        for (int earlier = 0; earlier < slot; earlier++) span.start += node->outputs[earlier]->shape.dims[axis];
    narrow(layout, axis, span);
    return true;
}

static void split_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    Value **parts = NEW_ARRAY(node_arena(node), Value *, node->output_count);
    for (int slot = 0; slot < node->output_count; slot++)
        parts[slot] = dy[slot] ? dy[slot] : emit_zeros(emitter, node->outputs[slot], node->outputs[slot]->shape);
    dx[0] = emit_concat(emitter, parts, node->output_count, node_axis(node, 0));
}

static void state_output_count(Emitter *emitter, Node *node) {
    (void)emitter;
    if (!node_input(node, 1)) attribute_set_int(node, "num_outputs", node->output_count);
}

const OpDef op_split = {
    .name = "Split",
    .amp = AMP_GRAY,
    .paddle = AMP_GRAY,
    .traits = OP_MOVES,
    .shape_operands = SLOT(1),
    .infer = split_infer,
    .view = split_view,
    .grad = split_grad,
    .upgrades = {{13, {"split"}}, {18, .apply = state_output_count}},
};

static bool concat_infer(Node *node, Error *error) {
    if (!node_check_axis(node, 1, error)) return false;
    int axis = node_axis(node, 1);
    Shape shape = *input_shape(node, 0);
    for (int slot = 1; slot < node->input_count; slot++) {
        Shape part = *input_shape(node, slot);
        int64_t size = part.dims[axis];
        part.dims[axis] = shape.dims[axis];
        if (!shape_equal(&part, &shape))
            return FAIL(error, "cannot join %s and %s along axis %d", shape_text(input_shape(node, 0)).text,
                        shape_text(input_shape(node, slot)).text, axis);
        shape.dims[axis] += size;
        if (!shape_check(&shape, error)) return false;
    }
    set_shape(node, 0, shape);
    return true;
}

static bool concat_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    tensors_concat(out, in, node->input_count, shape_span(&out->shape, 0, node_axis(node, 1)));
    return true;
}

static bool concat_lower(const Node *node, KernelSpec *spec) {
    *spec = (KernelSpec){KERNEL_CONCAT, .axis = node_axis(node, 1)};
    return true;
}

static void concat_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    int axis = node_axis(node, 1);
    int64_t start = 0;
    for (int slot = 0; slot < node->input_count; slot++) {
        int64_t end = start + input_shape(node, slot)->dims[axis];
        dx[slot] = emit_slice(emitter, dy[0], axis, start, end, 1);
        start = end;
    }
}

const OpDef op_concat = {
    .name = "Concat",
    .amp = AMP_GRAY,
    .paddle = AMP_GRAY,
    .traits = OP_MOVES,
    .infer = concat_infer,
    .eval = concat_eval,
    .lower = concat_lower,
    .grad = concat_grad,
};

typedef struct {
    int64_t before, after;
} Margin;

/* Cropping more than there is takes the rest from what is added on the other side. */
static Margin spill_over(Margin margin, int64_t size) {
    if (margin.before < -size) return (Margin){-size, margin.after + margin.before + size};
    if (margin.after < -size) return (Margin){margin.before + margin.after + size, -size};
    return margin;
}

static bool is_bounded(int64_t size) {
    return size >= -MAX_ELEMENTS && size <= MAX_ELEMENTS;
}

static bool pad_margins(const Node *node, Margin *margins, Error *error) {
    const Shape *shape = input_shape(node, 0);
    IntList pads, axes;
    if (!node_operand_ints(node, 1, &pads, error) || !node_operand_ints(node, 3, &axes, error)) return false;

    int count = axes.present ? axes.count : shape->rank;
    if (pads.count != 2 * count) return FAIL(error, "there are %d pads for %d axes", pads.count, count);
    for (int i = 0, axis; i < count; i++) {
        if (!axis_check(axes.present ? axes.items[i] : i, shape->rank, &axis, error)) return false;
        Margin margin = {pads.items[i], pads.items[count + i]};
        int64_t size = shape->dims[axis];
        bool bounded = is_bounded(margin.before) && is_bounded(margin.after);
        if (bounded && attribute_is(node, "mode", "constant", "constant")) margin = spill_over(margin, size);
        if (!bounded || MIN(margin.before, 0) + MIN(margin.after, 0) < -size)
            return FAIL(error, "the pads of axis %d are out of range", axis);
        margins[axis] = margin;
    }
    return true;
}

static bool pad_infer(Node *node, Error *error) {
    Margin margins[MAX_RANK] = {0};
    Shape shape = *input_shape(node, 0);
    const char *mode = attribute_string(node, "mode", "constant");
    if (strcmp(mode, "constant") != 0 && strcmp(mode, "reflect") != 0 && strcmp(mode, "edge") != 0 &&
        strcmp(mode, "wrap") != 0)
        return FAIL(error, "there is no mode \"%s\"", mode);
    if (!node_require_scalars(node, SLOT(2), error) || !pad_margins(node, margins, error)) return false;
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] += margins[axis].before + margins[axis].after;
    set_shape(node, 0, shape);
    return true;
}

/* Where an index outside [0, size) reads from. `mode` is the first letter of edge, wrap or reflect. */
static int64_t fold_back(int64_t index, int64_t size, char mode) {
    if (mode == 'e' || size <= 1) return MAX(MIN(index, size - 1), 0);
    int64_t period = mode == 'w' ? size : 2 * size - 2, phase = (index % period + period) % period;
    return phase < size ? phase : period - phase;
}

static Value *pad_by_table(Emitter *emitter, Value *value, int axis, Margin margin, char mode) {
    const int64_t size = value->shape.dims[axis];
    Tensor positions;
    Value *indices = emit_constant(emitter, TYPE_I64, SHAPE(margin.before + size + margin.after), &positions);
    for (int64_t i = 0; i < positions.shape.dims[0]; i++)
        tensor_set_int(&positions, i, fold_back(i - margin.before, size, mode));
    emit_pin_sizes(emitter, value);
    return emit_gather(emitter, value, indices, axis);
}

static Value *slice_backwards(Emitter *emitter, Value *value, int axis, int64_t start, int64_t count) {
    return EMIT(emitter, slice, value, emit_ints(emitter, INTS(start)), emit_ints(emitter, INTS(start - count)),
                emit_ints(emitter, INTS(axis)), emit_ints(emitter, INTS(-1)));
}

/* What comes before the value or after it, if that is shorter than the value. */
static Value *margin_from(Emitter *emitter, Value *value, int axis, int64_t count, char mode, bool comes_before) {
    if (mode == 'r') return slice_backwards(emitter, value, axis, comes_before ? count : -2, count);
    const int64_t taken = mode == 'e' ? 1 : count;
    Value *part = comes_before == (mode == 'e') ? emit_slice_symbolic(emitter, value, axis, 0, taken)
                                                : emit_slice_symbolic(emitter, value, axis, -taken, INT64_MAX);
    return mode == 'e' ? stretch(emitter, part, value, axis, count) : part;
}

static Value *pad_by_own_elements(Emitter *emitter, Value *value, int axis, Margin margin, char mode) {
    Value *longest = emit_ints(emitter, INTS(MAX(margin.before, margin.after)));
    if (!emit_decide(emitter, EMIT(emitter, less, longest, emit_sizes(emitter, value, axis, axis + 1))))
        return pad_by_table(emitter, value, axis, margin, mode);

    Value *parts[3];
    int count = 0;
    if (margin.before) parts[count++] = margin_from(emitter, value, axis, margin.before, mode, true);
    parts[count++] = value;
    if (margin.after) parts[count++] = margin_from(emitter, value, axis, margin.after, mode, false);
    return emit_concat(emitter, parts, count, axis);
}

static bool pad_expand(Emitter *emitter, Node *node) {
    Margin margins[MAX_RANK] = {0};
    pad_margins(node, margins, emitter->error);
    Value *value = node->inputs[0];
    Value *number =
        node_input(node, 2) ? emit_reshape(emitter, node->inputs[2], SCALAR_SHAPE) : emit_number(emitter, value, 0);
    char mode = *attribute_string(node, "mode", "constant");

    for (int axis = 0; axis < input_shape(node, 0)->rank; axis++) {
        Margin margin = margins[axis];
        if (margin.before < 0 || margin.after < 0) {
            emit_pin_sizes(emitter, value);
            value = emit_slice(emitter, value, axis, MAX(-margin.before, 0),
                               value->shape.dims[axis] + MIN(margin.after, 0), 1);
        }
        margin = (Margin){MAX(margin.before, 0), MAX(margin.after, 0)};
        if (mode == 'c')
            value = surround(emitter, value, axis, margin.before, margin.after, number);
        else if (margin.before || margin.after)
            value = pad_by_own_elements(emitter, value, axis, margin, mode);
    }
    emit_replace(emitter, node->outputs[0], value);
    return true;
}

const OpDef op_pad = {
    .name = "Pad",
    .aliases = "pad2d pad3d",
    .amp = AMP_GRAY,
    .traits = OP_MOVES | OP_EXPANDS_ALIKE,
    .shape_operands = SLOT(1) | SLOT(3),
    .statistic_operands = SLOT(2),
    .infer = pad_infer,
    .expand = pad_expand,
    .upgrades = {{11, {"pads", "value"}}},
};
