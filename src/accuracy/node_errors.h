/* Node by node: what each one's rounding costs. */
#pragma once

#include "accuracy/metrics.h"
#include "accuracy/verdict.h"
#include "ops/meter.h"
#include "passes/amp.h"
#include "passes/execution.h"
#include "session/job.h"

/* A node of the fp32 model with a float result, and its counterpart in the rewritten one. */
typedef struct {
    const Node *node, *rewritten;
    const char *label, *scope, *reason;
    bool demoted;

    /* Sums of squares over the samples. */
    double effect;       /* of its own roundings on the outputs, relative to them and to first order */
    Meter own;           /* of those roundings at its result, and of that result */
    bool has_gradient;   /* in every sample that ran it */
    bool lacks_gradient; /* in some such sample */

    bool is_traced; /* it lies in the main graph, so `total` is measured */

    Metrics total;  /* of its result in a real run: its own error and what it inherits */
    double seconds; /* of the steps that bear its name */
} NodeError;

typedef struct {
    Arena arena;
    const Model *reference, *candidate;
    LIST(NodeError) nodes;
    NodeError **by_rewritten; /* by the id of a node of the candidate */
    int samples;
} NodeErrors;

/* Pairs the nodes by the names of their results. `rewrite`, which gives the reasons, may be NULL. */
void node_errors_open(NodeErrors *errors, const Model *reference, const Model *candidate, const Rewrite *rewrite);
void node_errors_close(NodeErrors *errors);

/* An operand's type or, if it is a weight behind a cast to fp32, the type in which that is stored. */
DType node_errors_stored_type(const Value *operand);

/* Forward passes with and without each node's roundings, and backward ones with random output gradients. */
enum { SENSITIVITY_BACKWARD_PASSES = 4, SENSITIVITY_PASSES = 2 + SENSITIVITY_BACKWARD_PASSES };
/* Estimates every node's effect on the judge's subjects at once. The roundings in `skipped` are left out. */
bool node_errors_estimate(NodeErrors *errors, const Judge *judge, SampleSet set, const SkippedRoundings *skipped);
/* Runs both models, node by node, and compares every result. */
bool node_errors_trace(NodeErrors *errors, Job *job, SampleSet set);

/* The relative error that the node adds to the outputs or, where there is no gradient, to its own result. */
double node_errors_added(const NodeErrors *errors, const NodeError *node);
/* The demoted nodes, worst first. */
typedef LIST(const NodeError *) Ranking;
Ranking node_errors_rank(const NodeErrors *errors, Arena *arena);
/* The nodes of the candidate that must be fp32 for this one's roundings to go: itself and the light ones around it. */
Nodes node_errors_group(const NodeErrors *errors, const NodeError *node, Arena *arena);
/* The first node whose result stops being finite, or NULL. */
const NodeError *node_errors_first_not_finite(const NodeErrors *errors);
