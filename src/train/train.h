/* Mixed-precision training: bf16 forward and backward, fp32 master weights. */
#pragma once

#include "ir/policy.h"
#include "runtime/runtime.h"
#include "train/examples.h"
#include "train/loss.h"
#include "train/optimizer.h"

typedef struct {
    double loss, accuracy; /* the latter is NAN for mean squared error */
} Score;

typedef struct {
    int epoch;           /* from 1 */
    int64_t done, total; /* examples of this epoch */
    Score training;      /* so far in this epoch */
    bool finished;       /* the epoch is over, and what follows is set */
    Score validation;    /* NAN without a validation set */
    double median_step_seconds;
} Progress;

typedef struct {
    const Policy *policy; /* NULL to run the model as written */
    RunOptions run;
    const char *labels; /* their key in the datasets */
    Loss loss;
    OptimizerOptions optimizer;
    int epochs, batch;
    uint64_t seed;
    bool reinitialize; /* start from seeded random weights */
    Strings frozen;    /* globs */
    /* Called after each step and each epoch. False stops the training. */
    bool (*progress)(void *argument, const Progress *progress);
    void *argument;
} TrainOptions;

typedef struct {
    int epochs; /* that were finished */
    Strings warnings;
    bool emulated; /* bf16 products ran in fp32 */
} TrainResult;

/* Leaves in `model` the weights of the last finished epoch. `validation` may be NULL. */
bool train(Model *model, const Dataset *data, const Dataset *validation, const TrainOptions *options, Arena *arena,
           TrainResult *result, Error *error);
