/* From a graph of known shapes to steps. Lowering computes nothing: it leaves requests for the weights that it needs.
 */
#pragma once

#include "passes/execution.h"
#include "passes/rebind.h"
#include "runtime/schedule.h"

/* A lowered graph. Without a rebinder, `steady` holds all its steps. With one, the nodes that the sizes reach are gaps
 * there, and have their steps in `sized`, which is made anew for each set of sizes. */
typedef struct {
    const Graph *graph;
    const Rebinder *rebinder;
    KernelTarget target;
    bool reference;   /* on plain loops */
    bool defer_fixed; /* what depends on constants alone makes no steps, and is asked for as weights */
    /* NULL, or by input: the Append by which it grows. Such an input, and that result, lie as append_layout says. */
    const Node *const *appends;

    Schedule steady, sized;
    LIST(Gap *) gaps;
    const bool *fixed, *steady_values; /* by id */
    View **views;                      /* by value id; see view_slot */
    Storage *inputs;
    View *outputs;
    char *steady_buffer; /* of the last run */
} Lowered;

/* Makes `steady`. The fields before it are set. */
bool lower_graph(Lowered *lowered, Error *error);
/* Makes `sized`, which is empty, for the shapes that the graph has now. */
bool lower_gaps(Lowered *lowered, Error *error);

size_t lowered_buffer_size(const Lowered *lowered);
void lowered_bind_buffer(Lowered *lowered, char *buffer);
/* The buffer is bound, the inputs' storages have their data, and the schedules their weights. */
bool lowered_run(const Lowered *lowered, char *buffer, bool profiling, Error *error);

/* The shape of the memory in which an Append grows, and how a part of that shape lies in it. */
Shape append_capacity(const Node *append);
Layout append_layout(const Node *append, const Shape *shape);
