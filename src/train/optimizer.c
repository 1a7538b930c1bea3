/* The update rules. */
#include "train/optimizer.h"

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

void parameter_update(const Parameter *parameter, const OptimizerOptions *options, int64_t step, const float *gradient,
                      int threads) {
    float *weight = parameter->weight.data, *velocity = parameter->velocity, *energy = parameter->energy;
    int64_t count = shape_count(&parameter->weight.shape);
    const float rate = options->rate, momentum = options->momentum, decay = 0.999F, epsilon = 1e-8F;
    if (!options->adam) {
#pragma omp parallel for simd num_threads(threads) if (parallel : count >= SMALLEST_PARALLEL)
        for (int64_t i = 0; i < count; i++) {
            velocity[i] = momentum * velocity[i] + gradient[i];
            weight[i] -= rate * velocity[i];
        }
        return;
    }
    /* The running means start at zero, and these undo that bias. */
    const float stride = rate / (1 - powf(momentum, (float)step)), lift = 1 / (1 - powf(decay, (float)step));
#pragma omp parallel for simd num_threads(threads) if (parallel : count >= SMALLEST_PARALLEL)
    for (int64_t i = 0; i < count; i++) {
        velocity[i] = momentum * velocity[i] + (1 - momentum) * gradient[i];
        energy[i] = decay * energy[i] + (1 - decay) * gradient[i] * gradient[i];
        weight[i] -= stride * velocity[i] / (sqrtf(lift * energy[i]) + epsilon);
    }
}
