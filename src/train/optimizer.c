/* The update rules. */
#include "train/optimizer.h"

#include "base/parallel.h"

#include <math.h>

enum { SMALLEST_PARALLEL = 1 << 14 };

bool parameter_open(Parameter *parameter, const OptimizerOptions *options, Arena *arena, Error *error) {
    Tensor velocity = parameter->weight, energy = parameter->weight;
    if (!tensor_allocate(&velocity, arena, error) || (options->adam && !tensor_allocate(&energy, arena, error)))
        return false;
    parameter->velocity = velocity.data;
    parameter->energy = options->adam ? energy.data : NULL;
    return true;
}

typedef struct {
    const Parameter *parameter;
    const OptimizerOptions *options;
    int64_t step;
    const float *gradient;
} Update;

static void update_by_sgd(void *argument, Range part, int thread) {
    (void)thread;
    const Update *update = argument;
    float *weight = update->parameter->weight.data, *velocity = update->parameter->velocity;
    const float *gradient = update->gradient, rate = update->options->rate, momentum = update->options->momentum;
#pragma omp simd
    for (int64_t i = part.first; i < part.first + part.count; i++) {
        velocity[i] = momentum * velocity[i] + gradient[i];
        weight[i] -= rate * velocity[i];
    }
}

static void update_by_adam(void *argument, Range part, int thread) {
    (void)thread;
    const Update *update = argument;
    const Parameter *parameter = update->parameter;
    float *weight = parameter->weight.data, *velocity = parameter->velocity, *energy = parameter->energy;
    const float *gradient = update->gradient, momentum = update->options->momentum, decay = 0.999F, epsilon = 1e-8F;
    /* The running means start at zero, and these undo that bias. */
    const float stride = update->options->rate / (1 - powf(momentum, (float)update->step));
    const float lift = 1 / (1 - powf(decay, (float)update->step));
#pragma omp simd
    for (int64_t i = part.first; i < part.first + part.count; i++) {
        velocity[i] = momentum * velocity[i] + (1 - momentum) * gradient[i];
        energy[i] = decay * energy[i] + (1 - decay) * gradient[i] * gradient[i];
        weight[i] -= stride * velocity[i] / (sqrtf(lift * energy[i]) + epsilon);
    }
}

void parameter_update(const Parameter *parameter, const OptimizerOptions *options, int64_t step, const float *gradient,
                      int threads) {
    int64_t count = shape_count(&parameter->weight.shape);
    Update update = {.parameter = parameter, .options = options, .step = step, .gradient = gradient};
    parallel_for(count >= SMALLEST_PARALLEL ? threads : 1, count, options->adam ? update_by_adam : update_by_sgd,
                 &update);
}
