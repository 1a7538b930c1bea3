/* Our own op for measuring ranges. It hands on a float tensor and meters its sizes, also in a loop or a function. */
#include "ops/common.h"
#include "ops/meter.h"

#include <float.h>

static void meter_floats(Meter *meter, const float *floats, int64_t count) {
    float peak = 0;
    int infinite = 0, invalid = 0;
#pragma omp simd reduction(max : peak) reduction(| : infinite, invalid)
    for (int64_t i = 0; i < count; i++) {
        float size = fabsf(floats[i]), finite = size <= FLT_MAX ? size : 0;
        peak = finite > peak ? finite : peak;
        infinite |= size > FLT_MAX;
        invalid |= isnan(size);
    }
    meter->peak = fmax(meter->peak, peak);
    meter->has_infinity |= infinite != 0;
    meter->has_nan |= invalid != 0;
    meter->has_run = true;
}

static void add_channels(ChannelSums *channels, const Tensor *tensor) {
    const int axis = channels->axis < 0 ? tensor->shape.rank - 1 : channels->axis;
    if (axis < 0 || axis >= tensor->shape.rank || tensor->shape.dims[axis] != channels->count) return;
    const Lines lines = lines_along(&tensor->shape, axis);
    const float *floats = tensor->data;
    for (int64_t run = 0; run < lines.count / MAX(lines.step, 1) * lines.length; run++, floats += lines.step) {
        double sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum, squares)
        for (int64_t i = 0; i < lines.step; i++) {
            sum += floats[i];
            squares += (double)floats[i] * floats[i];
        }
        channels->sums[run % lines.length] += sum;
        channels->squares += squares;
    }
    channels->rows += lines.count;
}

static bool gauge_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    enum { PIECE = 1024 };
    (void)error;
    const int64_t count = shape_count(&out->shape);
    const FloatFormat *format = format_of(in->type);
    tensor_copy(out, 0, in, 0, count);
    if (node->annotations.meter->channels) add_channels(node->annotations.meter->channels, out);
    if (!format) meter_floats(node->annotations.meter, out->data, count);
    for (int64_t at = 0; format && at < count; at += PIECE) {
        float floats[PIECE];
        format->to_floats(floats, (const uint16_t *)out->data + at, (size_t)MIN(PIECE, count - at));
        meter_floats(node->annotations.meter, floats, MIN(PIECE, count - at));
    }
    return true;
}

const OpDef op_gauge = {
    .name = "Gauge",
    .traits = OP_INTERNAL | OP_SWIFT_LOOPS,
    .types = types_like_input_by_default,
    .infer = infer_like_input,
    .eval = gauge_eval,
};
