/* Running a model. An Executable is shared; each thread runs it through a Context of its own. */
#pragma once

#include "ir/graph.h"

typedef struct Executable Executable;
typedef struct Context Context;

typedef struct {
    int threads;      /* 0: all */
    bool no_fuse;     /* node by node, with every rounding that the graph states */
    bool onednn_only; /* products and convolutions never run on our tiled kernels */
    bool reference;   /* on the ops' plain loops, without kernels */
    /* Changes the graph once its shapes are known, as autodiff does. It may replace the outputs. */
    bool (*transform)(void *argument, Graph *graph, Error *error);
    void *argument;
} RunOptions;

/* The model must outlive the executable, and is not changed. Fails with a list of all that cannot run. */
bool executable_create(const Model *model, const RunOptions *options, Executable **executable, Error *error);
void executable_free(Executable *executable);
/* What executable_create would complain of. */
bool model_obstacles(const Model *model, Arena *arena, Strings *obstacles, Error *error);

Context *context_create(Executable *executable);
void context_free(Context *context);

typedef struct {
    const Tensor *items;
    int count;
} Results;

/* Takes one tensor for each of the graph's inputs, in its type; TYPE_UNKNOWN leaves an input at its default. The
 * results last until the next run. For shapes that it has seen, and that do not depend on data, it allocates nothing.
 */
bool context_run(Context *context, const Tensor *inputs, Results *results, Error *error);

typedef enum { STEP_KERNEL, STEP_CAST, STEP_REORDER, STEP_PLAIN_LOOPS } StepKind;

typedef struct {
    StepKind kind;
    const char *label, *op, *implementation;
    DType type; /* that it computes on */
    Shape shape;
    double work;    /* multiply-adds */
    double seconds; /* summed over the runs that were profiled */
    bool fused_epilogue, slow;
} StepInfo;

typedef LIST(const StepInfo *) StepInfos;

/* From now on, times each step. */
void context_profile(Context *context);
/* The steps of the last run, outside loops. */
StepInfos context_steps(const Context *context, Arena *arena);
/* What has run slowly so far, each said once. */
const Strings *context_warnings(const Context *context);

typedef struct {
    int plans_made, weights_packed;
    bool emulates_bf16;  /* some bf16 product runs in fp32 */
    size_t buffer_bytes; /* of the activations of the first stage */
} RunCounts;
RunCounts context_counts(const Context *context);
