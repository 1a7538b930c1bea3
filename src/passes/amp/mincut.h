/* The minimum cut of a flow network. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

enum { SOURCE, SINK, FIRST_FREE_VERTEX };
#define UNCUTTABLE (INT64_MAX / 4)

typedef struct {
    int to, next;
    int64_t room;
} Edge;

/* Zeroed apart from its arena, a network has no vertices; the first two that are added are SOURCE and SINK. */
typedef struct {
    Arena *arena;
    LIST(int) first_edge;
    LIST(Edge) edges; /* edge i ^ 1 is the reverse of edge i */
} Network;

int network_add_vertex(Network *network);
void network_add_edge(Network *network, int from, int to, int64_t capacity);
/* For each vertex, whether it lies on the source's side. Of all minimum cuts, this one has the smallest such side. */
bool *network_cut(Network *network);
