/* The discrete Fourier transform, as matrix products, and the filters of the mel scale. */
#include "ops/common.h"
#include "ops/emit.h"

#include <math.h>

typedef struct {
    int axis;
    int64_t length;
    bool inverse, onesided;
} Transform;

static bool read_transform(const Node *node, Transform *transform, Error *error) {
    const Shape *shape = input_shape(node, 0);
    IntList length, axis;
    *transform =
        (Transform){.inverse = attribute_int(node, "inverse", 0), .onesided = attribute_int(node, "onesided", 0)};
    if (!node_require_rank(node, 0, 2, MAX_RANK, error) || !node_require_scalars(node, SLOT(1) | SLOT(2), error) ||
        !node_operand_ints(node, 1, &length, error) || !node_operand_ints(node, 2, &axis, error) ||
        !axis_check(axis.present ? axis.items[0] : -2, shape->rank, &transform->axis, error))
        return false;

    int64_t given = shape->dims[transform->axis], parts = shape->dims[shape->rank - 1];
    transform->length = transform->inverse && transform->onesided ? 2 * (given - 1) : given;
    if (length.present) transform->length = length.items[0];
    if (transform->axis == shape->rank - 1 || parts < 1 || parts > 2)
        return FAIL(error, "its last axis must be 1 (real) or 2 (complex), and not the one to transform");
    return (transform->length >= 1 && transform->length <= MAX_ELEMENTS) || FAIL(error, "its length is out of range");
}

static bool dft_infer(Node *node, Error *error) {
    Transform transform;
    if (!read_transform(node, &transform, error)) return false;
    Shape shape = *input_shape(node, 0);
    shape.dims[transform.axis] = transform.onesided && !transform.inverse ? transform.length / 2 + 1 : transform.length;
    shape.dims[shape.rank - 1] = transform.onesided && transform.inverse ? 1 : 2;
    set_shape(node, 0, shape);
    return true;
}

/* A table of [rows * 2, columns * 2] that turns complex row j by the angle of j k / length into column k. */
static Value *emit_rotations(Emitter *emitter, DType type, int64_t rows, int64_t columns, int64_t length,
                             bool inverse) {
    Tensor table;
    Value *value = emit_constant(emitter, type, SHAPE(rows, 2, columns, 2), &table);
    EACH_INDEX (index, &table.shape) {
        double turn = 4 * (double)(index.at[0] * index.at[2] % length) / (double)length;
        double quarters = (inverse ? -turn : turn) + (double)(index.at[3] - index.at[1]);
        /* Zeros must be exact, or the phase of a real bin would follow the sign of a rounding error. */
        tensor_set(&table, index.flat, fabs(fmod(quarters, 2)) == 1 ? 0 : cos(M_PI_2 * quarters));
    }
    return value;
}

/* Pads or crops [count, given, parts] to [count, length, 2]. */
static Value *emit_fitted(Emitter *emitter, Value *signals, int64_t length) {
    const int64_t *dims = signals->shape.dims;
    return EMIT(emitter, pad, signals, emit_ints(emitter, INTS(0, 0, 0, 0, length - dims[1], 2 - dims[2])));
}

static Value *emit_whole_transform(Emitter *emitter, Value *signals, bool inverse);

/* Cooley and Tukey's split of [count, outer * inner, 2] into transforms of each factor's length. */
static Value *emit_split_transform(Emitter *emitter, Value *signals, int64_t outer, bool inverse) {
    int64_t count = signals->shape.dims[0], length = signals->shape.dims[1], inner = length / outer;
    Value *columns =
        emit_transpose(emitter, emit_reshape(emitter, signals, SHAPE(count, outer, inner, 2)), INTS(0, 2, 1, 3));
    columns = emit_whole_transform(emitter, emit_reshape(emitter, columns, SHAPE(count * inner, outer, 2)), inverse);

    Value *twiddles = emit_transpose(emitter, emit_rotations(emitter, signals->type, inner, outer, length, inverse),
                                     INTS(0, 2, 1, 3));
    Value *terms = EMIT(emitter, mul, emit_reshape(emitter, columns, SHAPE(count, inner, outer, 2, 1)), twiddles);
    Value *turned =
        EMIT(emitter, add, emit_slice_symbolic(emitter, terms, 3, 0, 1), emit_slice_symbolic(emitter, terms, 3, 1, 2));

    Value *rows =
        emit_reshape(emitter, emit_transpose(emitter, turned, INTS(0, 2, 1, 3, 4)), SHAPE(count * outer, inner, 2));
    rows = emit_reshape(emitter, emit_whole_transform(emitter, rows, inverse), SHAPE(count, outer, inner, 2));
    return emit_reshape(emitter, emit_transpose(emitter, rows, INTS(0, 2, 1, 3)), SHAPE(count, length, 2));
}

static Value *emit_complex_product(Emitter *emitter, Value *a, Value *b) {
    Value *real = emit_slice_symbolic(emitter, b, -1, 0, 1), *imaginary = emit_slice_symbolic(emitter, b, -1, 1, 2);
    Value *quarter_turned[] = {EMIT(emitter, neg, emit_slice_symbolic(emitter, a, -1, 1, 2)),
                               emit_slice_symbolic(emitter, a, -1, 0, 1)};
    return EMIT(emitter, add, EMIT(emitter, mul, a, real),
                EMIT(emitter, mul, emit_concat(emitter, quarter_turned, 2, -1), imaginary));
}

/* [1, size, 2]: half a turn times the square of the place over `length`, where places from `length` on count back from
 * the end. */
static Value *emit_chirp(Emitter *emitter, DType type, int64_t size, int64_t length, bool clockwise) {
    Tensor table;
    Value *value = emit_constant(emitter, type, SHAPE(1, size, 2), &table);
    for (int64_t at = 0; 2 * at < shape_count(&table.shape); at++) {
        int64_t place = at < length ? at : size - at;
        double angle = M_PI * (double)(place * place % (2 * length)) / (double)length;
        tensor_set(&table, 2 * at, cos(angle));
        tensor_set(&table, 2 * at + 1, clockwise ? -sin(angle) : sin(angle));
    }
    return value;
}

/* Bluestein's form for a prime length: a convolution with a chirp, by transforms whose length is a power of two. */
static Value *emit_chirp_transform(Emitter *emitter, Value *signals, bool inverse) {
    int64_t length = signals->shape.dims[1], size = 1;
    while (size < 2 * length) size *= 2;
    Value *chirp = emit_chirp(emitter, signals->type, length, length, !inverse);
    Value *filter = emit_whole_transform(emitter, emit_chirp(emitter, signals->type, size, length, inverse), false);

    Value *padded = emit_fitted(emitter, emit_complex_product(emitter, signals, chirp), size);
    Value *spectra = emit_complex_product(emitter, emit_whole_transform(emitter, padded, false), filter);
    Value *convolved = emit_slice_symbolic(emitter, emit_whole_transform(emitter, spectra, true), 1, 0, length);
    return emit_scale(emitter, emit_complex_product(emitter, convolved, chirp), 1 / (double)size);
}

/* Of [count, length, 2], unscaled. */
static Value *emit_whole_transform(Emitter *emitter, Value *signals, bool inverse) {
    /* The table of the first stays in the cache. That of the second takes 4 MB, and about as long as a chirp. */
    enum { LONGEST_DIRECT = 128, LONGEST_PRIME = 512 };
    int64_t count = signals->shape.dims[0], length = signals->shape.dims[1], factor = (int64_t)sqrt((double)length);
    if (emitter->failed) return signals;
    while (length % factor) factor--;
    if (length > LONGEST_DIRECT && factor > 1) return emit_split_transform(emitter, signals, factor, inverse);
    if (length > LONGEST_PRIME) return emit_chirp_transform(emitter, signals, inverse);

    Value *table = emit_reshape(emitter, emit_rotations(emitter, signals->type, length, length, length, inverse),
                                SHAPE(2 * length, 2 * length));
    return emit_reshape(emitter, EMIT(emitter, matmul, emit_reshape(emitter, signals, SHAPE(count, 2 * length)), table),
                        signals->shape);
}

/* Each bin of a half spectrum stands for its mirror too, but for the first and the middle one. */
static Value *emit_with_mirrors(Emitter *emitter, Value *spectra, int64_t length) {
    Tensor table;
    Value *counts = emit_constant(emitter, spectra->type, SHAPE(length, 1), &table);
    for (int64_t bin = 0; bin < shape_count(&table.shape); bin++)
        if (2 * bin <= length) tensor_set(&table, bin, bin == 0 || 2 * bin == length ? 1 : 2);
    return EMIT(emitter, mul, spectra, counts);
}

static bool dft_expand(Emitter *emitter, Node *node) {
    Transform transform;
    read_transform(node, &transform, emitter->error);
    int last = input_shape(node, 0)->rank - 1;
    Value *x = emit_move_axis(emitter, emit_widen(emitter, node->inputs[0]), transform.axis, last - 1);
    Shape moved = x->shape;
    x = emit_fitted(
        emitter,
        emit_reshape(emitter, x, SHAPE(shape_span(&moved, 0, last - 1), moved.dims[last - 1], moved.dims[last])),
        transform.length);
    if (transform.inverse && transform.onesided) x = emit_with_mirrors(emitter, x, transform.length);

    Value *y = emit_whole_transform(emitter, x, transform.inverse);
    if (transform.inverse) y = emit_scale(emitter, y, 1 / (double)transform.length);
    moved.dims[last - 1] = node->outputs[0]->shape.dims[transform.axis];
    moved.dims[last] = node->outputs[0]->shape.dims[last];
    y = emit_slice_symbolic(emitter, emit_slice_symbolic(emitter, y, 1, 0, moved.dims[last - 1]), 2, 0,
                            moved.dims[last]);
    emit_replace(emitter, node->outputs[0],
                 emit_move_axis(emitter, emit_reshape(emitter, y, moved), last - 1, transform.axis));
    return true;
}

static void pass_axis_as_operand(Emitter *emitter, Node *node) {
    node_set_input(node, 2, emit_typed_number(emitter, TYPE_I64, (double)attribute_int(node, "axis", 1)));
}

const OpDef op_dft = {
    .name = "DFT",
    .traits = OP_INDEXES,
    .shape_operands = SLOT(1) | SLOT(2),
    .infer = dft_infer,
    .expand = dft_expand,
    .upgrades = {{20, .dropped = {"axis"}, pass_axis_as_operand}},
};

enum { BANDS, FRAME_LENGTH, SAMPLE_RATE, LOWEST_HERTZ, HIGHEST_HERTZ };

static bool mel_infer(Node *node, Error *error) {
    if (!node_require_scalars(node, ~0U, error)) return false;
    set_shape(node, 0,
              SHAPE(tensor_get_int(node->inputs[FRAME_LENGTH]->known, 0) / 2 + 1,
                    tensor_get_int(node->inputs[BANDS]->known, 0)));
    return true;
}

/* The bin of one of the points, evenly spaced in mels, at which the triangles have their corners. */
static double corner_bin(const Tensor *in, int64_t corner) {
    double low = log1p(tensor_get(&in[LOWEST_HERTZ], 0) / 700), high = log1p(tensor_get(&in[HIGHEST_HERTZ], 0) / 700);
    double hertz = 700 * expm1(low + (high - low) * (double)corner / (tensor_get(&in[BANDS], 0) + 2));
    return floor((tensor_get(&in[FRAME_LENGTH], 0) + 1) * hertz / tensor_get(&in[SAMPLE_RATE], 0));
}

static bool mel_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)node;
    (void)error;
    for (int64_t band = 0; band < out->shape.dims[1]; band++) {
        double left = corner_bin(in, band), peak = corner_bin(in, band + 1), right = corner_bin(in, band + 2);
        for (int64_t bin = 0; bin < out->shape.dims[0]; bin++) {
            double at = (double)bin, slope = at < peak ? (at - left) / (peak - left) : (right - at) / (right - peak);
            tensor_set(out, bin * out->shape.dims[1] + band, at == peak ? 1 : fmax(slope, 0));
        }
    }
    return true;
}

const OpDef op_mel_weight_matrix = {
    .name = "MelWeightMatrix",
    .shape_operands = SLOT(BANDS) | SLOT(FRAME_LENGTH),
    .precise_operands = ~0U,
    .types = types_fp32_by_default,
    .infer = mel_infer,
    .eval = mel_eval,
};
