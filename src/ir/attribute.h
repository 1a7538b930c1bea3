/* Reading and setting a node's attributes. One of the wrong kind counts as absent. */
#pragma once

#include "ir/graph.h"

typedef struct {
    const int64_t *items; /* NULL if the list is absent, as opposed to empty */
    int count;
} Ints;

#define INTS(...) ((Ints){(const int64_t[]){__VA_ARGS__}, (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t))})

Attribute *attributes_find(const Attributes *attributes, const char *name);
/* NULL also for one that refers to a function's parameter, and so has no value yet. */
const Attribute *attribute_get(const Node *node, const char *name, AttributeKind kind);
int64_t attribute_int(const Node *node, const char *name, int64_t fallback);
float attribute_float(const Node *node, const char *name, float fallback);
const char *attribute_string(const Node *node, const char *name, const char *fallback);
/* Whether a string attribute, or its fallback, is `text`. */
bool attribute_is(const Node *node, const char *name, const char *fallback, const char *text);
Ints attribute_ints(const Node *node, const char *name);
Graph *attribute_graph(const Node *node, const char *name);
bool attributes_have_references(const Node *node);

/* Replaces any attribute of the same name. */
void attribute_set(Node *node, Attribute attribute);
void attribute_set_int(Node *node, const char *name, int64_t value);
void attribute_set_float(Node *node, const char *name, float value);
void attribute_set_string(Node *node, const char *name, const char *value);
void attribute_set_ints(Node *node, const char *name, Ints values);
void attribute_remove(Node *node, const char *name);
/* Gives `node` the attributes and annotations of `source`, which has no subgraphs. */
void attributes_copy(Node *node, const Node *source);
