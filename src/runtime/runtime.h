/* Running a model. An Executable is shared; each thread runs it through a Context of its own. */
#pragma once

#include "ir/graph.h"

typedef struct Executable Executable;
typedef struct Context Context;
typedef struct SkippedRoundings SkippedRoundings;

typedef struct Plan Plan;

/* Is shown an output's type and shape before the steps that make it. It may set the data, for them to write there. */
typedef bool OutputPlacer(void *argument, int output, Tensor *tensor, Error *error);

typedef struct {
    uint64_t seed;             /* of the random ops */
    int threads;               /* 0: as many as there are free cores */
    bool no_fuse;              /* node by node, with every rounding that the graph states */
    bool onednn_only;          /* products and convolutions never run on our tiled kernels */
    bool last_token;           /* outputs with scores for each token have only the last */
    bool reference;            /* on the ops' plain loops, without kernels */
    const struct Tiles *tiles; /* NULL, or the inner loops that all products are to run on, in place of this CPU's */

    /* Changes the graph once its shapes are known, as autodiff does. It may replace the outputs. */
    bool (*transform)(void *argument, Graph *graph, Error *error);
    void *argument;

    /* Unless NULL, each plan is given to `dump` after the pass of this name, a line at a time. */
    const char *dump_pass;
    void (*dump)(void *listener, const char *line);
    void *listener;

    /* Unless NULL, it sees each plan before that runs, and may fail the run. A nested plan is of a loop's body, or
     * comes after shapes that depend on data. */
    bool (*observe)(void *observer, const Plan *plan, bool nested, Error *error);
    void *observer;
    SkippedRoundings *skipped; /* NULL, or where each plan notes the roundings that its fusions skip */
} RunOptions;

/* The names of the passes, in order; NULL past the last. */
const char *pipeline_pass_name(int index);

/* The model must outlive the executable, and is not changed. Fails with a list of all that cannot run. */
bool executable_create(const Model *model, Executable **executable, Error *error);
void executable_free(Executable *executable);
/* For each node of the main graph, in order: NULL if it can be executed, else why not. */
const char **model_node_obstacles(const Model *model, Arena *arena);
/* What executable_create would complain of. */
bool model_obstacles(const Model *model, Arena *arena, Strings *obstacles, Error *error);

Context *context_create(Executable *executable, const RunOptions *options);
void context_free(Context *context);
/* For the caller to change. The runs after that make new plans. */
RunOptions *context_change_options(Context *context);
/* Starts the random ops' draws anew. */
void context_seed(Context *context, uint64_t seed);

typedef struct {
    int cores;    /* 0, or for a context of 0 threads: the most cores to use, in place of OpenMP's setting */
    bool no_spin; /* the threads end after each run */
} Threading;

/* For the caller to change at any time. */
Threading *context_threading(Context *context);

typedef struct {
    const Tensor *items;
    int count;
} Results;

/* Takes one tensor for each of the graph's inputs, in its type; TYPE_UNKNOWN leaves an input at its default, or at its
 * carried state. The results last until the next run, and may be its inputs. */
bool context_run(Context *context, const Tensor *inputs, Results *results, Error *error);

/* The same in two steps. What is carried changes only in the second, which cannot fail. */
bool context_try(Context *context, const Tensor *inputs, Results *results, Error *error);
void context_commit(Context *context);
/* From now on, runs ask `placer` for memory. A result that is a view of something else, or whose memory overlaps an
 * input, is not put there; its data shows that. */
void context_place_outputs(Context *context, OutputPlacer *placer, void *argument);

/* From now on, each run's result for an output is the next run's input. Where both names have a `*`, that pairs all the
 * names in which it stands for the same text. */
bool context_carry(Context *context, const char *output, const char *input, Error *error);
bool context_carries_to(const Context *context, int input);
/* The length of the first carried tensor that the last run made longer, and by how much; else zeros. */
void context_growth(const Context *context, int64_t *length, int64_t *added);
/* Forgets what has been carried. */
void context_reset(Context *context);
/* A carried result that grows in place has no data until this is called for it. */
bool context_fetch(Context *context, int output, Error *error);

typedef enum { STEP_KERNEL, STEP_CAST, STEP_REORDER, STEP_PLAIN_LOOPS } StepKind;

typedef struct {
    StepKind kind;
    const Node *origin; /* see node_origin */
    const char *label, *op, *implementation;
    DType type; /* that it computes on */
    Shape shape;
    double work;         /* multiply-adds */
    double weight_bytes; /* of the packed weights that it reads */
    double seconds;      /* summed over the runs that were profiled */
    int runs;            /* how many those were */
    bool fused_epilogue, emulated, slow;
} StepInfo;

typedef LIST(const StepInfo *) StepInfos;

/* Its op, with "+" for an epilogue; or "(cast)" or "(reorder)". */
const char *step_title(const StepInfo *step, Arena *arena);

StepInfos plan_steps(const Plan *plan, Arena *arena);
/* From now on, times each step. */
void context_profile(Context *context);
/* The steps of the last run, outside loops. */
StepInfos context_steps(const Context *context, Arena *arena);
/* What has run slowly so far, each said once. */
const Strings *context_warnings(const Context *context);

typedef struct {
    int plans_made, plans_rebound, weights_packed;
    int threads;         /* of the last run */
    bool emulates_bf16;  /* some bf16 product runs in fp32 */
    size_t buffer_bytes; /* of the activations of the first segment */
} RunCounts;
RunCounts context_counts(const Context *context);
