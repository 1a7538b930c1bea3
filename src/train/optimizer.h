/* SGD with momentum, and Adam, on fp32 master weights, with PyTorch's conventions. */
#pragma once

#include "base/tensor.h"

typedef struct {
    bool adam;
    float rate, momentum;
} OptimizerOptions;

typedef struct {
    Tensor weight;
    float *velocity, *energy; /* running means of the gradient and, for Adam, of its square */
} Parameter;

bool parameter_open(Parameter *parameter, const OptimizerOptions *options, Arena *arena, Error *error);
/* `step` counts from 1. */
void parameter_update(const Parameter *parameter, const OptimizerOptions *options, int64_t step, const float *gradient,
                      int threads);
