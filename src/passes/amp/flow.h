/* Floods along the floating-point dataflow of a whole model, through subgraphs and calls too. */
#pragma once

#include "ops/op.h"

typedef struct {
    Arena *arena;
    int value_count;
    struct FlowEdge **onward,
        **backward; /* by value id: where a value goes on, or came from, across a body's boundary */
} Flow;

/* A set of values that grows, and the part of it that has yet to spread. */
typedef struct {
    const Flow *flow;
    const Node **origin; /* by value id: the node from which the flood reached it; NULL outside the set */
    Values pending;
    bool takes_integers; /* else it holds floats alone */
} Flood;

/* Called for each node that the flood meets, at the slot that it arrives by. False stops the flood there. */
typedef bool FloodRule(void *context, const Node *node, int slot, const Node *origin);

FloodRule flood_everywhere;
/* Stops where only a shape is read. */
FloodRule flood_through_contents;
/* Stops at products. */
FloodRule flood_through_light_nodes;

Flow flow_create(const Model *model, const Nodes *nodes, Arena *arena);
Flood flood_create(const Flow *flow);
/* Ignores NULL, and values of a type that the flood does not take. */
void flood_add(Flood *flood, Value *value, const Node *origin);
void flood_add_results(Flood *flood, const Node *node, const Node *origin);
void flood_add_operands(Flood *flood, const Node *node, const Node *origin);
void flood_forward(Flood *flood, FloodRule *rule, void *context);
void flood_backward(Flood *flood, FloodRule *rule, void *context);

static inline bool flood_has(const Flood *flood, const Value *value) {
    return value && flood->origin[value->id];
}

static inline bool flood_has_operand(const Flood *flood, const Node *node) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (flood_has(flood, node->inputs[slot])) return true;
    return false;
}

/* The node that makes a value, looking through casts and reshapes; or NULL. */
const Node *value_arithmetic_behind(const Value *value);
/* Takes NULL too. */
bool node_squares(const Node *node);
