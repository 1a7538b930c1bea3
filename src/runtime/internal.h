/* The runtime's parts. pipeline.c shows how they follow one another.
 *
 * A PlanCache is a graph with a cache of Plans. A Plan runs the nodes whose shapes follow from those of the inputs. If
 * other nodes remain, it then runs the dynamic ops, whose shapes depend on data, such as NonZero and Loop, and hands
 * over to a PlanCache for the rest, which plans for what they found. */
#pragma once

#include "ops/random.h"
#include "runtime/lower.h"
#include "runtime/state.h"

#include <stdatomic.h>

typedef struct PlanCache PlanCache;

struct Executable {
    Model *model;        /* without calls, at opset 22 or later */
    const Model *source; /* whose outputs still have their names */
    WeightStore *weights;
};

struct Context {
    Executable *executable;
    RunOptions options;
    Threading threading;
    KernelTarget target; /* of the present run */
    int generation;      /* of the options and the carried pairs; plans of an earlier one are not used */
    PlanCache *cache;
    States states;
    atomic_bool is_running;
    bool can_commit; /* the last run has succeeded, and its states are staged */

    Tensor *inputs; /* of the last run */
    LIST(Tensor) results;
    OutputPlacer *placer;
    void *placer_argument;
    Bytes *places; /* by output: the memory that the placer gave in the last run */
    Arena arena;
    Arena run_arena; /* what one run with data-dependent shapes allocates */

    Draws draws;
    Strings warnings;
    bool profiling;
    RunCounts counts;
    int plans_alive;
};

typedef struct {
    const Node *node;
    PlanCache *body; /* of a Loop */
    Values captures;
} DynamicOp;

/* The first half of a long chain of dynamic ops. Its operands and results are values of the dynamic graph. */
typedef struct {
    Model *model;
    PlanCache *cache; /* NULL if there is none */
    Values operands, results;
} Span;

struct Plan {
    Context *context;
    Model *model; /* the specialised graph; its arena is the plan's */
    int threads, generation;
    int input_count;
    Tensor *signature; /* the inputs that it is bound to, with data only where their contents decide shapes */
    Arena signature_arena;
    bool is_bound;        /* false after a rebinding has failed */
    const Node **appends; /* NULL, or for each input the Append by which it grows */

    Trace *trace;
    Rebinder *rebinder; /* NULL if it holds for its signature alone */
    Lowered lowered;
    Tensor *outputs;

    /* For a graph with data-dependent shapes: the nodes that find them, and all that comes after. */
    Model *dynamic_graph, *next_graph;
    LIST(DynamicOp) dynamic_ops;
    Span span;
    PlanCache *next_segment;
};

enum { MOST_PLANS = 16 };

struct PlanCache {
    Context *context;
    const Graph *graph;
    Model *owned; /* that holds the graph, if the plan cache made it */
    bool outermost;
    bool *by_value;                    /* for each input: it is planned for as a constant */
    Plan *plans[MOST_PLANS];           /* the most recently used first */
    uint64_t recent_sizes[MOST_PLANS]; /* hashes of those that ran on a general plan */
    int next_recent;
    Pages buffer, spare; /* shared by the plans, since only one runs at a time */
    Arena arena;
};

/* Of what a new schedule runs slowly, or emulates. */
void context_take_note(Context *context, const Schedule *schedule);
/* Each text is kept once. */
void context_warn(Context *context, const char *text);

/* `graph` must outlive the plan cache. */
PlanCache *plan_cache_create(Context *context, const Graph *graph, bool outermost);
/* For a subgraph with these captures. Its inputs are the body's own, then `given`, which are those of the captures that
 * are not constants. */
PlanCache *plan_cache_for_body(Context *context, const Graph *body, const Values *captures, const Values *given);
void plan_cache_free(PlanCache *cache);
/* Finds, rebinds or makes the plan for the inputs. Of their data it reads only what decides shapes. */
bool plan_cache_prepare(PlanCache *cache, const Tensor *inputs, Error *error);
/* Runs that plan, and the segments after it. What cannot live in a plan's buffer comes from `arena`. */
bool plan_cache_run(PlanCache *cache, const Tensor *inputs, Arena *arena, Results *results, Error *error);
/* NULL before the first. */
const Plan *plan_cache_last(const PlanCache *cache);

/* The copy for execution, which the caller frees even after a failure. */
bool pipeline_prepare(const Model *model, Model **copy, Error *error);
/* Takes the cache's graph through the passes. If it is `traced`, the plan may come to hold for other sizes too. */
bool pipeline_make_plan(const PlanCache *cache, const Tensor *inputs, bool traced, Plan **plan, Error *error);
/* Lowers the plan's gaps anew, once its rebinder has bound its graph to other inputs. */
bool pipeline_rebind_plan(Plan *plan, Error *error);

/* With an empty graph. */
Plan *plan_open(const PlanCache *cache);
void plan_free(Plan *plan);
void plan_set_signature(Plan *plan, const PlanCache *cache, const Tensor *inputs);
/* Whether the inputs differ from its signature at most in sizes and contents, and the context is as it was. */
bool plan_is_compatible(const Plan *plan, const Tensor *inputs);
bool plan_fits(const Plan *plan, const Tensor *inputs);
void plan_dump(const Plan *plan, const char *pass);
/* One of the caller's, or after those, of the inputs that follow from the sizes. */
const Tensor *plan_input(const Plan *plan, const Tensor *inputs, int index);
/* Runs the steps, leaving their results in plan->outputs. `is_last` if those are the model's. */
bool plan_run(Plan *plan, char *buffer, const Tensor *inputs, bool is_last, Error *error);
/* Asks the context's placer for the outputs' memory, and moves the storages there that can be. */
bool plan_place_outputs(Plan *plan, const Tensor *inputs, Error *error);

/* Moves the nodes without known shapes out of the plan's graph, into its dynamic graph and its next segment. */
bool plan_split(Plan *plan, Error *error);
/* Runs the dynamic graph on the plan's inputs and outputs, giving the inputs of the next segment. */
bool plan_run_dynamic_ops(Plan *plan, const Tensor *inputs, Arena *arena, const Tensor **next_inputs, Error *error);
