/* Packing panels, and staging patches as rows. */
#pragma once

#include "kernels/vector/tile_math.h"

INLINE uint32_t bits_at(const char *memory, DType type, int64_t at) {
    uint32_t word;
    uint16_t half;
    if (type == TYPE_F32) return memcpy(&word, memory + 4 * at, 4), word;
    return memcpy(&half, memory + 2 * at, 2), (uint32_t)half << 16;
}

INLINE void pack_as(DType panel_type, DType type, uint32_t *cells, const char *from, const int64_t *strides,
                    int64_t depth, int64_t columns) {
    int64_t width = vectors_for(columns) * LANES, down = strides[0], along = strides[1];
    for (int64_t at = 0; at < depth; at += CELL / size_of(panel_type), cells += width) {
        const char *row = from + at * down * size_of(type);
        bool paired = panel_type == TYPE_BF16 && at + 1 < depth;
        int64_t column = 0;
        for (; along == 1 && column + LANES <= columns; column += LANES) {
            Words first = (Words)load_vector(row, type, column);
            if (panel_type == TYPE_BF16) first >>= 16;
            store_floats(cells + column,
                         (Floats)(paired ? first | (Words)load_bf16(row + 2 * (down + column)) : first));
        }
        for (; paired && down == 1 && column < columns; column++)
            memcpy(cells + column, row + 2 * column * along, CELL);
        for (; column < columns; column++)
            cells[column] = bits_at(row, type, column * along) >> (panel_type == TYPE_BF16 ? 16 : 0) |
                            (paired ? bits_at(row, type, column * along + down) : 0);
        for (; column < width; column++) cells[column] = 0;
    }
}

static void pack(void *panel, DType panel_type, const void *from, DType type, const int64_t *strides, int64_t depth,
                 int64_t columns) {
    if (panel_type == TYPE_BF16)
        pack_as(TYPE_BF16, TYPE_BF16, panel, from, strides, depth, columns);
    else if (type == TYPE_BF16)
        pack_as(TYPE_F32, TYPE_BF16, panel, from, strides, depth, columns);
    else
        pack_as(TYPE_F32, TYPE_F32, panel, from, strides, depth, columns);
}

/* Reads and writes whole vectors, whose excess the next run overwrites. A short one crosses fewer cache lines. */
INLINE void copy_run(char *to, DType to_type, const char *from, DType type, int64_t size) {
    enum { SHORT = 16 };
    if (size <= SHORT && to_type == type)
        memcpy(to, from, SHORT);
    else
        for (int64_t i = 0; i < size; i += VECTOR)
            store_floats(to + i, to_type == type ? load_floats(from + i) : load_bf16(from + i / 2));
}

/* One plane under a window that reaches into the padding, is dilated, or lies too near the end of the tensor to be read
 * in vectors. */
INLINE char *stage_carefully(char *to, DType to_type, const Patches *patches, const char *plane, DType type,
                             int64_t top, int64_t left) {
    for (int64_t i = 0, y = top; i < patches->size[0]; i++, y += patches->dilations[0])
        for (int64_t j = 0, x = left; j < patches->size[1]; j++, x += patches->dilations[1]) {
            bool inside = y >= 0 && y < patches->in[0] && x >= 0 && x < patches->in[1];
            int64_t pixel = (y * patches->in[1] + x) * patches->pixel_stride, at = 0;
            for (; at + LANES <= patches->channels; at += LANES, to += LANES * size_of(to_type))
                store_some(to, to_type, LANES, inside ? load_vector(plane, type, pixel + at) : splat(0));
            for (; at < patches->channels; at++, to += size_of(to_type)) {
                uint32_t bits = inside ? bits_at(plane, type, pixel + at) >> (to_type == TYPE_BF16 ? 16 : 0) : 0;
                memcpy(to, &bits, sizeof bits);
            }
        }
    return to;
}

INLINE void stage_as(DType to_type, DType type, Matrix to, const Patches *patches, const char *from, int64_t first,
                     int64_t count) {
    const Patches p = *patches;
    const int64_t pixel = p.pixel_stride * size_of(type), line = p.in[1] * pixel, plane = p.in[0] * line,
                  run = p.size[1] * p.channels * size_of(to_type);
    /* The farthest corner of a window that can be read in vectors. */
    const int64_t last =
        (p.images - 1) * p.planes * plane + plane - (p.size[0] - 1) * line - p.size[1] * pixel - VECTOR;
    const bool dense = p.dilations[0] == 1 && p.dilations[1] == 1;
    for (int64_t row = 0, x = first % p.out[1], y = first / p.out[1]; row < count; x = 0, y++) {
        const int64_t image = y / p.out[0] * p.planes * plane, top = y % p.out[0] * p.strides[0] - p.pad[0];
        const bool inside = dense && top >= 0 && top + p.size[0] <= p.in[0];
        for (; x < p.out[1] && row < count; x++, row++) {
            const int64_t left = x * p.strides[1] - p.pad[1], corner = image + top * line + left * pixel;
            char *next = to.data + row * to.stride * size_of(to_type);
            if (inside && left >= 0 && left + p.size[1] <= p.in[1] && corner <= last)
                for (int64_t i = 0; i < p.planes; i++)
                    for (int64_t j = 0; j < p.size[0]; j++, next += run)
                        copy_run(next, to_type, from + corner + i * plane + j * line, type, run);
            else
                for (int64_t i = 0; i < p.planes; i++)
                    next = stage_carefully(next, to_type, patches, from + image + i * plane, type, top, left);
            memset(next, 0, (size_t)size_of(to_type));
        }
    }
}

static void stage(Matrix to, const Patches *patches, const void *from, int64_t first, int64_t count) {
    if (to.type == TYPE_BF16)
        stage_as(TYPE_BF16, TYPE_BF16, to, patches, from, first, count);
    else if (patches->type == TYPE_BF16)
        stage_as(TYPE_F32, TYPE_BF16, to, patches, from, first, count);
    else
        stage_as(TYPE_F32, TYPE_F32, to, patches, from, first, count);
}
