/* Copies of graphs. Names, constants and attribute contents are shared, so the source must outlive its copy. */
#pragma once

#include "ir/graph.h"

typedef struct {
    Arena *scratch;
    Table clones; /* source value id to its copy */
    /* When inlining a function: the call, which supplies the attributes that nodes refer to. */
    const Node *call;
} Cloner;

void cloner_bind(Cloner *cloner, const Value *value, Value *clone);
Value *cloner_find(const Cloner *cloner, const Value *value);
/* A copy of the value in `graph`, bound as its clone; an initializer there if it is one here. */
Value *clone_value(Cloner *cloner, const Value *value, Graph *graph);
/* The node's operands must have clones. */
Node *clone_node(Cloner *cloner, const Node *node, Graph *graph, Node *before);
/* Copies initializers and nodes, but neither inputs nor outputs. */
void clone_contents(Cloner *cloner, const Graph *source, Graph *graph, Node *before);
void clone_graph(Cloner *cloner, const Graph *source, Graph *graph);

/* A model with an empty graph, and the path and opsets of `model`. */
Model *model_create_like(const Model *model);
Model *model_clone(const Model *model);
