/* Max and average pooling, and their gradients, on channels-last tensors. Unlike oneDNN's, they keep NaN and -inf, and
 * do not count the overhang of ceil_mode as padding. */
#include "kernels/internal.h"

enum { DEPTH = 3, CHANNELS = 256 };

/* Always in three dimensions; the leading ones may be trivial. */
typedef struct {
    const Routines *routines;
    Window window;
    int64_t batch, channels, in[DEPTH], out[DEPTH];
} Pooler;

/* The taps of one window that lie inside the input. */
typedef struct {
    int64_t first_pixel, counts[DEPTH], steps[DEPTH];
    float divisor;
} Reach;

/* How many of the taps from `start` on lie below `limit`. */
static int64_t taps_below(int64_t start, int64_t limit, int64_t dilation, int64_t size) {
    if (start >= limit) return 0;
    return MIN(dilation == 1 ? limit - start : divide_up(limit - start, dilation), size);
}

static Reach reach_of(const Kernel *kernel, int64_t image, const int64_t *position) {
    const Pooler *state = kernel->state;
    const Window *window = &state->window;
    Reach reach = {.divisor = 1};
    int64_t pixels = 1;
    for (int axis = DEPTH - 1; axis >= 0; pixels *= state->in[axis--]) {
        int64_t start = position[axis] * window->strides[axis] - window->pad_begin[axis],
                dilation = window->dilations[axis], size = window->size[axis];
        int64_t skipped = taps_below(start, 0, dilation, size);
        reach.counts[axis] = taps_below(start, state->in[axis], dilation, size) - skipped;
        reach.steps[axis] = dilation * pixels;
        reach.first_pixel += (start + skipped * dilation) * pixels;
        reach.divisor *= (float)MAX(kernel->spec->count_padding
                                        ? taps_below(start, state->in[axis] + window->pad_end[axis], dilation, size)
                                        : reach.counts[axis],
                                    1);
    }
    reach.first_pixel += image * pixels;
    return reach;
}

#define EACH_TAP(pixel, reach)                                                                                         \
    for (int64_t d = 0; d < (reach).counts[0]; d++)                                                                    \
        for (int64_t h = 0; h < (reach).counts[1]; h++)                                                                \
            for (int64_t w = 0, (pixel) = (reach).first_pixel + d * (reach).steps[0] + h * (reach).steps[1];           \
                 w < (reach).counts[2]; w++, (pixel) += (reach).steps[2])

static void pool_channels(const Kernel *kernel, const void *x, const Reach *reach, int64_t channel, int64_t width,
                          float *totals) {
    const Pooler *state = kernel->state;
    DType type = kernel->operands[0].type;
    state->routines->load(totals, 1, &(float){reduction_start(kernel->spec->reduction)}, TYPE_F32, 0, width);
    Strided taps = {
        .type = type, .count = reach->counts[2], .width = width, .stride = reach->steps[2] * state->channels};

    for (int64_t d = 0; d < reach->counts[0]; d++) {
        for (int64_t h = 0; h < reach->counts[1]; h++) {
            int64_t pixel = reach->first_pixel + d * reach->steps[0] + h * reach->steps[1];
            taps.data = element_at(x, type, pixel * state->channels + channel);
            state->routines->accumulate(kernel->spec->reduction, totals, &taps);
        }
    }
    if (kernel->spec->reduction == REDUCE_MEAN)
        for (int64_t i = 0; i < width; i++) totals[i] /= reach->divisor;
}

static void pool_rows(void *argument, Range rows, int thread) {
    (void)thread;
    const Call *call = argument;
    const Kernel *kernel = call->kernel;
    const Pooler *state = kernel->state;
    const int64_t *out = state->out;
    DType type = kernel->results[0].type;

    for (int64_t row = rows.first; row < range_end(rows); row++) {
        float totals[CHANNELS];
        for (int64_t position[] = {row / out[1] % out[0], row % out[1], 0}, image = row / out[1] / out[0];
             position[2] < out[2]; position[2]++) {
            Reach reach = reach_of(kernel, image, position);
            for (int64_t channel = 0; channel < state->channels; channel += CHANNELS) {
                int64_t width = MIN(CHANNELS, state->channels - channel);
                pool_channels(kernel, call->operands[0], &reach, channel, width, totals);
                state->routines->store(
                    totals, 1,
                    element_at(call->results[0], type, (row * out[2] + position[2]) * state->channels + channel), type,
                    1, width);
            }
        }
    }
}

static bool pool_run(Call *call, Error *error) {
    (void)error;
    const Kernel *kernel = call->kernel;
    const Pooler *state = kernel->state;
    int threads = threads_for(kernel, shape_count(&kernel->operands[0].shape));
    parallel_for(threads, state->batch * state->out[0] * state->out[1], pool_rows, call);
    return true;
}

/* Adds to dx an equal share of one window's gradient for each tap. */
static void spread_evenly(const Kernel *kernel, const Reach *reach, int64_t channel, int64_t width, float *dy,
                          float *dx) {
    const Pooler *state = kernel->state;
    for (int64_t i = 0; i < width; i++) dy[i] /= reach->divisor;
    Strided shares = {.data = (char *)dy, .type = TYPE_F32, .count = 1, .width = width};
    EACH_TAP (pixel, *reach) state->routines->accumulate(REDUCE_SUM, dx + pixel * state->channels + channel, &shares);
}

/* Adds one window's gradient to dx: all of it to the first largest tap, or an equal share to each. */
static void spread(const Kernel *kernel, const void *x, const Reach *reach, int64_t channel, int64_t width, float *dy,
                   float *dx) {
    if (kernel->spec->reduction != REDUCE_MAX) {
        spread_evenly(kernel, reach, channel, width, dy, dx);
        return;
    }

    const Pooler *state = kernel->state;
    DType type = kernel->operands[0].type;
    float best[CHANNELS], tap[CHANNELS];
    pool_channels(kernel, x, reach, channel, width, best);
    EACH_TAP (pixel, *reach) {
        float *sums = dx + pixel * state->channels + channel;
        state->routines->load(tap, 1, element_at(x, type, pixel * state->channels + channel), type, 1, width);
#pragma omp simd
        for (int64_t i = 0; i < width; i++) {
            /* A choice between floats would be compiled as a branch, which is often mispredicted. */
            union {
                float number;
                uint32_t bits;
            } left = {dy[i]}, taken = {.bits = left.bits & -(uint32_t)(tap[i] == best[i])};
            left.bits ^= taken.bits;
            sums[i] += taken.number;
            dy[i] = left.number;
        }
    }
}

/* Windows overlap, so the threads share out images and channels, never positions. */
static void spread_strips(void *argument, Range tasks, int thread) {
    (void)thread;
    const Call *call = argument;
    const Kernel *kernel = call->kernel;
    const Pooler *state = kernel->state;
    const int64_t *out = state->out;
    const int64_t pixels = state->in[0] * state->in[1] * state->in[2], windows = out[0] * out[1] * out[2];
    const int64_t strips = divide_up(state->channels, CHANNELS);
    DType type = kernel->operands[1].type;
    float *dx = call->results[0];

    for (int64_t task = tasks.first; task < range_end(tasks); task++) {
        int64_t image = task / strips, channel = task % strips * CHANNELS;
        int64_t width = MIN(CHANNELS, state->channels - channel);
        float dy[CHANNELS];
        for (int64_t pixel = image * pixels; pixel < (image + 1) * pixels; pixel++)
            memset(dx + pixel * state->channels + channel, 0, (size_t)width * sizeof *dx);
        for (int64_t at = 0; at < windows; at++) {
            Reach reach = reach_of(kernel, image, (int64_t[]){at / out[2] / out[1], at / out[2] % out[1], at % out[2]});
            const char *given = element_at(call->operands[1], type, (image * windows + at) * state->channels + channel);
            state->routines->load(dy, 1, given, type, 1, width);
            spread(kernel, call->operands[0], &reach, channel, width, dy, dx);
        }
    }
}

static bool pool_grad_run(Call *call, Error *error) {
    (void)error;
    const Kernel *kernel = call->kernel;
    const Pooler *state = kernel->state;
    parallel_for(kernel->threads, state->batch * divide_up(state->channels, CHANNELS), spread_strips, call);
    return true;
}

static bool describe(Kernel *kernel, const Shape *out) {
    const Window *given = &kernel->spec->window;
    const Shape *in = &kernel->operands[0].shape;
    Pooler *state = kernel->state = NEW(kernel->arena, Pooler);
    *state = (Pooler){routines_for_cpu(), .batch = in->dims[0], .channels = in->dims[1]};
    for (int axis = 0, own = given->rank - DEPTH; axis < DEPTH; axis++, own++) {
        state->in[axis] = own < 0 ? 1 : in->dims[2 + own];
        state->out[axis] = own < 0 ? 1 : out->dims[2 + own];
        state->window.size[axis] = own < 0 ? 1 : given->size[own];
        state->window.strides[axis] = own < 0 ? 1 : given->strides[own];
        state->window.dilations[axis] = own < 0 ? 1 : given->dilations[own];
        state->window.pad_begin[axis] = own < 0 ? 0 : given->pad_begin[own];
        state->window.pad_end[axis] = own < 0 ? 0 : given->pad_end[own];
    }

    for (int i = 0; i < kernel->operand_count; i++)
        kernel->operands[i] = layout_channels_last(kernel->operands[i].type, &kernel->operands[i].shape);
    kernel->results[0] = layout_channels_last(kernel->results[0].type, &kernel->results[0].shape);
    kernel_set_name(kernel, "pool");
    return given->rank <= DEPTH;
}

bool pool_create(const KernelRequest *request, Kernel *kernel) {
    kernel->run = pool_run;
    return describe(kernel, &request->results[0].shape);
}

bool pool_grad_create(const KernelRequest *request, Kernel *kernel) {
    kernel->run = pool_grad_run;
    kernel->results[0].type = TYPE_F32;
    return describe(kernel, &request->operands[1].layout.shape);
}
