/* Applying an op's record to one node: its types, its shapes, its folded value, its evaluation. */
#pragma once

#include "ops/op.h"

/* Results of at most this many elements are computed as soon as their operands are known. */
enum { FOLD_LIMIT = 1024 };

/* Makes the contents of a small constant known. */
void value_learn(Value *value);
/* The constant that a value is, directly or through Identity nodes; else NULL. */
Value *value_source_weight(Value *value);
/* Whether a node of its own graph needs its contents to know its shapes. */
bool value_decides_shapes(const Value *value);
/* Reads the node as of `opset`. */
bool node_infer_types(Node *node, int opset, Error *error);
/* Whether all is known that the op's `infer` needs. */
bool node_can_infer(const Node *node);
/* For a node in its newest form. Leaves unknown what cannot be known yet. */
bool node_infer(Node *node, Error *error);
/* The same, once the types are set and node_can_infer holds. What it folds goes into `arena`. */
bool node_infer_shapes(Node *node, Arena *arena, Error *error);

/* Arrays with room for the node's slots, and for any that its hooks may look at. */
Tensor *node_tensors(int slot_count, Arena *arena);
/* Runs `view` or `eval` on allocated results. */
bool node_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error);

/* A node is folded if both hold. */
bool node_could_fold(const Node *node);
bool node_results_are_small(const Node *node);
