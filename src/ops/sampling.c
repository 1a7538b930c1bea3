/* Reading an image at coordinates that are data: GridSample and DeformConv, as gathers of whole pixels; and AffineGrid,
 * which makes such coordinates. */
#include "ops/define.h"
#include "ops/window.h"

#include <string.h>

typedef enum { NEAREST = 1, LINEAR = 2, CUBIC = 4 } Taps;
typedef enum { ZEROS, BORDER, REFLECTION } Padding;

/* One pixel for each point. A NULL stands for a weight of 1, and for being inside. */
typedef struct {
    Value *index, *weight, *inside;
} Tap;

typedef struct {
    Emitter *emitter;
    Taps taps;
    Padding padding;
    bool align_corners;
    Shape image;                /* [batch, channels, ...] */
    Tap along[MAX_RANK][CUBIC]; /* for each spatial axis */
    Value *pixels;              /* [batch * pixels + 1, channels]; the last is zeros */
    Value *sum;
} Sampler;

#define F(op, ...) EMIT(emitter, op, __VA_ARGS__)
#define K(number) emit_number(emitter, like, number)

static Value *emit_cubic_weight(Emitter *emitter, Value *distance, bool is_near) {
    const double a = -0.75;
    Value *like = distance;
    if (is_near) return F(add, F(mul, F(mul, F(sub, F(mul, K(a + 2), distance), K(a + 3)), distance), distance), K(1));
    return F(mul, K(a), F(sub, F(mul, F(add, F(mul, F(sub, distance, K(5)), distance), K(8)), distance), K(4)));
}

static Value *emit_reflected(const Sampler *sampler, Value *cell, double size) {
    Emitter *emitter = sampler->emitter;
    Value *like = cell;
    double low = sampler->align_corners ? 0 : -0.5, span = sampler->align_corners ? size - 1 : size;
    if (span == 0) return cell;
    Value *distance = F(abs, F(sub, cell, K(low)));
    Value *phase = F(sub, distance, F(mul, F(floor, F(div, distance, K(2 * span))), K(2 * span)));
    return F(sub, K(low + span), F(abs, F(sub, phase, K(span))));
}

/* `coordinate` counts pixels along a spatial axis. */
static void find_taps(Sampler *sampler, int axis, Value *coordinate) {
    Emitter *emitter = sampler->emitter;
    Value *like = coordinate;
    double size = (double)sampler->image.dims[2 + axis];
    /* Further out all taps are outside, and an infinity would have no fraction. */
    if (sampler->padding != REFLECTION) coordinate = F(clip, coordinate, K(-CUBIC), K(size + CUBIC));
    Value *base = sampler->taps == NEAREST ? F(round, coordinate) : F(floor, coordinate);
    Value *fraction = F(sub, coordinate, base);
    for (int i = 0; i < (int)sampler->taps; i++) {
        Tap *tap = &sampler->along[axis][i];
        Value *offset = K(sampler->taps == CUBIC ? i - 1 : i);
        Value *cell = F(add, base, offset), *distance = F(abs, F(sub, fraction, offset));
        if (sampler->taps == LINEAR) tap->weight = F(sub, K(1), distance);
        if (sampler->taps == CUBIC) tap->weight = emit_cubic_weight(emitter, distance, i == 1 || i == 2);

        if (sampler->padding == REFLECTION) cell = emit_reflected(sampler, cell, size);
        Value *within = F(clip, cell, K(0), K(size - 1));
        if (sampler->padding == ZEROS) tap->inside = F(equal, within, cell);
        tap->index = emit_cast(emitter, within, TYPE_I64);
    }
}

static Value *emit_either_or_both(Emitter *emitter, const OpDef *op, Value *a, Value *b) {
    return a && b ? emit_end(emitter, emit_begin(emitter, op, 2, (Value *[]){a, b})) : b;
}

/* Adds each combination of the taps along the axes from `axis` on. */
static void add_taps(Sampler *sampler, int axis, Tap outer) {
    Emitter *emitter = sampler->emitter;
    Value *like = outer.index;
    if (axis == sampler->image.rank - 2) {
        Value *index = outer.inside ? F(where, outer.inside, outer.index, K(-1)) : outer.index;
        Value *term = emit_gather(emitter, sampler->pixels, index, 0);
        if (outer.weight) term = F(mul, term, emit_unsqueeze(emitter, outer.weight, 1U << 2));
        sampler->sum = emit_either_or_both(emitter, &op_add, sampler->sum, term);
        return;
    }

    Value *start = F(mul, outer.index, K((double)sampler->image.dims[2 + axis]));
    for (int i = 0; i < (int)sampler->taps; i++) {
        Tap own = sampler->along[axis][i];
        own.index = F(add, start, own.index);
        own.weight = emit_either_or_both(emitter, &op_mul, outer.weight, own.weight);
        own.inside = emit_either_or_both(emitter, &op_and, outer.inside, own.inside);
        add_taps(sampler, axis + 1, own);
    }
}

/* Each coordinate is [batch, points], and the result is [batch, points, channels]. */
static Value *emit_samples(Sampler *sampler, Value *image, Value *const *coordinates) {
    Emitter *emitter = sampler->emitter;
    const Shape *shape = &image->shape;
    int64_t batch = shape->dims[0], channels = shape->dims[1], pixels = shape_span(shape, 2, shape->rank);
    Value *rows =
        emit_reshape(emitter, emit_move_axis(emitter, image, 1, shape->rank - 1), SHAPE(batch * pixels, channels));
    sampler->image = *shape;
    sampler->pixels = emit_concat(emitter, (Value *[]){rows, emit_zeros(emitter, rows, SHAPE(1, channels))}, 2, 0);

    for (int axis = 0; axis < shape->rank - 2; axis++) find_taps(sampler, axis, coordinates[axis]);
    add_taps(sampler, 0, (Tap){.index = emit_along(emitter, emit_count_up(emitter, TYPE_I64, batch), 0, 2)});
    return sampler->sum;
}

/* Taps multiply with each axis. */
enum { MOST_SAMPLED_AXES = 3 };

static bool sampling_supports(const Node *node, Error *error) {
    int rank = input_shape(node, 0)->rank;
    return (rank != UNKNOWN && rank - 2 <= MOST_SAMPLED_AXES) ||
           FAIL_UNSUPPORTED(error, "more than %d spatial axes", MOST_SAMPLED_AXES);
}

static bool grid_sample_infer(Node *node, Error *error) {
    const Shape *image = input_shape(node, 0), *grid = input_shape(node, 1);
    if (!node_require_rank(node, 0, 3, MAX_RANK, error) || !node_require_rank(node, 1, image->rank, image->rank, error))
        return false;
    if (!sampling_supports(node, error)) return false;
    if (grid->dims[0] != image->dims[0] || grid->dims[grid->rank - 1] != image->rank - 2)
        return FAIL(error, "a grid of shape %s does not fit an image of shape %s", shape_text(grid).text,
                    shape_text(image).text);

    Shape shape = *image;
    for (int axis = 2; axis < shape.rank; axis++) shape.dims[axis] = grid->dims[axis - 1];
    set_shape(node, 0, shape);
    return true;
}

static bool grid_sample_expand(Emitter *emitter, Node *node) {
    Sampler sampler = {.emitter = emitter, .taps = LINEAR, .align_corners = attribute_int(node, "align_corners", 0)};
    if (attribute_is(node, "mode", "", "nearest")) sampler.taps = NEAREST;
    if (strstr(attribute_string(node, "mode", ""), "cubic")) sampler.taps = CUBIC;
    if (attribute_is(node, "padding_mode", "", "border")) sampler.padding = BORDER;
    if (attribute_is(node, "padding_mode", "", "reflection")) sampler.padding = REFLECTION;

    Value *image = node->inputs[0];
    DType wide = image->type == TYPE_F64 || node->inputs[1]->type == TYPE_F64 ? TYPE_F64 : TYPE_F32;
    Value *like = emit_cast(emitter, node->inputs[1], wide), *coordinates[MOST_SAMPLED_AXES] = {0};
    const Shape *out = &node->outputs[0]->shape;
    int axes = out->rank - 2;
    Shape points = SHAPE(out->dims[0], shape_span(out, 2, out->rank));
    /* The grid has the last axis first, from -1 to 1. */
    for (int axis = 0; axis < axes; axis++) {
        double size = (double)image->shape.dims[2 + axis];
        Value *shifted =
            F(add, emit_reshape(emitter, emit_slice_symbolic(emitter, like, -1, axes - 1 - axis, axes - axis), points),
              K(1));
        coordinates[axis] = sampler.align_corners ? F(mul, F(mul, shifted, K(0.5)), K(size - 1))
                                                  : F(mul, F(sub, F(mul, shifted, K(size)), K(1)), K(0.5));
    }

    Value *samples =
        emit_samples(&sampler, sampler.taps == NEAREST ? image : emit_cast(emitter, image, wide), coordinates);
    emit_replace(emitter, node->outputs[0], emit_reshape(emitter, emit_swap_last_two(emitter, samples), *out));
    return true;
}

static void rename_modes(Emitter *emitter, Node *node) {
    (void)emitter;
    if (attribute_is(node, "mode", "", "bilinear")) attribute_set_string(node, "mode", "linear");
    if (attribute_is(node, "mode", "", "bicubic")) attribute_set_string(node, "mode", "cubic");
}

const OpDef op_grid_sample = {
    .name = "GridSample",
    .aliases = "grid_sampler",
    .precise_operands = SLOT(1),
    .coordinate_operands = SLOT(1),
    .traits = OP_INDEXES,
    .supports = sampling_supports,
    .infer = grid_sample_infer,
    .expand = grid_sample_expand,
    .upgrades = {{20, .apply = rename_modes}},
};

static bool affine_infer(Node *node, Error *error) {
    Shape size;
    if (!node_operand_shape(node, 1, &size, error)) return false;
    int axes = size.rank - 2;
    if ((axes != 2 && axes != 3) || !shape_equal(input_shape(node, 0), &SHAPE(size.dims[0], axes, axes + 1)))
        return FAIL(error, "matrices of shape %s do not fit the size %s", shape_text(input_shape(node, 0)).text,
                    shape_text(&size).text);
    for (int axis = 1; axis <= axes; axis++) size.dims[axis] = size.dims[axis + 1];
    size.dims[axes + 1] = axes;
    set_shape(node, 0, size);
    return true;
}

/* The sum of each column of the matrix times the positions along its axis. */
static bool affine_expand(Emitter *emitter, Node *node) {
    const Shape *out = &node->outputs[0]->shape;
    int axes = out->rank - 2;
    Value *like = emit_widen(emitter, node->inputs[0]), *sum = NULL;
    Shape spread = *out;
    for (int axis = 1; axis <= axes; axis++) spread.dims[axis] = 1;

    for (int column = axes; column >= 0; column--) {
        Value *term = emit_reshape(emitter, emit_slice_symbolic(emitter, like, 2, column, column + 1), spread);
        if (column < axes) {
            double size = (double)out->dims[axes - column];
            bool corners = attribute_int(node, "align_corners", 0);
            double step = 2 / (corners ? MAX(size - 1, 1) : size), first = corners ? -1 : step / 2 - 1;
            Value *positions = F(add, F(mul, emit_count_up(emitter, like->type, (int64_t)size), K(step)), K(first));
            term = F(mul, term, emit_along(emitter, positions, axes - column, out->rank));
        }
        sum = emit_either_or_both(emitter, &op_add, sum, term);
    }
    emit_replace(emitter, node->outputs[0], sum);
    return true;
}

const OpDef op_affine_grid = {
    .name = "AffineGrid", .shape_operands = SLOT(1), .infer = affine_infer, .expand = affine_expand};

enum { IMAGE, FILTERS, OFFSETS, BIAS, MASK };

static bool deform_geometry(const Node *node, Window *window, Shape *out, Error *error) {
    const Shape *in = input_shape(node, IMAGE), *filters = input_shape(node, FILTERS);
    if (!node_require_rank(node, IMAGE, 3, 2 + MOST_SAMPLED_AXES, error) ||
        !node_require_rank(node, FILTERS, in->rank, in->rank, error) ||
        !window_read(node, in->rank - 2, filters, window, error) || !window_slide(node, in, window, out, error))
        return false;

    int64_t groups = attribute_int(node, "offset_group", 1);
    if (groups < 1 || groups > in->dims[1] || in->dims[1] % groups ||
        filters->dims[1] * window->groups != in->dims[1] || filters->dims[0] % window->groups)
        return FAIL(error, "its groups do not fit the channels");
    Shape offsets = *out;
    offsets.dims[1] = groups * shape_span(filters, 2, filters->rank) * window->rank;
    out->dims[1] = filters->dims[0];
    return shape_equal(input_shape(node, OFFSETS), &offsets) ||
           FAIL(error, "its offsets must have shape %s", shape_text(&offsets).text);
}

static bool deform_infer(Node *node, Error *error) {
    return deform_geometry(node, &(Window){0}, &node->outputs[0]->shape, error);
}

static double deform_work(const Node *node) {
    return (double)shape_count(&node->outputs[0]->shape) *
           (double)shape_span(input_shape(node, FILTERS), 1, input_shape(node, FILTERS)->rank);
}

/* Where each tap of each window lies along an axis before its offset, as [1, taps * positions]. */
static Value *emit_regular_taps(Emitter *emitter, const Window *window, const Shape *positions, int axis, DType type) {
    Shape taps = window_shape(window);
    Tensor table;
    Value *value = emit_constant(emitter, type, SHAPE(1, shape_count(&taps) * shape_count(positions)), &table);
    if (emitter->failed) return value;
    EACH_INDEX (tap, &taps)
        EACH_INDEX (position, positions)
            tensor_set(&table, tap.flat * position.count + position.flat,
                       (double)window_tap(window, axis, position.at[axis], tap.at[axis]));
    return value;
}

/* The patches are sampled, each group of offsets as an image of its own, and then multiplied by the filters. */
static bool deform_expand(Emitter *emitter, Node *node) {
    Window window;
    Shape out, image = *input_shape(node, IMAGE), positions = SCALAR_SHAPE;
    if (!deform_geometry(node, &window, &out, emitter->error)) return false;
    for (int axis = 2; axis < out.rank; axis++) positions.dims[positions.rank++] = out.dims[axis];
    Value *filters = node->inputs[FILTERS], *coordinates[MOST_SAMPLED_AXES] = {0};
    int64_t taps = shape_span(&filters->shape, 2, image.rank), count = shape_count(&positions);
    image.dims[0] *= attribute_int(node, "offset_group", 1);
    image.dims[1] /= attribute_int(node, "offset_group", 1);

    Value *offsets = emit_reshape(emitter, emit_widen(emitter, node->inputs[OFFSETS]),
                                  SHAPE(image.dims[0], taps, window.rank, count));
    for (int axis = 0; axis < window.rank; axis++) {
        Value *moved = emit_reshape(emitter, emit_slice_symbolic(emitter, offsets, 2, axis, axis + 1),
                                    SHAPE(image.dims[0], taps * count));
        coordinates[axis] = F(add, moved, emit_regular_taps(emitter, &window, &positions, axis, moved->type));
    }
    Sampler sampler = {.emitter = emitter, .taps = LINEAR, .padding = ZEROS};
    Value *patches =
        emit_samples(&sampler, emit_reshape(emitter, emit_widen(emitter, node->inputs[IMAGE]), image), coordinates);
    if (node_input(node, MASK))
        patches =
            F(mul, patches,
              emit_reshape(emitter, emit_widen(emitter, node->inputs[MASK]), SHAPE(image.dims[0], taps * count, 1)));

    int64_t depth = filters->shape.dims[1] * taps;
    patches = emit_reshape(emitter, emit_swap_last_two(emitter, emit_cast(emitter, patches, filters->type)),
                           SHAPE(out.dims[0], window.groups, depth, count));
    Value *rows = emit_reshape(emitter, filters, SHAPE(window.groups, out.dims[1] / window.groups, depth));
    Value *sums = emit_reshape(emitter, emit_product(emitter, rows, patches), out);
    if (node_input(node, BIAS))
        sums = F(add, sums, emit_along(emitter, emit_widen(emitter, node->inputs[BIAS]), 1, out.rank));
    emit_replace(emitter, node->outputs[0], sums);
    return true;
}

/* ONNX gives the offsets the type of the data, so it stays fp32 unless it is asked for. */
const OpDef op_deform_conv = {
    .name = "DeformConv",
    .traits = OP_MATMUL_OR_CONV | OP_INDEXES,
    .supports = sampling_supports,
    .addend_operands = SLOT(BIAS),
    .coordinate_operands = SLOT(OFFSETS),
    .infer = deform_infer,
    .work = deform_work,
    .expand = deform_expand,
};
