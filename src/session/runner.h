/* One model, ready to run on one thread's behalf. */
#pragma once

#include "runtime/runtime.h"
#include "session/samples.h"

/* A zeroed Runner may be closed. */
typedef struct {
    const Model *model;
    Executable *executable;
    Context *context;
    Tensor *inputs; /* of the last runner_feed */
    Results results;
} Runner;

bool runner_open(Runner *runner, const Model *model, const RunOptions *options, Error *error);
void runner_close(Runner *runner);
/* Binds a sample's arrays and runs on them. */
bool runner_feed(Runner *runner, Samples *samples, int index, const Tensors *arrays, Arena *arena, Error *error);
/* Runs again on the same inputs, and measures that. */
bool runner_time(Runner *runner, double *seconds, Error *error);
/* The results under the names of the model's outputs. */
Tensors runner_named_results(const Runner *runner, Arena *arena);

/* Sorts the times. */
double times_median(double *times, int count);
