/* Passes over the copy for execution. They may use internal ops and need not keep names. */
#pragma once

#include "ops/emit.h"
#include "passes/passes.h"
#include "passes/trace.h"

/* Replaces each call by the function's body. */
void model_inline_calls(Model *model);
/* Does so for one node and all inside it. What it becomes lies between its former neighbours. */
void node_inline_calls(Node *node);

/* Finds the fp32 tables of a file that were published in bf16, which then stay in half the memory. */
void model_mark_exact_tables(Model *model);
/* Copies the constants that planning reads out of the mapped file. */
void model_own_small_constants(Model *model);
/* Repeats the cast of a 16-bit weight in each body that reads it. */
void model_capture_weights(Model *model);
/* Says, once for each op and cause, what keeps an inferred model without calls from running. */
Strings obstacles_find(Model *model, Arena *arena);
/* The first obstacle in one node of such a model, or inside it; NULL if there is none. */
const char *obstacles_first(Node *node, Arena *arena);

/* Copies `source` into the empty `graph`, for these inputs; TYPE_UNKNOWN leaves one at its default. The readers of an
 * input that is `by_value` get its contents as a constant. `trace` may be NULL. */
bool graph_bind(const Graph *source, const Tensor *inputs, const bool *by_value, Trace *trace, Graph *graph,
                Error *error);

/* Given the shapes of the inputs, folds what is known, expands composite ops and takes decided branches.
 * A node whose shapes depend on data is left as it is, with results of unknown shape. `trace` may be NULL. */
bool graph_specialize(Graph *graph, Trace *trace, Error *error);

/* Which values, by id, depend on constants alone, and so are computed once and not in each run. */
const bool *graph_find_fixed_values(const Graph *graph, Arena *arena);
/* Those, and what follows from them and from sizes. A plan that can be rebound computes these in each run, but must
 * choose the fusions and kernels that a plan for one size does, to give the same bits. */
const bool *graph_find_steady_values(const Graph *graph, Arena *arena);
/* Adds to a key how a fixed value is computed. Equal keys mean equal contents, in all plans of one model. */
void key_add_recipe(Key *key, Arena *arena, const Value *value);

/* Computes once what the graph computes twice, and moves fixed nodes to the front. */
void graph_merge_duplicates(Graph *graph);

/* Gradients by value id; each is in fp32 or in its value's type, and NULL where it is zero. */
typedef struct {
    Value **of;
    bool tolerant; /* an op without a gradient gives none, and is no error */
} Gradients;

/* Appends the nodes that carry gradients back from the values that have one to `targets`. Nodes after `last` are
 * not differentiated. The graph is specialised, and must be again afterwards. */
bool autodiff_append(Graph *graph, Node *last, const Values *targets, Gradients *gradients, Error *error);

/* If an output is an input with more joined to it along one axis, makes that Concat an Append and returns it; else
 * NULL. Where the Concat is in bf16, the input and the output become bf16 too, and lose their casts. If it
 * `may_round`, so do those of a cache that only bf16 products read. */
const Node *graph_grow_in_place(Graph *graph, int input, int output, bool may_round);
/* Whether it is an Append, or its like for sequences of different lengths. */
bool node_appends(const Node *node);
/* Whether the node, which may be NULL, is the Append that was made for this output. */
bool node_grows_into_output(const Node *node, int output);

/* The names of the bf16 values that fusion has kept in fp32 registers, so that they are never rounded. */
typedef struct SkippedRoundings {
    Arena *arena;
    Table names;
} SkippedRoundings;

/* Fusion, on a specialised graph without unknown shapes. It may skip a rounding, and never adds one. `skipped` may be
 * NULL. */
bool fuse_graph(Graph *graph, SkippedRoundings *skipped, Error *error);

/* A line for each input, node and output, for people who work on these passes. */
Strings graph_describe(const Graph *graph, Arena *arena);

/* Fails if no output holds scores for each token. */
bool graph_keep_last_token(Graph *graph, Error *error);
