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
    bool shares_executable;
    bool jitters; /* it moves each float that it is fed by one fp32 rounding */
} Runner;

bool runner_open(Runner *runner, const Model *model, const RunOptions *options, Error *error);
/* On the model and the packed weights of another, which is to be closed after it. */
void runner_open_beside(Runner *runner, const Runner *other, const RunOptions *options);
void runner_close(Runner *runner);
/* Makes a sample's arrays its inputs. */
bool runner_bind(Runner *runner, Samples *samples, int index, const Tensors *arrays, Arena *arena, Error *error);
/* The same, and runs on them. */
bool runner_feed(Runner *runner, Samples *samples, int index, const Tensors *arrays, Arena *arena, Error *error);
/* Runs again on the same inputs, and measures that. */
bool runner_time(Runner *runner, double *seconds, Error *error);
/* The results under the names of the model's outputs. */
Tensors runner_named_results(const Runner *runner, Arena *arena);

/* Sorts the times. */
double times_median(double *times, int count);
