/* Bringing one node up to a newer opset, by the steps in its op's record. */
#pragma once

#include "ops/op.h"

/* Whether the node has to change between the two opsets. */
bool node_needs_upgrade(const Node *node, int from, int to);
/* The newest opset, at most `to`, that the node can be raised to. Its operands are inferred. */
int node_upgrade_limit(const Node *node, int from, int to);
/* May put new nodes before it. They are valid from opset 13 on, so `to` is at least that. */
void node_upgrade(Emitter *emitter, Node *node, int from, int to);
