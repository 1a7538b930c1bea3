/* The options of all jobs, as the caller has set them. */
#pragma once

#include "accuracy/compare.h"
#include "accuracy/criteria.h"
#include "accuracy/metrics.h"
#include "bf16rewrite.h"
#include "runtime/runtime.h"

typedef enum { OPTIMIZER_ADAM, OPTIMIZER_SGD } OptimizerKind;

/* A number that has no default, and is not given, is NAN. */
struct bf16r_options {
    RunOptions run;
    double seed;

    int opset;
    bool simulate;

    Strings carried;
    int steps, runs;
    bool profile;

    Criteria criteria; /* but for its scorer */
    bf16r_metric *metric;
    void *metric_argument;
    double max_cost;
    bool per_node, speed;
    PeerTiming peer;
    double time_limit;

    const char *labels;
    int loss, optimizer, schedule; /* a Loss, an OptimizerKind and a RateDecay */
    int epochs, batch_size;
    double learning_rate, momentum, weight_decay, clip_norm, warmup;
    Strings frozen;
    bool reinitialize;

    bf16r_progress *progress;
    void *argument;
    Arena arena;
};

/* The defaults in place of NULL. */
const bf16r_options *api_options(const bf16r_options *options);
