/* Resize, one axis at a time: each tap of the filter is a Gather, by tables that a ResizeTaps makes from the sizes. */
#include "ops/common.h"

enum { ROI = 1, SCALES, SIZES };

typedef struct {
    int64_t in, out;
    double scale, start, end; /* the last two are the region of interest */
} Axis;

/* What the geometry follows from. Each list is NULL if it is left out. */
typedef struct {
    Shape in;
    const Tensor *roi, *scales, *sizes;
} Lists;

/* `in` is NULL, or has the operands' contents in place of what inference knows. */
static Lists lists_of(const Node *node, const Tensor *in) {
    const Tensor *given[SIZES + 1] = {0};
    for (int slot = 0; slot < node->input_count && slot <= SIZES; slot++)
        if (node->inputs[slot] && shape_count(input_shape(node, slot)))
            given[slot] = in ? &in[slot] : node->inputs[slot]->known;

    Lists lists = {.in = *input_shape(node, 0), .roi = given[ROI], .scales = given[SCALES], .sizes = given[SIZES]};
    if (node->op != &op_resize_taps) return lists;
    lists.in.rank = (int)lists.in.dims[0];
    for (int axis = 0; axis < lists.in.rank; axis++) lists.in.dims[axis] = tensor_get_int(given[0], axis);
    return lists;
}

static bool transforms_by(const Node *node, const char *mode) {
    return attribute_is(node, "coordinate_transformation_mode", "half_pixel", mode);
}

/* The one scale that keeps the aspect ratio, or 0 if each axis has its own. */
static double common_scale(const Node *node, const Axis *axes, const int *listed, int count) {
    bool inside = attribute_is(node, "keep_aspect_ratio_policy", "", "not_larger");
    double scale = 0;
    if (!inside && !attribute_is(node, "keep_aspect_ratio_policy", "", "not_smaller")) return 0;
    for (int i = 0; i < count; i++) {
        double own = axes[listed[i]].scale;
        if (i == 0) scale = own;
        scale = inside ? fmin(scale, own) : fmax(scale, own);
    }
    return scale;
}

/* Gives the axes that are `listed` their scales and regions, and leaves the others as they are. */
static bool read_axes(const Node *node, const Lists *lists, Axis *axes, int *listed, int *count, Error *error) {
    const Shape *shape = &lists->in;
    const Tensor *roi = transforms_by(node, "tf_crop_and_resize") ? lists->roi : NULL;
    const Tensor *sizes = lists->sizes, *given = sizes ? sizes : lists->scales;
    Ints chosen = attribute_ints(node, "axes");
    *count = chosen.count ? chosen.count : shape->rank;
    if (!given || *count > shape->rank || shape_count(&given->shape) != *count ||
        (roi && shape_count(&roi->shape) != 2 * (int64_t)*count))
        return FAIL(error, "it needs scales or sizes, with an entry for each of %d axes", *count);

    for (int axis = 0; axis < shape->rank; axis++)
        axes[axis] = (Axis){.in = shape->dims[axis], .out = shape->dims[axis], .scale = 1, .start = 0, .end = 1};
    for (int i = 0; i < *count; i++) {
        if (!axis_check(chosen.count ? chosen.items[i] : i, shape->rank, &listed[i], error)) return false;
        Axis *axis = &axes[listed[i]];
        axis->scale = tensor_get(given, i);
        if (sizes) axis->scale /= (double)axis->in;
        if (!roi) continue;
        axis->start = tensor_get(roi, i);
        axis->end = tensor_get(roi, *count + i);
    }
    return true;
}

static bool resize_axes(const Node *node, const Tensor *in, Axis *axes, Error *error) {
    int count, listed[MAX_RANK];
    const Lists lists = lists_of(node, in);
    if (!read_axes(node, &lists, axes, listed, &count, error)) return false;

    const Tensor *sizes = lists.sizes;
    double common = sizes ? common_scale(node, axes, listed, count) : 0;
    for (int i = 0; i < count; i++) {
        Axis *axis = &axes[listed[i]];
        /* In fp32, as other runtimes do it, or a scale such as 0.6 would lose a row. */
        double out = sizes ? tensor_get(sizes, i) : floorf((float)axis->scale * (float)axis->in);
        if (common) {
            axis->scale = common;
            out = floor(common * (double)axis->in + 0.5);
        }
        if (!(out >= 0 && out < (double)MAX_ELEMENTS) || (out && !axis->in))
            return FAIL(error, "cannot resize axis %d from %" PRId64 " to %g", listed[i], axis->in, out);
        axis->out = (int64_t)out;
    }
    return true;
}

static bool resize_infer(Node *node, Error *error) {
    static const char *const modes[] = {"half_pixel",    "half_pixel_symmetric", "pytorch_half_pixel",
                                        "align_corners", "asymmetric",           "tf_crop_and_resize"};
    Axis axes[MAX_RANK] = {0};
    Shape shape = *input_shape(node, 0);
    bool known = false;
    for (int i = 0; i < COUNT_OF(modes); i++) known |= transforms_by(node, modes[i]);
    if (!known)
        return FAIL(error, "there is no transformation \"%s\"",
                    attribute_string(node, "coordinate_transformation_mode", ""));
    if (!resize_axes(node, NULL, axes, error)) return false;
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = axes[axis].out;
    set_shape(node, 0, shape);
    return true;
}

/* Where an output cell lies in the input. */
static double source_of(const Node *node, const Axis *axis, int64_t cell) {
    double at = (double)cell, in = (double)axis->in, exact = axis->scale * in, centred = (at + 0.5) / axis->scale - 0.5;
    if (transforms_by(node, "asymmetric")) return at / axis->scale;
    if (transforms_by(node, "align_corners")) return axis->out > 1 ? at * (in - 1) / (double)(axis->out - 1) : 0;
    if (transforms_by(node, "pytorch_half_pixel")) return axis->out > 1 ? centred : 0;
    if (transforms_by(node, "half_pixel_symmetric")) return centred + in / 2 * (1 - (double)axis->out / exact);
    if (!transforms_by(node, "tf_crop_and_resize")) return centred;
    return (in - 1) * (axis->start + (axis->end - axis->start) * (axis->out > 1 ? at / (double)(axis->out - 1) : 0.5));
}

static double nearest_to(const Node *node, double source) {
    const char *mode = attribute_string(node, "nearest_mode", "round_prefer_floor");
    source = (float)source; /* so that what is a whole number or a half in fp32 rounds as one */
    if (!strcmp(mode, "floor")) return floor(source);
    if (!strcmp(mode, "ceil")) return ceil(source);
    return !strcmp(mode, "round_prefer_ceil") ? floor(source + 0.5) : ceil(source - 0.5);
}

static double filter_weight(const Node *node, bool cubic, double distance) {
    double a = attribute_float(node, "cubic_coeff_a", -0.75F), d = fabs(distance);
    if (!cubic) return fmax(1 - d, 0);
    if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

static int64_t clamp_cell(const Axis *axis, double cell) {
    return (int64_t)fmin(fmax(cell, 0), (double)axis->in - 1);
}

/* Fills tables of shape [taps, cells]. */
static void design_filter(const Node *node, const Axis *axis, bool cubic, double squeeze, const Tensor *cells,
                          const Tensor *weights) {
    int64_t taps = cells->shape.dims[0];
    for (int64_t cell = 0; cell < axis->out; cell++) {
        double source = source_of(node, axis, cell), first = floor(source) - (double)taps / 2 + 1, total = 0;
        for (int64_t tap = 0; tap < taps; tap++) {
            double at = first + (double)tap, weight = filter_weight(node, cubic, (at - source) * squeeze);
            if (attribute_int(node, "exclude_outside", 0) && (at < 0 || at >= (double)axis->in)) weight = 0;
            tensor_set_int(cells, tap * axis->out + cell, clamp_cell(axis, at));
            tensor_set(weights, tap * axis->out + cell, weight);
            total += weight;
        }
        for (int64_t at = cell; at < taps * axis->out; at += axis->out)
            tensor_set(weights, at, tensor_get(weights, at) / total);
    }
}

static bool takes_nearest(const Node *node, const Axis *axis) {
    return attribute_is(node, "mode", "nearest", "nearest") || !axis->out;
}

static double squeeze_of(const Node *node, const Axis *axis) {
    return attribute_int(node, "antialias", 0) ? fmin(axis->scale, 1) : 1;
}

static int64_t count_taps(const Node *node, const Axis *axis) {
    if (takes_nearest(node, axis)) return 1;
    return 2 * (int64_t)ceil((attribute_is(node, "mode", "", "cubic") ? 2 : 1) / squeeze_of(node, axis));
}

static void taps_types(Node *node) {
    set_type(node, 0, TYPE_I64);
    set_type(node, 1, (DType)attribute_int(node, "to", TYPE_F32));
}

static bool taps_infer(Node *node, Error *error) {
    Axis axes[MAX_RANK] = {0};
    if (!resize_axes(node, NULL, axes, error)) return false;
    const Axis *axis = &axes[attribute_int(node, "along", 0)];
    for (int slot = 0; slot < 2; slot++) set_shape(node, slot, SHAPE(count_taps(node, axis), axis->out));
    return true;
}

static bool taps_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    Axis axes[MAX_RANK] = {0};
    if (!resize_axes(node, in, axes, error)) return false;
    const Axis *axis = &axes[attribute_int(node, "along", 0)];
    if (!takes_nearest(node, axis)) {
        design_filter(node, axis, attribute_is(node, "mode", "", "cubic"), squeeze_of(node, axis), &out[0], &out[1]);
        return true;
    }
    for (int64_t i = 0; i < axis->out; i++)
        tensor_set_int(out, i, clamp_cell(axis, nearest_to(node, source_of(node, axis, i))));
    return true;
}

/* It takes a Resize's operands, with the sizes in place of the data. For the axis `along`, it gives the cell that each
 * tap reads and its weight, both [taps, cells]. */
const OpDef op_resize_taps = {
    .name = "ResizeTaps",
    .traits = OP_INTERNAL | OP_SWIFT_LOOPS,
    .shape_operands = ~0U,
    .types = taps_types,
    .infer = taps_infer,
    .eval = taps_eval,
};

static Value *table_row(Emitter *emitter, Value *table, int64_t row) {
    return emit_squeeze(emitter, emit_slice_symbolic(emitter, table, 0, row, row + 1), 1U << 0);
}

static Value *interpolate(Emitter *emitter, const Node *node, Value *value, const Axis *axis, int along) {
    const bool fits_f32 = value->type == TYPE_F32 || dtype_size(value->type) < sizeof(float);
    const DType type = fits_f32 ? TYPE_F32 : TYPE_F64;
    Value *operands[] = {EMIT(emitter, shape, node->inputs[0]), node_input(node, ROI), node_input(node, SCALES),
                         node_input(node, SIZES)};
    Node *taps = emit_begin_with_results(emitter, &op_resize_taps, COUNT_OF(operands), operands, 2);
    attributes_copy(taps, node);
    attribute_set_int(taps, "along", along);
    attribute_set_int(taps, "to", type);
    Value *cells = emit_end(emitter, taps), *sum = NULL;
    if (emitter->failed) return value;
    if (takes_nearest(node, axis)) return emit_gather(emitter, value, table_row(emitter, cells, 0), along);

    EMIT(emitter, assume, emit_sizes(emitter, cells, 0, 1));
    value = emit_cast(emitter, value, type);
    const unsigned other_axes = ((1U << value->shape.rank) - 1) & ~(1U << along);
    for (int64_t tap = 0; tap < cells->shape.dims[0]; tap++) {
        Value *term = EMIT(emitter, mul, emit_gather(emitter, value, table_row(emitter, cells, tap), along),
                           emit_unsqueeze(emitter, table_row(emitter, taps->outputs[1], tap), other_axes));
        sum = sum ? EMIT(emitter, add, sum, term) : term;
    }
    return sum;
}

static Value *extrapolate(Emitter *emitter, const Node *node, Value *value, const Axis *axis, int along) {
    Tensor inside;
    Value *mask = emit_constant(emitter, TYPE_BOOL, SHAPE(axis->out), &inside);
    for (int64_t i = 0; i < inside.shape.dims[0]; i++)
        tensor_set_int(&inside, i, source_of(node, axis, i) >= 0 && source_of(node, axis, i) <= (double)axis->in - 1);
    return EMIT(emitter, where, emit_along(emitter, mask, along, value->shape.rank), value,
                emit_number(emitter, value, attribute_float(node, "extrapolation_value", 0)));
}

static bool resize_expand(Emitter *emitter, Node *node) {
    Axis axes[MAX_RANK] = {0};
    Value *value = node->inputs[0];
    int rank = value->shape.rank;
    resize_axes(node, NULL, axes, emitter->error);
    for (int along = rank - 1; along >= 0; along--) {
        const Axis *axis = &axes[along];
        if (axis->scale != 1 || axis->start != 0 || axis->end != 1)
            value = interpolate(emitter, node, value, axis, along);
    }

    /* Which axes are resized must hold for other sizes too. With crops or one scale for all, only for these. */
    EMIT(emitter, assume, EMIT(emitter, equal, EMIT(emitter, shape, value), EMIT(emitter, shape, node->inputs[0])));
    if (transforms_by(node, "tf_crop_and_resize") ||
        !attribute_is(node, "keep_aspect_ratio_policy", "stretch", "stretch")) {
        emit_pin_sizes(emitter, node->inputs[0]);
        if (node_input(node, SIZES)) EMIT(emitter, assume, node->inputs[SIZES]);
    }

    for (int along = 0; along < rank; along++)
        if (axes[along].start != 0 || axes[along].end != 1)
            value = extrapolate(emitter, node, value, &axes[along], along);

    /* A cubic overshoots, and must not wrap around. */
    DType type = node->inputs[0]->type;
    if (value->type != type && !dtype_is_float(type))
        value =
            EMIT(emitter, clip, EMIT(emitter, round, value), emit_number(emitter, value, (double)exact_lowest(type)),
                 emit_number(emitter, value, (double)exact_highest(type)));
    emit_replace(emitter, node->outputs[0], value);
    return true;
}

/* Opset 10 rounds down where it enlarges and up where it shrinks. */
typedef struct {
    bool down, up;
} OldRounding;

static OldRounding old_rounding(const Node *node) {
    const Value *scales = node_input(node, 1);
    OldRounding rounding = {0};
    if (!scales || !scales->known || !attribute_is(node, "mode", "nearest", "nearest")) return rounding;
    for (int64_t i = 0; i < shape_count(&scales->shape); i++) {
        rounding.down |= tensor_get(scales->known, i) > 1;
        rounding.up |= tensor_get(scales->known, i) < 1;
    }
    return rounding;
}

static bool rounds_one_way(const Node *node) {
    return !(old_rounding(node).down && old_rounding(node).up);
}

static void state_old_defaults(Emitter *emitter, Node *node) {
    (void)emitter;
    attribute_set_string(node, "coordinate_transformation_mode", "asymmetric");
    attribute_set_string(node, "nearest_mode", old_rounding(node).up ? "ceil" : "floor");
    node_set_input(node, SCALES, node_input(node, 1));
    node_set_input(node, ROI, NULL);
}

static bool has_newer_transformation(const Node *node) {
    return !transforms_by(node, "tf_half_pixel_for_nn") ||
           (attribute_is(node, "mode", "nearest", "nearest") && attribute_is(node, "nearest_mode", "", "floor"));
}

static void leave_out_empty_operands(Emitter *emitter, Node *node) {
    (void)emitter;
    for (int slot = ROI; slot < node->input_count; slot++)
        if (node->inputs[slot] && node->inputs[slot]->shape.rank == 1 && !node->inputs[slot]->shape.dims[0])
            node_set_input(node, slot, NULL);
    if (!transforms_by(node, "tf_half_pixel_for_nn")) return;
    attribute_set_string(node, "coordinate_transformation_mode", "half_pixel");
    attribute_set_string(node, "nearest_mode", "round_prefer_ceil");
}

const OpDef op_resize = {
    .name = "Resize",
    .traits = OP_INDEXES | OP_EXPANDS_ALIKE,
    .passed_operands = SLOT(SIZES),
    .aliases = "nearest_interp_v2 bilinear_interp_v2",
    .amp = AMP_GRAY,
    .shape_operands = ~SLOT(0),
    .coordinate_operands = ~SLOT(0),
    .infer = resize_infer,
    .expand = resize_expand,
    .upgrades = {{11, .apply = state_old_defaults, rounds_one_way},
                 {13, .apply = leave_out_empty_operands, has_newer_transformation}},
};

static bool has_scales(const Node *node) {
    return node_input(node, 1) || attribute_get(node, "scales", ATTRIBUTE_FLOATS);
}

static void become_resize(Emitter *emitter, Node *node) {
    (void)emitter;
    if (attribute_is(node, "mode", "", "bilinear")) attribute_set_string(node, "mode", "linear");
    node_become(node, &op_resize);
}

const OpDef op_upsample = {
    .name = "Upsample",
    .traits = OP_INDEXES,
    .aliases = "upsampling",
    .amp = AMP_GRAY,
    .coordinate_operands = SLOT(1),
    .upgrades = {{9, {"scales"}, .possible = has_scales}, {10, .apply = become_resize}},
};
