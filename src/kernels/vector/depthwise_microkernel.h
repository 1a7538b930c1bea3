/* A few pixels of a depthwise convolution. The channels are the inner loop, so that memory is read in order. */
#pragma once

#include "kernels/vector/gemm_microkernel.h"

/* The sums, a row of the widest usual window, and one pixel of the input fill the registers. */
enum {
    DEPTHWISE_WIDTH = REGISTERS == 32 ? 2 : 1,
    WIDEST_WINDOW = 7,
    LONGEST_SPAN = 2 * DEPTHWISE_PIXELS + WIDEST_WINDOW
};

#define EACH_TAP(k) UNROLLED for (int64_t k = 0; k < WIDEST_WINDOW; k++) if (k < taps)

INLINE void finish_as(int width, const DepthwiseRun *run, const TileEpilogue *epilogue, Block block, Floats *stored) {
    const int height = DEPTHWISE_PIXELS;
    Floats sums[TALLEST][WIDEST];
    EACH_SUM (i, j) sums[i][j] = stored[i * width + j];
    if (run->count == height) {
        apply_epilogue(epilogue, block, sums, height, width);
        return;
    }
    if (epilogue->bias)
        EACH_SUM (i, j) stored[i * width + j] += load_floats(epilogue->bias + block.column + j * LANES);
    apply_terms_in_memory(&epilogue->before, block, stored);
    apply_epilogue_in_memory(epilogue, block, stored);
}

/* Not inlined, since every shape of window would have a copy. */
static void finish_pixels(const DepthwiseRun *run, const TileEpilogue *epilogue, Range channels, Floats *sums) {
    const Block block = {.row = run->first, .rows = run->count, .column = channels.first, .columns = channels.count};
    if (channels.count > LANES)
        finish_as(DEPTHWISE_WIDTH, run, epilogue, block, sums);
    else
        finish_as(1, run, epilogue, block, sums);
}

/* Whether a bias and a clip are all that follows, for a whole run. */
INLINE bool only_clips(const DepthwiseRun *run, const TileEpilogue *epilogue) {
    return is_simple(epilogue, LANES) && run->count == DEPTHWISE_PIXELS && epilogue->bias && !epilogue->residual.data &&
           !epilogue->before.count && !epilogue->after.count;
}

INLINE void store_clipped(const TileEpilogue *epilogue, int64_t row, int64_t channel, Sums sums, int width) {
    const int height = DEPTHWISE_PIXELS;
    const Matrix result = epilogue->result;
    const float low = epilogue->activation.alpha, high = epilogue->activation.beta;
    EACH_SUM (i, j)
        sums[i][j] = at_most(at_least(sums[i][j] + load_floats(epilogue->bias + channel + j * LANES), low), high);
    if (result.type == TYPE_F32)
        store_tile(sums, height, width, LANES, matrix_at(result, row, channel), result.stride, TYPE_F32);
    else
        store_tile(sums, height, width, LANES, matrix_at(result, row, channel), result.stride, TYPE_BF16);
}

/* Each pixel of the input is loaded once, and added to all the windows that hold it. */
INLINE void slide(const DepthwiseRun *run, const TileEpilogue *epilogue, int64_t channel, DType type, int width,
                  int taps, int stride) {
    const int height = DEPTHWISE_PIXELS, span = (height - 1) * stride + taps;
    const float *filter = run->weights + channel;
    const int64_t offset = channel * size_of(type), channels = run->channels;
    Floats sums[TALLEST][WIDEST], weights[WIDEST_WINDOW][WIDEST], pixel[WIDEST];
    EACH_SUM (i, j) sums[i][j] = splat(0);

    for (const char *const *row = run->pixels; row != run->pixels + run->height * span; row += span) {
        EACH_TAP (k) {
            EACH_VECTOR (j) weights[k][j] = load_floats(filter + j * LANES);
            filter += channels;
        }
        UNROLLED for (int64_t x = 0; x < LONGEST_SPAN; x++) {
            if (x >= span) continue;
            EACH_VECTOR (j) pixel[j] = load_vector(row[x] + offset, type, j * LANES);
            EACH_TAP (k) {
                if (x < k || (x - k) % stride || (x - k) / stride >= height) continue;
                EACH_VECTOR (j) sums[(x - k) / stride][j] += pixel[j] * weights[k][j];
            }
        }
    }
    if (only_clips(run, epilogue)) {
        store_clipped(epilogue, run->first, channel, sums, width);
        return;
    }
    Floats stored[DEPTHWISE_PIXELS * DEPTHWISE_WIDTH];
    EACH_SUM (i, j) stored[i * width + j] = sums[i][j];
    finish_pixels(run, epilogue, (Range){channel, (int64_t)width * LANES}, stored);
}

/* Any window, and any number of channels up to a vector's. */
INLINE void slide_any(const DepthwiseRun *run, Range channels, Floats *stored, DType type) {
    const int height = DEPTHWISE_PIXELS;
    const float *filter = run->weights + channels.first;
    Floats sums[TALLEST];
    EACH_ROW (i) sums[i] = splat(0);
    for (int64_t y = 0; y < run->height; y++) {
        for (int64_t k = 0; k < run->width; k++, filter += run->channels) {
            const char *const *first = run->pixels + y * run->span + k * run->dilation;
            const Floats weights = load_some((const char *)filter, TYPE_F32, channels.count);
            EACH_ROW (i)
                sums[i] +=
                    weights * load_some(first[i * run->stride] + channels.first * size_of(type), type, channels.count);
        }
    }
    EACH_ROW (i) stored[i] = sums[i];
}

/* Where the channels do not fill the last vector, it reaches back over some that are done. */
INLINE void depthwise_usual(const DepthwiseRun *run, const TileEpilogue *epilogue, DType type, int taps, int stride) {
    enum { WIDE = DEPTHWISE_WIDTH * LANES };
    for (int64_t done = 0; done < run->channels;) {
        const bool is_wide = run->channels - done > WIDE - LANES && run->channels >= WIDE;
        Range channels = {.count = is_wide ? WIDE : LANES};
        channels.first = MIN(done, run->channels - channels.count);
        if (is_wide)
            slide(run, epilogue, channels.first, type, DEPTHWISE_WIDTH, taps, stride);
        else
            slide(run, epilogue, channels.first, type, 1, taps, stride);
        done = range_end(channels);
    }
}

INLINE void depthwise_as(DType type, const DepthwiseRun *run, const TileEpilogue *epilogue) {
    const int64_t taps = run->dilation == 1 && run->channels >= LANES ? run->width : 0;
    if (taps == 3 && run->stride == 1) {
        depthwise_usual(run, epilogue, type, 3, 1);
    } else if (taps == 3 && run->stride == 2) {
        depthwise_usual(run, epilogue, type, 3, 2);
    } else if (taps == 5 && run->stride == 1) {
        depthwise_usual(run, epilogue, type, 5, 1);
    } else if (taps == 5 && run->stride == 2) {
        depthwise_usual(run, epilogue, type, 5, 2);
    } else if (taps == WIDEST_WINDOW && run->stride == 1) {
        depthwise_usual(run, epilogue, type, WIDEST_WINDOW, 1);
    } else {
        Floats sums[DEPTHWISE_PIXELS];
        for (int64_t channel = 0; channel < run->channels; channel += LANES) {
            const Range channels = {channel, MIN(LANES, run->channels - channel)};
            slide_any(run, channels, sums, type);
            finish_pixels(run, epilogue, channels, sums);
        }
    }
}

static void depthwise(const DepthwiseRun *run, const TileEpilogue *epilogue) {
    if (run->type == TYPE_F32)
        depthwise_as(TYPE_F32, run, epilogue);
    else
        depthwise_as(TYPE_BF16, run, epilogue);
}
