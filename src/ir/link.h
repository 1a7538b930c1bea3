/* Turns names into edges, for the readers of every format. Nodes may come in any order. */
#pragma once

#include "ir/graph.h"

/* The names of one graph. Nodes, and the sink, are connected once all names are defined. */
typedef struct Linker {
    Graph *graph;
    const struct Linker *outer;
    Arena *scratch;
    Table values;
} Linker;

/* Defines the name of a new value. */
bool linker_define(Linker *linker, Value *value, Error *error);
/* The value of this graph with that name, or NULL. */
Value *linker_local(const Linker *linker, const char *name);
/* The same, or else in the nearest graph around it. */
Value *linker_visible(const Linker *linker, const char *name);
/* Makes a named value an input; an initializer of that name becomes its default. */
bool linker_add_input(Linker *linker, const char *name, Value **value, Error *error);
/* Creates and defines a node's results. An empty name is one left out. */
bool linker_add_results(Linker *linker, Node *node, const char *const *names, Error *error);
/* Connects an input, looking through the enclosing graphs too. An empty name is one left out. */
bool linker_connect(const Linker *linker, Node *node, int slot, const char *name, Error *error);

/* Orders every graph's nodes so that each follows those it reads, moving as few as it can. Fails on a cycle. */
bool model_sort(Model *model, Error *error);
/* Checks what passes must maintain: order, visibility, unique names and use lists. */
bool model_verify(const Model *model, Error *error);
