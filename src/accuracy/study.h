/* Node by node: what each one's rounding costs. */
#pragma once

#include "accuracy/metrics.h"
#include "driver/runner.h"
#include "passes/amp.h"

/* A node of the fp32 model's main graph with a float result, and its counterpart in the bf16 model. */
typedef struct {
    const Node *node, *twin;
    const char *label, *scope, *reason;
    bool lowered;

    /* Sums of squares over the samples. */
    double effect;              /* of its own roundings on the outputs, relative to them and to first order */
    double own_error, own_size; /* of those roundings at its result, and of that result */
    bool has_gradient;

    Metrics total;  /* of its result in a real run: its own error and what it inherits */
    double seconds; /* of the steps that bear its name */
} NodeStudy;

typedef struct {
    Arena arena;
    const Model *reference, *candidate;
    LIST(NodeStudy) nodes;
    NodeStudy **by_twin; /* by the id of a node of the candidate */
    int samples;
} Study;

/* Reads sample `index` of some set. */
typedef struct {
    Samples *samples;
    int first, count;
    int64_t first_row, rows; /* if `rows` is not 0, only these of each input, along its first axis */
} SampleSet;
bool sample_set_read(const SampleSet *set, int index, Arena *arena, Tensors *arrays, Error *error);

/* Pairs the nodes by the names of their results. `rewrite`, which gives the reasons, may be NULL. */
void study_open(Study *study, const Model *reference, const Model *candidate, const Rewrite *rewrite);
void study_close(Study *study);

/* Forward passes with and without each node's roundings, and backward ones with random output gradients. */
enum { PROBE_BACKWARD_PASSES = 4, PROBE_PASSES = 2 + PROBE_BACKWARD_PASSES };
/* Estimates every node's effect at once. */
bool study_estimate(Study *study, const SampleSet *set, RunOptions options, Error *error);
/* Runs both models, node by node, and compares every result. */
bool study_trace(Study *study, const SampleSet *set, RunOptions options, Error *error);

/* The relative error that the node adds to the outputs or, where there is no gradient, to its own result. */
double study_added_error(const Study *study, const NodeStudy *node);
/* The lowered nodes, worst first. */
typedef LIST(const NodeStudy *) Ranking;
Ranking study_rank(const Study *study, Arena *arena);
/* The nodes of the candidate that must be fp32 for this one's roundings to go: itself and the light ones around it. */
Nodes study_group(const Study *study, const NodeStudy *node, Arena *arena);
/* The first node whose result stops being finite, or NULL. */
const NodeStudy *study_first_loss(const Study *study);
