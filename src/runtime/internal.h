/* The runtime's parts.
 *
 * A Program is a graph with a cache of Plans, one for each combination of input shapes. A Plan runs the nodes whose
 * shapes follow from those as fixed steps in one buffer. If other nodes remain, it then runs the few that discover
 * shapes, such as NonZero and Loop, and hands over to a Program for the rest, which plans for what they found. */
#pragma once

#include "base/pages.h"
#include "kernels/kernel.h"
#include "passes/execution.h"
#include "runtime/runtime.h"
#include "runtime/weights.h"

typedef struct Program Program;

struct Executable {
    Model *model; /* without calls, at the newest opset */
    RunOptions options;
    WeightStore *weights;
};

struct Context {
    Executable *executable;
    Program *program;
    Arena arena;
    Arena run_arena; /* what one run with data-dependent shapes allocates */
    Strings warnings;
    bool profiling, emulates_bf16;
    bool careful; /* an input is not finite, so oneDNN, whose activations drop NaN, gets no epilogues */
    int plans_made, plans_alive;
};

/* Memory that holds a value, and the values that are views of it. */
typedef struct {
    enum { STORAGE_PLANNED, STORAGE_GIVEN, STORAGE_FIXED } kind; /* given: an input, or a weight that is ready */
    char *data;
    size_t size, offset; /* if planned: in the program's buffer */
    int first, last;     /* if planned: the steps during which it is needed */
    int readers_left;
    int writes;        /* how often it has been overwritten in place */
    const Value *root; /* if fixed: the value that it is, which is computed only when a step needs it */
} Storage;

typedef struct {
    Storage *storage;
    Layout layout;
} View;

typedef struct Step {
    StepInfo info;
    const Node *node;
    Kernel *kernel; /* NULL for an op's plain loops */
    bool packs;     /* it only packs the kernel's weights, which change from run to run */
    int operand_count, result_count;
    struct Place {
        Storage *storage; /* NULL if left out */
        size_t offset;
    } * places;      /* operands, then results */
    void **pointers; /* the same, during a run */
    Tensor *in, *out;
    Storage *scratch;
    const struct Step *feeder; /* NULL, or a step that the kernel runs itself */
} Step;

typedef struct {
    const Node *node;
    Program *body; /* of a Loop */
    Values captures;
} Discovery;

typedef struct {
    Context *context;
    Model *model; /* the specialised graph; its arena is the plan's */
    uint64_t key;

    LIST(Step) steps;
    LIST(Storage *) planned;
    Storage **inputs;
    View *output_views;
    Tensor *outputs;
    size_t buffer_size;
    LIST(Kernel *) kernels;
    WeightStore *store;
    LIST(Weight *) weights;

    /* For a graph with data-dependent shapes: the nodes that find them, and all that comes after. */
    Model *frontier, *remainder;
    LIST(Discovery) discoveries;
    Program *rest;
} Plan;

/* `graph` must outlive the program. */
Program *program_create(Context *context, const Graph *graph, bool outermost);
/* For a subgraph whose owner has these operands. Its inputs are the body's own, then `captures`, which are those of
 * the operands that are not constants. */
Program *program_for_body(Context *context, const Graph *body, const Values *operands, const Values *captures);
void program_free(Program *program);
/* What cannot live in a plan's buffer comes from `arena`. */
bool program_run(Program *program, const Tensor *inputs, Arena *arena, Results *results, Error *error);
/* The plan of its last run, or NULL. */
const Plan *program_last_plan(const Program *program);

/* Takes over a specialised model. */
bool plan_create(Context *context, Model *model, Plan **plan, Error *error);
void plan_free(Plan *plan);
/* Runs the fixed steps, leaving their results in plan->outputs. */
bool plan_run(Plan *plan, char *buffer, const Tensor *inputs, Error *error);

/* Moves the nodes without known shapes out of the plan's graph, into its frontier and its rest. */
bool plan_split(Plan *plan, Error *error);
/* Runs the frontier on the plan's inputs and outputs, giving the inputs of the rest. */
bool plan_discover(Plan *plan, const Tensor *inputs, Arena *arena, const Tensor **next_inputs, Error *error);
bool loop_run(const Discovery *loop, const Tensor *in, const Tensor *captures, Tensor *out, Arena *arena, Error *error);

/* Makes the plan's steps. If `defer_fixed`, what depends on constants alone is computed once, and shared. */
bool plan_lower(Plan *plan, bool defer_fixed, Error *error);
/* Gives each planned storage its offset, and returns the size of the buffer. */
size_t plan_memory(Storage *const *storages, int count);
/* Rounds a bf16 weight that is stored in fp32, on all threads. */
void round_weight(const Constant *constant, void *to);
/* Computes a fixed value, dense and in its type, into a buffer that the caller frees. */
bool evaluate_fixed(Context *context, const Value *value, Pages *buffer, const void **data, Error *error);
