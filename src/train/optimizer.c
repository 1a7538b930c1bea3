/* The update rules. */
#include "train/optimizer.h"

#include "base/parallel.h"

#include <math.h>

enum { SMALLEST_PARALLEL = 1 << 14 };

bool parameter_open(Parameter *parameter, const OptimizerOptions *options, Arena *arena, Error *error) {
    Tensor m = parameter->weight, v = parameter->weight;
    if (!tensor_allocate(&m, arena, error) || (options->adam && !tensor_allocate(&v, arena, error))) return false;
    parameter->m = m.data;
    parameter->v = options->adam ? v.data : NULL;
    return true;
}

typedef struct {
    const Parameter *parameter;
    const OptimizerOptions *options;
    int64_t step;
    const float *gradient;
    float rate, clipping; /* the latter multiplies the gradient */
} Update;

static void update_by_sgd(void *argument, Range part, int thread) {
    (void)thread;
    const Update *update = argument;
    float *weight = update->parameter->weight.data, *m = update->parameter->m;
    const float *gradient = update->gradient, rate = update->rate, momentum = update->options->momentum;
    const float clipping = update->clipping, weight_decay = update->options->weight_decay;
#pragma omp simd
    for (int64_t i = part.first; i < part.first + part.count; i++) {
        m[i] = momentum * m[i] + (clipping * gradient[i] + weight_decay * weight[i]);
        weight[i] -= rate * m[i];
    }
}

static void update_by_adam(void *argument, Range part, int thread) {
    (void)thread;
    const Update *update = argument;
    const Parameter *parameter = update->parameter;
    float *weight = parameter->weight.data, *m = parameter->m, *v = parameter->v;
    const float *gradient = update->gradient, momentum = update->options->momentum, beta2 = 0.999F, epsilon = 1e-8F;
    /* The running means start at zero, and these undo that bias. */
    const float step_size = update->rate / (1 - powf(momentum, (float)update->step));
    const float v_correction = 1 / (1 - powf(beta2, (float)update->step));
    const float clipping = update->clipping, kept = 1 - update->rate * update->options->weight_decay;
#pragma omp simd
    for (int64_t i = part.first; i < part.first + part.count; i++) {
        float clipped = clipping * gradient[i];
        m[i] = momentum * m[i] + (1 - momentum) * clipped;
        v[i] = beta2 * v[i] + (1 - beta2) * clipped * clipped;
        weight[i] = kept * weight[i] - step_size * m[i] / (sqrtf(v_correction * v[i]) + epsilon);
    }
}

/* The share of the learning rate that a step takes. */
static double scheduled_share(const OptimizerOptions *options, TrainingStep step) {
    double done = (double)(step.number - 1), warmup = (double)options->warmup_steps;
    if (done < warmup) return done / warmup;
    double progress = (done - warmup) / ((double)step.total - warmup);
    switch (options->rate_decay) {
    case DECAY_LINEAR: return 1 - progress;
    case DECAY_COSINE: return (1 + cos(M_PI * progress)) / 2;
    default: return 1;
    }
}

static double clipping_factor(const Tensor *gradients, int count, double limit) {
    if (limit == 0) return 1;
    double squares = 0;
    for (int i = 0; i < count; i++) {
        const float *gradient = gradients[i].data;
        int64_t size = shape_count(&gradients[i].shape);
#pragma omp simd reduction(+ : squares)
        for (int64_t at = 0; at < size; at++) squares += (double)gradient[at] * gradient[at];
    }
    return fmin(1, limit / (sqrt(squares) + 1e-6));
}

void parameters_update(const Parameter *parameters, const Tensor *gradients, int count, const OptimizerOptions *options,
                       TrainingStep step) {
    Update update = {
        .options = options,
        .step = step.number,
        .rate = (float)(options->rate * scheduled_share(options, step)),
        .clipping = (float)clipping_factor(gradients, count, options->clip_norm),
    };

    for (int i = 0; i < count; i++) {
        int64_t size = shape_count(&parameters[i].weight.shape);
        update.parameter = &parameters[i];
        update.gradient = gradients[i].data;
        parallel_for(size >= SMALLEST_PARALLEL ? step.threads : 1, size, options->adam ? update_by_adam : update_by_sgd,
                     &update);
    }
}
