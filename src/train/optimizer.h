/* SGD with momentum, and AdamW, on fp32 master weights, with PyTorch's conventions. */
#pragma once

#include "base/tensor.h"

/* How the learning rate falls to zero after the warm-up. */
typedef enum { DECAY_NONE, DECAY_LINEAR, DECAY_COSINE } RateDecay;

typedef struct {
    bool adam;
    float rate, momentum, weight_decay;
    float clip_norm; /* of all gradients together; 0 for no limit */
    int64_t warmup_steps;
    RateDecay rate_decay;
} OptimizerOptions;

typedef struct {
    Tensor weight;
    float *m, *v; /* running means of the gradient and, for Adam, of its square */
} Parameter;

bool parameter_open(Parameter *parameter, const OptimizerOptions *options, Arena *arena, Error *error);

typedef struct {
    int64_t number, total; /* the former counts from 1 */
    int threads;
} TrainingStep;

/* There is an fp32 gradient for each parameter. */
void parameters_update(const Parameter *parameters, const Tensor *gradients, int count, const OptimizerOptions *options,
                       TrainingStep step);
