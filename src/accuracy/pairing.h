/* Finding a node again in a rewritten or upgraded copy of its model. */
#pragma once

#include "ir/graph.h"

/* For each node of `model`, by id, the node of `other` that makes a first result of the same name; or NULL. Subgraphs
 * and functions are searched where they correspond, since their names need not be unique. */
Node **models_pair_nodes(const Model *model, const Model *other, Arena *arena);
