/* What the parts of lowering share: getting a value to where, and into the form in which, a step wants it. */
#pragma once

#include "runtime/lower.h"

/* The making of one schedule. */
typedef struct {
    Lowered *lowered;
    Schedule *schedule;
    Table copies; /* made so far, so that readers who want the same form share one */
    Error *error;
    Arena requests; /* of the nodes at hand */
} Lowering;

/* Without a storage until the value has a place. Most ids are of values that were folded away, and never get one. */
View *view_slot(const Lowered *lowered, const Value *value);
/* Memory in the schedule's buffer, needed from the next step on. */
View view_allocate(Lowering *lowering, const Layout *layout);
/* The same, dense and bound to the value. */
View view_allocate_for(Lowering *lowering, const Value *value);
/* Where the value lies; for a fixed one, where it would if it were computed. */
View view_of(Lowering *lowering, const Value *value);
void view_bind(Lowering *lowering, const Value *value, View view);
/* Counts off the node's readings of its operands. */
void views_release(Lowering *lowering, const Node *node);
/* Whether one reader may overwrite the value where it lies. */
bool view_is_expendable(const Lowering *lowering, const View *view);

/* A step that copies, and converts if the types differ. */
bool view_copy(Lowering *lowering, const Node *reader, View from, const View *to);
/* The view itself if it has the wanted type and strides, else a copy. An `exclusive` copy is the caller's to overwrite.
 */
bool view_conform(Lowering *lowering, const Node *reader, View *view, const Layout *wanted, bool exclusive);
/* The value, dense and in its own type. */
bool view_dense(Lowering *lowering, const Node *reader, const Value *value, View *view);
/* The packed form of a kernel's operand. */
bool view_pack(Lowering *lowering, const Node *reader, View *view, const Kernel *kernel);

/* Below this many elements or multiply-adds, a slow step is not worth a warning. */
enum { NOTICEABLE = 1 << 16 };

typedef enum { LOWERED, DECLINED, BROKEN } Outcome;

/* The nodes from `first` up to `end`, which share a kernel, as one step. */
Outcome lower_to_kernel(Lowering *lowering, const Node *first, const Node *end);
/* The nodes from `first` up to `end`, each with those that join it. */
bool lower_nodes(Lowering *lowering, const Node *first, const Node *end);
/* The same, without cutting a batch into slices. */
bool lower_kernels(Lowering *lowering, const Node *first, const Node *end);
/* Whether the node only widens bf16 to fp32. */
bool lower_is_widening(const Lowering *lowering, const Node *node);
