/* A specialised graph that can take other sizes, without being specialised and fused again.
 *
 * The constants that vary with the sizes become further inputs, so that no fusion can bake them in. After fusion, a
 * second set of sizes shows which nodes they reach. Only those are inferred again. */
#pragma once

#include "passes/trace.h"

typedef struct {
    Graph *graph;
    Trace *trace;
    int given_count;              /* of the graph's inputs, the first ones are the caller's */
    LIST(const Tensor *) derived; /* the contents of the others, as of the last rebinding */
    bool *varies;                 /* by value id: its shape does, or it is one of those inputs */
    bool *reached;                /* by node id: it, or another node of its kernel, reads a value that varies */
    Nodes reached_nodes;
    Values derived_results; /* what nodes compute from those further inputs and constants alone */
} Rebinder;

/* Whether it is one of those further inputs, or hands one on to a later segment, which takes it as the constant that it
 * was. */
static inline bool value_follows_sizes(const Value *value) {
    return value->is_input && value->measured;
}

/* Before fusion. The trace, which must outlive the rebinder, has been replayed for a second set of sizes.
 * NULL, with the graph as it was, if other sizes would not give the bits that their own plans do. */
Rebinder *rebinder_create(Graph *graph, Trace *trace);
/* After fusion, with the inputs that the graph was made for, and that second set. It keeps the shapes that it has.
 * False if it turns out to hold for no others. */
bool rebinder_survey(Rebinder *rebinder, const Tensor *inputs, const Tensor *other_inputs);
/* Gives the graph the shapes for these inputs. If it does not hold for them, its shapes are left in disorder until a
 * rebinding succeeds. */
bool rebinder_bind(Rebinder *rebinder, const Tensor *inputs);
/* How many elements each run computes from the sizes alone. */
int64_t rebinder_derived_elements(const Rebinder *rebinder);
