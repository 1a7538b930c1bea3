/* The right-hand factor of a tiled product: panels of columns. */
#include "kernels/tiled/tiled.h"

/* A narrow panel loads more for each sum, so the width is the one that leaves the widest remainder. */
Panels panels_plan(const Tiles *tiles, TileForm form, int64_t depth, int64_t columns) {
    int64_t vectors = divide_up(columns, tiles->lanes), best = tiles->nr[0] / tiles->lanes,
            other = tiles->nr[1] / tiles->lanes;
    bool changes = vectors % best && (vectors - 1) % other > (vectors - 1) % best;
    int64_t width = (changes ? other : best) * tiles->lanes;
    return (Panels){
        .tiles = tiles,
        .form = form,
        .depth = depth,
        .columns = columns,
        .width = width,
        .count = divide_up(columns, width),
        .slices = 1,
    };
}

static Range all_steps(const Panels *panels) {
    return (Range){0, divide_up(panels->depth, panels->form.kr)};
}

/* The bytes of one step of one column. */
static int64_t cell_size(const Panels *panels) {
    return panels->form.kr * (int64_t)dtype_size(panels->form.panel);
}

size_t panels_offset(const Panels *panels, int64_t index) {
    int64_t all = divide_up(panels->columns, panels->tiles->lanes) * panels->tiles->lanes;
    return (size_t)(MIN(index * panels->width, all) * all_steps(panels).count * cell_size(panels));
}

static int64_t columns_in(const Panels *panels, int64_t index) {
    return MIN(panels->width, panels->columns - index * panels->width);
}

void panels_pack(const Panels *panels, int64_t index, char *packed, const void *matrix, DType type,
                 const int64_t *strides) {
    panels->tiles->pack(packed + panels_offset(panels, index), panels->form,
                        element_at(matrix, type, index * panels->width * strides[1]), type, strides, panels->depth,
                        columns_in(panels, index));
}

void panels_prepare_rows(const Panels *panels, Matrix rows, int64_t count, int64_t depth) {
    if (panels->form.pairs_rows) panels->tiles->pair_rows(rows, count, depth);
}

static size_t widened_size(const Panels *panels) {
    if (panels->form.rows == panels->form.panel) return 0;
    return (size_t)(divide_up(all_steps(panels).count, panels->slices) * panels->form.kr * panels->width) *
           sizeof(float);
}

size_t panels_scratch_size(const Panels *panels, int64_t rows, int64_t count) {
    size_t partial_sums = panels->slices > 1 ? (size_t)(rows * count * panels->width) * sizeof(float) : 0;
    return align_up(widened_size(panels) + partial_sums, CACHE_LINE);
}

static const char *panel_at(const Panels *panels, const Factors *factors, int64_t index, int64_t step) {
    int64_t width = panels->width;
    if (index + 1 == panels->count)
        width = divide_up(columns_in(panels, index), panels->tiles->lanes) * panels->tiles->lanes;
    return factors->packed + (index * panels->width * all_steps(panels).count + step * width) * cell_size(panels);
}

/* What is read after this panel's part of a slice; NULL if the thread has no more. */
static const char *panel_after(const Panels *panels, const Factors *factors, Range some, int64_t index, Range steps) {
    if (index + 1 < range_end(some)) return panel_at(panels, factors, index + 1, steps.first);
    if (range_end(steps) < all_steps(panels).count) return panel_at(panels, factors, some.first, range_end(steps));
    return index + 1 < factors->prefetch_end ? panel_at(panels, factors, index + 1, 0) : NULL;
}

static void multiply_slice(const Panels *panels, const Factors *factors, Range some, Range steps,
                           const TileEpilogue *epilogue) {
    PanelProduct product = {
        .rows = factors->rows,
        .row_count = factors->row_count,
        .panel_type = panels->form.panel,
        .steps = steps.count,
        .widened = factors->scratch,
        .resumes = panels->slices > 1 && steps.first > 0,
        .suspends = panels->slices > 1 && range_end(steps) < all_steps(panels).count,
    };
    product.rows.data = matrix_at(factors->rows, 0, steps.first * panels->form.kr);

    for (int64_t i = some.first; i < range_end(some); i++) {
        product.first_column = i * panels->width;
        product.columns = columns_in(panels, i);
        product.panel = panel_at(panels, factors, i, steps.first);
        product.next_panel = panel_after(panels, factors, some, i, steps);
        if (panels->slices > 1)
            product.partial_sums = (float *)(factors->scratch + widened_size(panels)) +
                                   (i - some.first) * factors->row_count * panels->width;
        panels->tiles->multiply(&product, epilogue);
    }
}

/* Cuts the whole ones among the panels into runs of equal length, one for each stream. Returns those left over. */
static Range multiply_in_streams(const Panels *panels, const Factors *factors, Range some,
                                 const TileEpilogue *epilogue) {
    int64_t run = (MIN(range_end(some), panels->columns / panels->width) - some.first) / STREAMS;
    PanelProduct product = {
        .rows = factors->rows,
        .panel_type = panels->form.panel,
        .steps = all_steps(panels).count,
        .columns = panels->width,
    };

    for (int64_t i = some.first; i < some.first + run; i++) {
        product.first_column = i * panels->width;
        product.panel = panel_at(panels, factors, i, 0);
        panels->tiles->multiply_streams(&product, run * panels->width, epilogue);
    }
    return (Range){some.first + STREAMS * run, some.count - STREAMS * run};
}

void panels_multiply(const Panels *panels, const Factors *factors, Range some, const TileEpilogue *epilogue) {
    if (factors->row_count == 1) some = multiply_in_streams(panels, factors, some, epilogue);
    for (int64_t slice = 0; slice < panels->slices; slice++)
        multiply_slice(panels, factors, some, range_part(all_steps(panels), panels->slices, slice), epilogue);
}

void panels_multiply_part(const Panels *panels, const Factors *factors, Range depth, const TileEpilogue *epilogue) {
    const Range steps = {depth.first / panels->form.kr, divide_up(depth.count, panels->form.kr)};
    multiply_slice(panels, factors, (Range){0, panels->count}, steps, epilogue);
}
