/* The short-time Fourier transform, as a strided convolution with the windowed cosines and sines. */
#include "ops/common.h"

enum { SIGNAL, STEP, WINDOW, LENGTH };

typedef struct {
    int64_t step, length, count, bins;
} Frames;

/* Batch, samples, and parts of a number. PyTorch leaves out the last for real signals, and runtimes accept that. */
static Shape signal_shape(const Node *node) {
    const Shape *shape = input_shape(node, SIGNAL);
    return SHAPE(shape->dims[0], shape->dims[1], shape->rank == 2 ? 1 : shape->dims[2]);
}

static bool stft_frames(const Node *node, Frames *frames, Error *error) {
    IntList step, length;
    const Value *window = node_input(node, WINDOW);
    if (!node_require_rank(node, SIGNAL, 2, 3, error) || (window && !node_require_rank(node, WINDOW, 1, 1, error)) ||
        !node_require_scalars(node, SLOT(STEP) | SLOT(LENGTH), error) || !node_operand_ints(node, STEP, &step, error) ||
        !node_operand_ints(node, LENGTH, &length, error))
        return false;

    int64_t samples = signal_shape(node).dims[1], parts = signal_shape(node).dims[2];
    if (parts != 1 && parts != 2) return FAIL(error, "its signal's last axis must be 1 (real) or 2 (complex)");
    frames->step = step.items[0];
    frames->length = window ? window->shape.dims[0] : samples;
    if (length.present) frames->length = length.items[0];
    if (window && window->shape.dims[0] != frames->length) return FAIL(error, "its window is not as long as a frame");

    if (frames->step < 1 || frames->length < 1 || frames->length > samples)
        return FAIL(error, "cannot cut %" PRId64 " samples into frames of %" PRId64 ", %" PRId64 " apart", samples,
                    frames->length, frames->step);
    frames->step = MIN(frames->step, samples);
    frames->count = (samples - frames->length) / frames->step + 1;
    frames->bins = attribute_int(node, "onesided", 1) ? frames->length / 2 + 1 : frames->length;
    return true;
}

static bool stft_infer(Node *node, Error *error) {
    Frames frames;
    if (!stft_frames(node, &frames, error)) return false;
    set_shape(node, 0, SHAPE(input_shape(node, SIGNAL)->dims[0], frames.count, frames.bins, 2));
    return true;
}

/* Filters of shape [bins * 2, parts, length]. Going from one part to the other adds a quarter of a turn. */
static Value *emit_basis(Emitter *emitter, const Frames *frames, const Value *signal) {
    Tensor basis;
    int64_t length = frames->length, parts = signal->shape.dims[2];
    Value *value = emit_constant(emitter, signal->type, SHAPE(frames->bins * 2, parts, length), &basis);
    for (int64_t i = 0, count = shape_count(&basis.shape); i < count; i++) {
        int64_t time = i % length, from = i / length % parts, filter = i / length / parts;
        double quarters = 4 * (double)(filter / 2 * time % length) / (double)length + (double)(filter % 2 - from);
        /* Zeros must be exact, or the phase of a real bin would follow the sign of a rounding error. */
        tensor_set(&basis, i, fabs(fmod(quarters, 2)) == 1 ? 0 : cos(M_PI_2 * quarters));
    }
    return value;
}

static bool stft_expand(Emitter *emitter, Node *node) {
    Frames frames;
    if (!stft_frames(node, &frames, emitter->error)) return false;
    Value *signal = emit_reshape(emitter, emit_widen(emitter, node->inputs[SIGNAL]), signal_shape(node));
    Value *window = emit_widen(emitter, node_input(node, WINDOW));
    Value *filters = emit_basis(emitter, &frames, signal);
    if (window) filters = EMIT(emitter, mul, filters, window);
    Node *conv = BEGIN(emitter, conv, emit_swap_last_two(emitter, signal), filters);
    attribute_set_ints(conv, "strides", INTS(frames.step));
    Value *spectra = emit_swap_last_two(emitter, emit_end(emitter, conv));
    emit_replace(emitter, node->outputs[0], emit_reshape(emitter, spectra, node->outputs[0]->shape));
    return true;
}

const OpDef op_stft = {
    .name = "STFT",
    .shape_operands = SLOT(STEP) | SLOT(LENGTH),
    .infer = stft_infer,
    .expand = stft_expand,
};
