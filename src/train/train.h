/* Mixed-precision training: bf16 forward and backward, fp32 master weights. */
#pragma once

#include "ir/policy.h"
#include "runtime/runtime.h"
#include "session/job.h"
#include "train/examples.h"
#include "train/loss.h"
#include "train/optimizer.h"

typedef struct {
    const Policy *policy; /* NULL to run the model as written */
    const char *labels;   /* their key in the datasets */
    Loss loss;
    OptimizerOptions optimizer;
    int epochs, batch;
    bool reinitialize; /* start from seeded random weights */
    Strings frozen;    /* globs */
} TrainOptions;

/* Trains on the job's samples, and leaves in `model` the weights of the last of the `epochs` that were finished. If the
 * listener cancels, they are fewer than asked for. `validation` may be NULL. */
bool train_model(Job *job, Model *model, Samples *validation, const TrainOptions *options, int *epochs);
