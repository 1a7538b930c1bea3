/* Packing panels, and staging patches as rows. */
#pragma once

#include "kernels/vector/tile_math.h"

/* As those of an fp32. */
INLINE uint32_t bits_at(const char *memory, DType type, int64_t at) {
    if (type == TYPE_F32) {
        uint32_t word;
        memcpy(&word, memory + 4 * at, 4);
        return word;
    }
    uint16_t half;
    memcpy(&half, memory + 2 * at, 2);
    return (uint32_t)half << 16;
}

/* One step of a panel. A cell is an fp32, or a bf16 with, if `paired`, the one below it. */
INLINE void pack_step(DType panel_type, DType type, uint32_t *cells, const char *row, const int64_t *strides,
                      bool paired, int64_t columns) {
    int64_t down = strides[0], along = strides[1];
    int shift = panel_type == TYPE_BF16 ? 16 : 0;
    if (paired && down == 1 && along != 1) {
        for (int64_t column = 0; column < columns; column++)
            memcpy(cells + column, row + 2 * column * along, K_STEP_BYTES);
        return;
    }

    int64_t in_vectors = along == 1 ? columns / LANES * LANES : 0;
    for (int64_t column = 0; column < in_vectors; column += LANES) {
        Words words = (Words)load_vector(row, type, column) >> shift;
        if (paired) words |= (Words)load_bf16(row + 2 * (down + column));
        store_floats(cells + column, (Floats)words);
    }
    for (int64_t column = in_vectors; column < columns; column++) {
        cells[column] = bits_at(row, type, column * along) >> shift;
        if (paired) cells[column] |= bits_at(row, type, column * along + down);
    }
}

INLINE void pack_as(DType panel_type, DType type, uint32_t *cells, const char *from, const int64_t *strides,
                    int64_t depth, int64_t columns) {
    int64_t width = vectors_for(columns) * LANES;
    for (int64_t at = 0; at < depth; at += K_STEP_BYTES / size_of(panel_type)) {
        bool paired = panel_type == TYPE_BF16 && at + 1 < depth;
        pack_step(panel_type, type, cells, from + at * strides[0] * size_of(type), strides, paired, columns);
        for (int64_t column = columns; column < width; column++) cells[column] = 0;
        cells += width;
    }
}

static void pack_f16(uint16_t *cells, const char *from, const int64_t *strides, int64_t depth, int64_t columns) {
    const int64_t width = vectors_for(columns) * LANES, along = strides[1];
    for (int64_t at = 0; at < depth; at++, cells += width) {
        const char *row = from + 2 * at * strides[0];
        if (along == 1)
            memcpy(cells, row, 2 * (size_t)columns);
        else
            for (int64_t column = 0; column < columns; column++) memcpy(cells + column, row + 2 * column * along, 2);
        for (int64_t column = columns; column < width; column++) cells[column] = 0;
    }
}

static void pack_half_steps(uint16_t *cells, const char *from, const int64_t *strides, int64_t depth, int64_t columns) {
    const int64_t width = vectors_for(columns) * LANES, end = divide_up(depth, PAIRED_STEP) * PAIRED_STEP;
    for (int64_t at = 0; at < end; at += HALF_STEP, cells += width * HALF_STEP) {
        const int64_t count = MIN(depth - at, HALF_STEP);
        if (count < HALF_STEP || columns < width) memset(cells, 0, (size_t)width * HALF_STEP * sizeof *cells);
        if (count == HALF_STEP && strides[0] == 1) {
            for (int64_t column = 0; column < columns; column++)
                memcpy(cells + column * HALF_STEP, from + 2 * (at + column * strides[1]), HALF_STEP * sizeof *cells);
            continue;
        }
        for (int64_t i = 0; i < count; i++)
            for (int64_t column = 0; column < columns; column++)
                memcpy(cells + column * HALF_STEP + i, from + 2 * ((at + i) * strides[0] + column * strides[1]), 2);
    }
}

static void pack(void *panel, TileForm form, const void *from, DType type, const int64_t *strides, int64_t depth,
                 int64_t columns) {
    if (PAIRS_ROWS && form.pairs_rows)
        pack_half_steps(panel, from, strides, depth, columns);
    else if (form.panel == TYPE_F16)
        pack_f16(panel, from, strides, depth, columns);
    else if (form.panel == TYPE_BF16)
        pack_as(TYPE_BF16, TYPE_BF16, panel, from, strides, depth, columns);
    else if (type == TYPE_BF16)
        pack_as(TYPE_F32, TYPE_BF16, panel, from, strides, depth, columns);
    else
        pack_as(TYPE_F32, TYPE_F32, panel, from, strides, depth, columns);
}

/* Reads and writes whole vectors, whose excess the next run overwrites. */
INLINE void copy_run(char *to, DType to_type, const char *from, DType type, int64_t size) {
    for (int64_t i = 0; i < size; i += VECTOR)
        store_floats(to + i, to_type == type ? load_floats(from + i) : load_bf16(from + i / 2));
}

INLINE void zero_run(char *to, int64_t size) {
    for (int64_t i = 0; i < size; i += VECTOR) store_floats(to + i, splat(0));
}

/* Reads no more than `count` elements. */
INLINE void copy_exactly(char *to, DType to_type, const char *from, DType type, int64_t count) {
    if (to_type != type) {
        for (int64_t at = 0; at < count; at += LANES)
            store_floats(to + at * size_of(to_type), load_some(from + at * size_of(type), type, count - at));
        return;
    }
    const int64_t size = count * size_of(type);
    for (int64_t at = 0; at < size; at += VECTOR) store_floats(to + at, load_bytes(from + at, size - at));
}

/* One plane under a window that reaches into the padding, is dilated, or lies too near the end of the tensor to be read
 * in whole vectors. */
INLINE char *im2col_edge(char *to, DType to_type, const Patches *patches, const char *plane, DType type, int64_t top,
                         int64_t left) {
    const int64_t tap_size = patches->channels * size_of(to_type);
    const bool taps_adjoin = patches->dilations[1] == 1 && patches->pixel_stride == patches->channels;
    for (int64_t i = 0; i < patches->size[0]; i++) {
        const int64_t y = top + i * patches->dilations[0];
        for (int64_t j = 0, taps; j < patches->size[1]; j += taps, to += taps * tap_size) {
            const int64_t x = left + j * patches->dilations[1], taps_left = patches->size[1] - j;
            if (y < 0 || y >= patches->in[0] || x >= patches->in[1]) {
                taps = taps_left;
                zero_run(to, taps * tap_size);
            } else if (x < 0) {
                taps = 1;
                zero_run(to, tap_size);
            } else {
                taps = taps_adjoin ? MIN(taps_left, patches->in[1] - x) : 1;
                const char *pixel = plane + (y * patches->in[1] + x) * patches->pixel_stride * size_of(type);
                copy_exactly(to, to_type, pixel, type, taps * patches->channels);
            }
        }
    }
    return to;
}

/* The bytes between the lines and planes of the images, and those of one line of a staged window. */
typedef struct {
    int64_t line, plane, run;
} Pitches;

/* All planes under a window whose lines can be read in whole vectors. */
INLINE char *im2col_inside(char *to, DType to_type, const Patches *patches, Pitches pitches, const char *corner,
                           DType type) {
    for (int64_t i = 0; i < patches->planes; i++)
        for (int64_t j = 0; j < patches->size[0]; j++, to += pitches.run)
            copy_run(to, to_type, corner + i * pitches.plane + j * pitches.line, type, pitches.run);
    return to;
}

/* A run of up to this size is one move, which crosses fewer cache lines than a vector would. */
enum { SHORT_RUN = 16 };

/* The same for `count` neighbouring windows of short lines. The windows are the inner loop, since that is long. */
INLINE void im2col_short(Matrix to, const Patches *patches, Pitches pitches, const char *corner, int64_t count) {
    const int64_t row = to.stride * size_of(to.type),
                  step = patches->strides[1] * patches->pixel_stride * size_of(to.type);
    for (int64_t i = 0; i < patches->planes; i++) {
        for (int64_t j = 0; j < patches->size[0]; j++, to.data += pitches.run) {
            const char *line = corner + i * pitches.plane + j * pitches.line;
            for (int64_t x = 0; x < count; x++) memcpy(to.data + x * row, line + x * step, SHORT_RUN);
        }
    }
    for (int64_t x = 0; x < count; x++) memset(to.data + x * row, 0, sizeof(uint64_t));
}

/* A picture is cold, and its windows read too many short lines at once for the CPU to see them coming. */
INLINE void prefetch_next_lines(const Patches *patches, Pitches pitches, const char *image, int64_t top) {
    const int64_t first = MAX(top + patches->size[0], 0), end = MIN(first + patches->strides[0], patches->in[0]);
    for (int64_t i = 0; i < patches->planes; i++)
        for (int64_t at = first * pitches.line; at < end * pitches.line; at += LINE)
            __builtin_prefetch(image + i * pitches.plane + at, 0, 2);
}

INLINE void im2col_as(DType to_type, DType type, Matrix to, const Patches *given, const char *from, int64_t first,
                      int64_t count) {
    const Patches patches = *given; /* which the stores below cannot alias */
    const int64_t *in = patches.in, *out = patches.out, *size = patches.size;
    const int64_t pixel = patches.pixel_stride * size_of(type);
    const Pitches pitches = {
        .line = in[1] * pixel,
        .plane = in[0] * in[1] * pixel,
        .run = size[1] * patches.channels * size_of(to_type),
    };
    const int64_t image_size = patches.planes * pitches.plane;
    const int64_t window_span = (size[0] - 1) * pitches.line + size[1] * pixel + VECTOR;
    const int64_t unread = (patches.pixel_stride - patches.channels) * size_of(type);
    const int64_t last_safe_corner = (patches.images - 1) * image_size + pitches.plane - window_span - unread;
    const bool dense = patches.dilations[0] == 1 && patches.dilations[1] == 1 && (!unread || size[1] == 1);
    const bool is_short = pitches.run <= SHORT_RUN && to_type == type &&
                          patches.planes * size[0] * pitches.run + SHORT_RUN <= to.stride * size_of(type);
    const int64_t end_inside = (in[1] + patches.pad[1] - size[1]) / patches.strides[1] + 1;

    for (int64_t row = 0, x = first % out[1], y = first / out[1]; row < count; x = 0, y++) {
        const int64_t image = y / out[0] * image_size, top = y % out[0] * patches.strides[0] - patches.pad[0];
        const bool lines_inside = dense && top >= 0 && top + size[0] <= in[0];
        if (patches.planes > 1 && !x) prefetch_next_lines(&patches, pitches, from + image, top);
        for (int64_t done; x < out[1] && row < count; x += done, row += done) {
            const int64_t left = x * patches.strides[1] - patches.pad[1];
            const int64_t corner = image + top * pitches.line + left * pixel;
            const bool inside = lines_inside && left >= 0 && left + size[1] <= in[1] && corner <= last_safe_corner;
            char *next = to.data + row * to.stride * size_of(to_type);
            if (inside && is_short) {
                const int64_t safe = (last_safe_corner - corner) / (patches.strides[1] * pixel) + 1;
                done = MIN(MIN(end_inside, out[1]) - x, MIN(count - row, safe));
                im2col_short((Matrix){next, type, to.stride}, &patches, pitches, from + corner, done);
                continue;
            }

            if (inside)
                next = im2col_inside(next, to_type, &patches, pitches, from + corner, type);
            else
                for (int64_t i = 0; i < patches.planes; i++)
                    next = im2col_edge(next, to_type, &patches, from + image + i * pitches.plane, type, top, left);
            memset(next, 0, sizeof(uint64_t));
            done = 1;
        }
    }
}

static void im2col(Matrix to, const Patches *patches, const void *from, int64_t first, int64_t count) {
    if (to.type == TYPE_BF16)
        im2col_as(TYPE_BF16, TYPE_BF16, to, patches, from, first, count);
    else if (patches->type == TYPE_BF16)
        im2col_as(TYPE_F32, TYPE_BF16, to, patches, from, first, count);
    else
        im2col_as(TYPE_F32, TYPE_F32, to, patches, from, first, count);
}

INLINE void gate_as(DType to_type, DType type, Matrix to, Matrix from, Matrix gates, int64_t rows, int64_t columns) {
    for (int64_t at = 0; at < columns; at += LANES) {
        const int64_t count = columns - at;
        const Floats gate = load_some(matrix_at(gates, 0, at), gates.type, count);
        for (int64_t i = 0; i < rows; i++)
            store_some(to.data + (i * to.stride + at) * size_of(to_type), to_type, LANES,
                       gate * load_some(from.data + (i * from.stride + at) * size_of(type), type, count));
    }
}

static void gate_rows(Matrix to, Matrix from, Matrix gates, int64_t rows, int64_t columns) {
    if (to.type == TYPE_BF16)
        from.type == TYPE_BF16 ? gate_as(TYPE_BF16, TYPE_BF16, to, from, gates, rows, columns)
                               : gate_as(TYPE_BF16, TYPE_F32, to, from, gates, rows, columns);
    else
        from.type == TYPE_BF16 ? gate_as(TYPE_F32, TYPE_BF16, to, from, gates, rows, columns)
                               : gate_as(TYPE_F32, TYPE_F32, to, from, gates, rows, columns);
}

#if PAIRS_ROWS
static void pair_rows(Matrix rows, int64_t count, int64_t depth) {
    const int64_t end = divide_up(depth, PAIRED_STEP) * PAIRED_STEP;
    for (int64_t i = 0; i < count && depth < end; i++)
        memset(matrix_at(rows, i, depth), 0, (size_t)(end - depth) * sizeof(uint16_t));
    for (int64_t i = 0; i + 1 < count; i += 2) {
        char *upper = matrix_at(rows, i, 0), *lower = matrix_at(rows, i + 1, 0);
        for (int64_t at = 0; at < 2 * end; at += VECTOR) {
            Floats first = load_floats(upper + at), second = load_floats(lower + at);
            trade_halves(&first, &second);
            store_floats(upper + at, first);
            store_floats(lower + at, second);
        }
    }
}
#endif
