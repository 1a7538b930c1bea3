/* The two factors of a tiled product: panels of columns on the right, and rows on the left. */
#include "kernels/tiled/tiled.h"

/* A narrow panel loads more for each sum, so the width is the one that leaves the widest remainder. */
Panels panels_plan(DType type, int64_t depth, int64_t columns) {
    const Tiles *tiles = tiles_for_cpu();
    int64_t vectors = divide_up(columns, tiles->lanes), best = tiles->panel_vectors[0], other = tiles->panel_vectors[1];
    bool changes = vectors % best && (vectors - 1) % other > (vectors - 1) % best;
    int64_t width = (changes ? other : best) * tiles->lanes;
    return (Panels){tiles, tiles->native ? type : TYPE_F32, depth, columns, width, divide_up(columns, width)};
}

size_t panels_offset(const Panels *panels, int64_t index) {
    int64_t all = divide_up(panels->columns, panels->tiles->lanes) * panels->tiles->lanes;
    return (size_t)(MIN(index * panels->width, all) * depth_in_steps(panels->depth, panels->type) * CELL);
}

static int64_t columns_in(const Panels *panels, int64_t index) {
    return MIN(panels->width, panels->columns - index * panels->width);
}

void panels_pack(const Panels *panels, int64_t index, char *packed, const void *matrix, DType type,
                 const int64_t *strides) {
    panels->tiles->pack(packed + panels_offset(panels, index), panels->type,
                        element_at(matrix, type, index * panels->width * strides[1]), type, strides, panels->depth,
                        columns_in(panels, index));
}

void panels_multiply(const Panels *panels, const char *packed, Range some, int64_t end, Matrix rows, int64_t count,
                     const Finish *finish) {
    PanelProduct product = {rows, count, depth_in_steps(panels->depth, panels->type)};
    for (int64_t i = some.first; i < some.first + some.count; i++) {
        product.first_column = i * panels->width;
        product.columns = columns_in(panels, i);
        product.panel = packed + product.first_column * product.steps * CELL;
        product.next_panel = i + 1 < end ? product.panel + panels->width * product.steps * CELL : NULL;
        panels->tiles->multiply(&product, finish);
    }
}

Patches patches_of_matrix(DType type, int64_t rows, int64_t columns, int64_t stride) {
    return (Patches){type, 1, 1, columns, stride, {1, rows}, {1, rows}, {1, 1}, {1, 1}, {1, 1}, {0, 0}};
}

Patches patches_of_conv(const Kernel *kernel, DType type) {
    const Shape *in = &kernel->operands[0].layout.shape, *out = &kernel->results[0].shape;
    const Window *window = &kernel->spec.window;
    Patches patches = patches_of_matrix(type, 1, in->dims[1], in->dims[1]);
    patches.images = in->dims[0];
    for (int own = 0, axis = 2 - window->rank; own < window->rank; own++, axis++) {
        patches.in[axis] = in->dims[2 + own];
        patches.out[axis] = out->dims[2 + own];
        patches.size[axis] = window->size[own];
        patches.strides[axis] = window->strides[own];
        patches.dilations[axis] = window->dilations[own];
        patches.pad[axis] = window->pad_begin[own];
    }
    return patches;
}

static bool is_plain_matrix(const Patches *patches) {
    bool plain = patches->planes == 1;
    for (int axis = 0; axis < 2; axis++)
        plain &= patches->size[axis] == 1 && patches->strides[axis] == 1 && !patches->pad[axis] &&
                 patches->in[axis] == patches->out[axis];
    return plain;
}

Rows rows_plan(Patches patches, const Panels *panels) {
    DType type = panels->type;
    bool whole_steps = panels->type == TYPE_F32 || panels->depth % 2 == 0;
    if (is_plain_matrix(&patches) && patches.type == type && whole_steps)
        return (Rows){patches, type, patches.pixel_stride, false};
    /* An odd number of lines keeps the rows of a tile in different sets of the cache. */
    size_t lines = (size_t)divide_up(panels->depth * (int64_t)dtype_size(type), CACHE_LINE) | 1;
    return (Rows){patches, type, (int64_t)(lines * CACHE_LINE / dtype_size(type)), true};
}

size_t rows_scratch_size(const Rows *rows, int64_t count) {
    return rows->staged ? (size_t)(count * rows->stride) * dtype_size(rows->type) + STAGING_SLACK : 0;
}

Matrix rows_fetch(const Rows *rows, const Panels *panels, void *source, Range some, void *scratch) {
    Matrix block = {rows->staged ? scratch : element_at(source, rows->type, some.first * rows->stride), rows->type,
                    rows->stride};
    if (rows->staged) panels->tiles->stage(block, &rows->patches, source, some.first, some.count);
    return block;
}
