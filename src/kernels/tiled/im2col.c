/* The left-hand factor of a tiled product: rows of a matrix, or patches of images. */
#include "kernels/tiled/tiled.h"

Patches patches_of_matrix(DType type, int64_t rows, int64_t columns, int64_t stride) {
    return (Patches){
        .type = type,
        .images = 1,
        .planes = 1,
        .channels = columns,
        .pixel_stride = stride,
        .in = {1, rows},
        .out = {1, rows},
        .size = {1, 1},
        .strides = {1, 1},
        .dilations = {1, 1},
    };
}

Patches patches_of_conv(const Kernel *kernel, DType type) {
    const Shape *in = &kernel->operands[0].shape, *out = &kernel->results[0].shape;
    const Window *window = &kernel->spec->window;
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

/* The first level of the cache has a set for each line of a page. Rows that are half a page apart, or any multiple of
 * that, crowd a tile into one or two sets. AVX2's six rows leave the panel some of a set's eight ways; AVX-512's eight
 * leave none. */
static bool rows_conflict(const Patches *patches, const Tiles *tiles) {
    enum { HALF_PAGE = 2048, FEWEST_ROWS = 7 };
    return tiles->lanes == 16 && patches->pixel_stride * (int64_t)dtype_size(patches->type) % HALF_PAGE == 0 &&
           patches->images * patches->out[0] * patches->out[1] >= FEWEST_ROWS;
}

static Rows staged(Patches patches, const Panels *panels) {
    /* An odd number of lines keeps the rows of a tile in different sets. */
    DType type = panels->form.rows;
    size_t lines = (size_t)divide_up(panels->depth * (int64_t)dtype_size(type), CACHE_LINE) | 1;
    int64_t stride = (int64_t)(lines * CACHE_LINE / dtype_size(type));
    return (Rows){.patches = patches, .type = type, .stride = stride, .copied = true};
}

Rows rows_plan(Patches patches, const Panels *panels) {
    DType type = panels->form.rows;
    bool lie_so = panels->depth % panels->form.kr == 0 && !panels->form.pairs_rows;
    if (is_plain_matrix(&patches) && patches.type == type && lie_so && !rows_conflict(&patches, panels->tiles))
        return (Rows){.patches = patches, .type = type, .stride = patches.pixel_stride};
    return staged(patches, panels);
}

/* Whether it has a number for each channel of each image. */
static bool is_gate(const Layout *gates, const Shape *images) {
    const Shape *shape = &gates->shape;
    return dtype_is_f32_or_bf16(gates->type) && shape->rank == images->rank && shape->dims[0] == images->dims[0] &&
           shape->dims[1] == images->dims[1] && shape_span(shape, 2, shape->rank) == 1 && gates->strides[1] == 1;
}

bool rows_plan_gated(Rows *rows, const Kernel *gating, const Panels *panels) {
    const MapProgram *program = &gating->spec->program;
    const Shape *shape = &gating->results[0].shape;
    if (gating->spec->kind != KERNEL_MAP || gating->operand_count != 2 || !map_is_product(program)) return false;
    const int gates = is_gate(&gating->operands[1], shape) ? 1 : 0;
    const Layout *images = &gating->operands[1 - gates], wanted = layout_channels_last(images->type, shape);
    if (!is_gate(&gating->operands[gates], shape) || !dtype_is_f32_or_bf16(images->type) ||
        !layout_same_strides(images, &wanted) || !is_plain_matrix(&rows->patches))
        return false;

    *rows = staged(rows->patches, panels);
    rows->gating = gating;
    rows->gates = gates;
    return true;
}

Matrix rows_fetch_gated(const Rows *rows, const Panels *panels, void *const *operands, Range some, void *scratch) {
    const Layout *gates = &rows->gating->operands[rows->gates], *images = &rows->gating->operands[1 - rows->gates];
    const int64_t pixels = rows->patches.in[0] * rows->patches.in[1], channels = rows->patches.channels;
    const Matrix block = {scratch, rows->type, rows->stride};
    for (int64_t row = some.first, end; row < range_end(some); row = end) {
        const int64_t image = row / pixels;
        end = MIN((image + 1) * pixels, range_end(some));
        const Matrix to = {matrix_at(block, row - some.first, 0), block.type, block.stride};
        const Matrix from = {element_at(operands[1 - rows->gates], images->type, row * channels), images->type,
                             channels};
        const Matrix gate = {element_at(operands[rows->gates], gates->type, image * gates->strides[0]), gates->type};
        panels->tiles->gate_rows(to, from, gate, end - row, channels);
    }
    panels_prepare_rows(panels, block, some.count, channels);
    return block;
}

size_t rows_scratch_size(const Rows *rows, int64_t count) {
    return rows->copied ? (size_t)(count * rows->stride) * dtype_size(rows->type) + IM2COL_SLACK : 0;
}

Matrix rows_fetch(const Rows *rows, const Panels *panels, void *source, Range some, void *scratch) {
    Matrix block = {rows->copied ? scratch : element_at(source, rows->type, some.first * rows->stride), rows->type,
                    rows->stride};
    if (!rows->copied) return block;
    panels->tiles->im2col(block, &rows->patches, source, some.first, some.count);
    panels_prepare_rows(panels, block, some.count, panels->depth);
    return block;
}
