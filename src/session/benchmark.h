/* Timing a model. */
#pragma once

#include "session/job.h"
#include "session/stepper.h"

typedef struct {
    int runs; /* 0: as many as fit a few seconds */
    bool profile;
    CarryOptions carry;
} BenchmarkOptions;

bool benchmark_model(Job *job, const Model *model, const BenchmarkOptions *options);
