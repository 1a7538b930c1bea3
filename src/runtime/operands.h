/* Getting a value to where, and into the form in which, a step wants it. */
#pragma once

#include "runtime/internal.h"

typedef struct {
    Plan *plan;
    Arena *arena;
    const Identity *identities;
    bool defer_fixed;
    View *views;               /* by value id */
    Table copies;              /* made so far, so that readers who want the same form share one */
    Pages computed, converted; /* a weight on its way; reused, since fresh pages cost more than converting does */
    Error *error;
} Lowering;

static inline const RunOptions *options_of(const Lowering *lowering) {
    return &lowering->plan->context->executable->options;
}

/* Memory in the plan's buffer, needed from the next step on. */
View view_allocate(Lowering *lowering, const Layout *layout);
/* Where the value lies; for a fixed one, where it would if it were computed. */
View view_of(Lowering *lowering, const Value *value);
void view_bind(Lowering *lowering, const Value *value, View view);
/* The view itself if it has the wanted type and strides, else a copy. An `exclusive` copy is the caller's to overwrite.
 */
bool view_conform(Lowering *lowering, const Node *reader, View *view, const Layout *wanted, bool exclusive);
/* The packed form of a kernel's operand. */
bool view_pack(Lowering *lowering, const Node *reader, View *view, Kernel *kernel, const Operand *operand);

Kernel *kernel_open(Lowering *lowering, int operand_count);
/* Appends a step whose places are still to be set. */
Step *step_add(Lowering *lowering, const Node *node, Kernel *kernel, int operand_count, int result_count);
void step_place(Lowering *lowering, Step *step, int index, const View *view);
