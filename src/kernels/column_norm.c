/* A norm of each channel over its positions, of a tensor that lies with its channels last, as convolutions leave it.
 * Transposing it there and back would cost several times as much as the norm. */
#include "kernels/internal.h"

#include <math.h>

/* The positions are cut into as many bands whatever the threads, so that the sums do not depend on them. */
enum { BANDS = 8 };

/* One image. The scratch holds the sums of each band and the sums of its squares, then the three rows below. */
typedef struct {
    const Call *call;
    int64_t corner, positions, width;
    double *sums;
    float *origin; /* the first position; moments about it do not cancel, however large the mean */
    float *mean, *inverse;
} Image;

static void load_position(const Image *image, int64_t at, float *row) {
    DType type = image->call->kernel->operands[0].type;
    routines_for_cpu()->load(row, 1, element_at(image->call->operands[0], type, image->corner + at * image->width),
                             type, 1, image->width);
}

static void sum_bands(void *argument, Range bands, int thread) {
    const Image *image = argument;
    float *row = own_scratch(image->call, thread);
    for (int64_t band = bands.first; band < range_end(bands); band++) {
        double *sums = image->sums + 2 * band * image->width, *squares = sums + image->width;
        memset(sums, 0, 2 * (size_t)image->width * sizeof *sums);
        for (int64_t at = image->positions * band / BANDS; at < image->positions * (band + 1) / BANDS; at++) {
            load_position(image, at, row);
#pragma omp simd
            for (int64_t i = 0; i < image->width; i++) {
                double offset = row[i] - image->origin[i];
                sums[i] += offset;
                squares[i] += offset * offset;
            }
        }
    }
}

static void total_bands(const Image *image) {
    for (int64_t i = 0; i < image->width; i++) {
        double shift = 0, square = 0;
        for (int64_t band = 0; band < BANDS; band++) {
            shift += image->sums[2 * band * image->width + i] / (double)image->positions;
            square += image->sums[(2 * band + 1) * image->width + i] / (double)image->positions;
        }
        image->mean[i] = (float)(image->origin[i] + shift);
        image->inverse[i] = (float)(1 / sqrt(square - shift * shift + image->call->kernel->spec->epsilon));
    }
}

static void normalise_positions(void *argument, Range positions, int thread) {
    const Image *image = argument;
    DType type = image->call->kernel->results[0].type;
    float *row = own_scratch(image->call, thread);
    for (int64_t at = positions.first; at < range_end(positions); at++) {
        load_position(image, at, row);
#pragma omp simd
        for (int64_t i = 0; i < image->width; i++) row[i] = (row[i] - image->mean[i]) * image->inverse[i];
        routines_for_cpu()->store(row, 1, element_at(image->call->results[0], type, image->corner + at * image->width),
                                  type, 1, image->width);
    }
}

static bool column_norm_run(Call *call, Error *error) {
    (void)error;
    const int64_t *dims = call->kernel->operands[0].shape.dims;
    Image image = {.call = call, .positions = dims[2], .width = dims[1], .sums = (double *)call->scratch};
    image.origin = (float *)(image.sums + image.width * 2 * BANDS);
    image.mean = image.origin + image.width;
    image.inverse = image.mean + image.width;

    int threads = threads_for(call->kernel, image.positions * image.width);
    for (int64_t i = 0; i < dims[0]; i++) {
        image.corner = i * image.positions * image.width;
        load_position(&image, 0, image.origin);
        parallel_for(threads, BANDS, sum_bands, &image);
        total_bands(&image);
        parallel_for(threads, image.positions, normalise_positions, &image);
    }
    return true;
}

bool column_norm_create(const KernelRequest *request, Kernel *kernel) {
    enum { FEWEST_CHANNELS = 16 }; /* a vector's worth */
    const Layout *in = &kernel->operands[0];
    const int64_t *dims = in->shape.dims;
    for (int i = 1; i < kernel->operand_count; i++)
        if (kernel->operands[i].type) return false;
    if (in->shape.rank != 3 || kernel->spec->axis != 2 || !kernel->spec->centred || kernel->results[1].type)
        return false;
    if (dims[1] < FEWEST_CHANNELS || in->strides[1] != 1 || in->strides[2] != dims[1] ||
        (dims[0] > 1 && in->strides[0] != dims[1] * dims[2]))
        return false;

    DType type = kernel->results[0].type;
    kernel->results[0] = *in;
    kernel->results[0].type = type;
    kernel_offer_in_place(request, kernel, 0);
    kernel->scratch_size = (size_t)dims[1] * (sizeof(double) * 2 * BANDS + sizeof(float) * 3);
    kernel->thread_scratch_size = (size_t)dims[1] * sizeof(float);
    kernel_set_name(kernel, "column norm");
    kernel->run = column_norm_run;
    return true;
}
