/* Pooling over regions of interest. How many samples a region takes depends on the data, so these are loops. */
#include "ops/common.h"

#include <inttypes.h>
#include <math.h>

static bool align_infer(Node *node, Error *error) {
    if (!node_require_rank(node, 0, 4, 4, error)) return false;
    int64_t count = shape_count(input_shape(node, 2));
    if (!shape_equal(input_shape(node, 1), &SHAPE(count, 4)))
        return FAIL(error, "it needs four corners for each of %" PRId64 " regions", count);
    set_shape(node, 0,
              SHAPE(count, input_shape(node, 0)->dims[1], attribute_int(node, "output_height", 1),
                    attribute_int(node, "output_width", 1)));
    return true;
}

/* A region along one axis. */
typedef struct {
    double start, bin;
    int64_t size, samples; /* of the image, and in each bin */
} Extent;

static bool read_extent(const Node *node, const Tensor *in, const Tensor *out, int64_t region, int axis, Extent *extent,
                        Error *error) {
    enum { MOST_SAMPLES = 1 << 12 }; /* along one bin */
    bool centred = attribute_is(node, "coordinate_transformation_mode", "half_pixel", "half_pixel");
    double scale = attribute_float(node, "spatial_scale", 1);

    /* The corners are x1, y1, x2, y2. */
    int64_t corner = 4 * region + 3 - axis;
    double start = tensor_get(&in[1], corner) * scale, length = tensor_get(&in[1], corner + 2) * scale - start;
    double bin = (centred ? length : fmax(length, 1)) / (double)out->shape.dims[axis];
    double samples = attribute_int(node, "sampling_ratio", 0) > 0 ? (double)attribute_int(node, "sampling_ratio", 0)
                                                                  : ceilf((float)bin);
    if (!(samples <= MOST_SAMPLES) || !isfinite(start + bin))
        return FAIL(error, "region %" PRId64 " is too large", region);

    *extent = (Extent){.start = centred ? start - 0.5 : start,
                       .bin = bin,
                       .size = in->shape.dims[axis],
                       .samples = (int64_t)fmax(samples, 0)};
    return true;
}

/* The two cells around a sample. Their weights are zero more than a cell outside the image. */
typedef struct {
    int64_t cells[2];
    double weights[2];
} Neighbours;

static Neighbours neighbours_of(const Extent *extent, int64_t bin, int64_t sample) {
    double at = extent->start + extent->bin * ((double)bin + ((double)sample + 0.5) / (double)extent->samples);
    if (at < -1 || at > (double)extent->size) return (Neighbours){{0}};
    at = fmin(fmax(at, 0), (double)extent->size - 1);
    int64_t low = (int64_t)at;
    return (Neighbours){.cells = {low, MIN(low + 1, extent->size - 1)},
                        .weights = {1 - (at - (double)low), at - (double)low}};
}

/* Takes one sample into every channel's total. In max mode each of its four terms competes by itself. */
static void add_sample(const Tensor *image, int64_t first, Neighbours y, Neighbours x, bool largest, double *totals) {
    const int64_t *dims = image->shape.dims;
    for (int corner = 0; corner < 4; corner++) {
        int64_t at = first + y.cells[corner / 2] * dims[3] + x.cells[corner % 2];
        double weight = y.weights[corner / 2] * x.weights[corner % 2];
        for (int64_t channel = 0; channel < dims[1]; channel++) {
            double term = weight * tensor_get(image, at + channel * dims[2] * dims[3]);
            totals[channel] = largest ? fmax(totals[channel], term) : totals[channel] + term;
        }
    }
}

static bool align_region(const Node *node, const Tensor *in, const Tensor *out, int64_t region, double *totals,
                         Error *error) {
    Extent down, across;
    int64_t image = tensor_get_int(&in[2], region);
    if (!index_check(&image, in->shape.dims[0], error) || !read_extent(node, in, out, region, 2, &down, error) ||
        !read_extent(node, in, out, region, 3, &across, error))
        return false;

    bool largest = attribute_is(node, "mode", "avg", "max");
    int64_t channels = out->shape.dims[1], width = out->shape.dims[3], bins = out->shape.dims[2] * width,
            samples = down.samples * across.samples;
    if (!samples) return true;
    for (int64_t bin = 0; bin < bins; bin++) {
        for (int64_t channel = 0; channel < channels; channel++) totals[channel] = largest ? -INFINITY : 0;
        for (int64_t i = 0; i < samples; i++)
            add_sample(in, image * shape_span(&in->shape, 1, 4), neighbours_of(&down, bin / width, i / across.samples),
                       neighbours_of(&across, bin % width, i % across.samples), largest, totals);
        double divisor = largest ? 1 : (double)samples;
        for (int64_t channel = 0; channel < channels; channel++)
            tensor_set(out, (region * channels + channel) * bins + bin, totals[channel] / divisor);
    }
    return true;
}

static bool align_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    if (!shape_count(&in->shape)) return true;
    Arena scratch = {0};
    Tensor totals = {.type = TYPE_F64, .shape = SHAPE(out->shape.dims[1])};
    bool ok = tensor_allocate(&totals, &scratch, error);
    for (int64_t region = 0; ok && region < out->shape.dims[0]; region++)
        ok = align_region(node, in, out, region, totals.data, error);
    arena_free(&scratch);
    return ok;
}

static void state_old_alignment(Emitter *emitter, Node *node) {
    (void)emitter;
    attribute_set_string(node, "coordinate_transformation_mode", "output_half_pixel");
}

const OpDef op_roi_align = {
    .name = "RoiAlign",
    .traits = OP_WINDOWED,
    .coordinate_operands = SLOT(1),
    .infer = align_infer,
    .eval = align_eval,
    .upgrades = {{16, .apply = state_old_alignment}},
};

static bool max_pool_infer(Node *node, Error *error) {
    Ints pooled = attribute_ints(node, "pooled_shape");
    if (!node_require_rank(node, 0, 4, 4, error) || !node_require_rank(node, 1, 2, 2, error)) return false;
    if (pooled.count != 2 || input_shape(node, 1)->dims[1] != 5)
        return FAIL(error, "it needs a pooled_shape of two sizes, and five numbers for each region");
    set_shape(node, 0,
              SHAPE(input_shape(node, 1)->dims[0], input_shape(node, 0)->dims[1], pooled.items[0], pooled.items[1]));
    return true;
}

typedef struct {
    int64_t first, end;
} Cells;

/* A region is an image, then x1, y1, x2 and y2, which are rounded to cells and inclusive. */
static Cells cells_of_bin(const Node *node, const Tensor *in, const Tensor *out, const Index *index, int axis) {
    float scale = attribute_float(node, "spatial_scale", 1), size = (float)in->shape.dims[axis];
    int64_t corner = 5 * index->at[0] + 4 - axis;
    float start = roundf((float)tensor_get(&in[1], corner) * scale),
          last = roundf((float)tensor_get(&in[1], corner + 2) * scale);
    float bin = fmaxf(last - start + 1, 1) / (float)out->shape.dims[axis], at = (float)index->at[axis];
    return (Cells){(int64_t)fminf(fmaxf(start + floorf(at * bin), 0), size),
                   (int64_t)fminf(fmaxf(start + ceilf((at + 1) * bin), 0), size)};
}

static bool max_pool_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    const int64_t *dims = in->shape.dims;
    EACH_INDEX (index, &out->shape) {
        int64_t image = tensor_get_int(&in[1], 5 * index.at[0]);
        if (!index_check(&image, dims[0], error)) return false;
        Cells rows = cells_of_bin(node, in, out, &index, 2), columns = cells_of_bin(node, in, out, &index, 3);
        double largest = rows.first < rows.end && columns.first < columns.end ? -INFINITY : 0;
        for (int64_t y = rows.first; y < rows.end; y++)
            for (int64_t x = columns.first; x < columns.end; x++)
                largest = fmax(largest, tensor_get(in, ((image * dims[1] + index.at[1]) * dims[2] + y) * dims[3] + x));
        tensor_set(out, index.flat, largest);
    }
    return true;
}

const OpDef op_max_roi_pool = {.name = "MaxRoiPool",
                               .traits = OP_WINDOWED,
                               .coordinate_operands = SLOT(1),
                               .infer = max_pool_infer,
                               .eval = max_pool_eval};
