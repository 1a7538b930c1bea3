/* Dinic's algorithm, without recursion, since a path can be as long as the model. */
#include "passes/amp/mincut.h"

#include <string.h>

enum { NONE = -1 };

int network_add_vertex(Network *network) {
    return PUSH(network->arena, network->first_edge, NONE);
}

void network_add_edge(Network *network, int from, int to, int64_t capacity) {
    int *first = network->first_edge.items;
    first[from] = PUSH(network->arena, network->edges, (Edge){to, first[from], capacity});
    first[to] = PUSH(network->arena, network->edges, (Edge){from, first[to], 0});
}

/* Distances from the source over edges with room; 0 where there is no way. */
static void find_levels(const Network *network, int *levels, int *queue) {
    memset(levels, 0, (size_t)network->first_edge.count * sizeof *levels);
    levels[SOURCE] = 1;
    queue[0] = SOURCE;
    for (int head = 0, tail = 1; head < tail; head++) {
        int from = queue[head];
        if (from == SINK) continue;
        for (int i = network->first_edge.items[from]; i != NONE; i = network->edges.items[i].next) {
            const Edge *edge = &network->edges.items[i];
            if (!edge->room || levels[edge->to]) continue;
            levels[edge->to] = levels[from] + 1;
            queue[tail++] = edge->to;
        }
    }
}

/* Fills the path, and returns the length of its part before the first edge that is now full. */
static int augment(Edge *edges, const int *path, int length) {
    int narrowest = 0;
    for (int i = 1; i < length; i++)
        if (edges[path[i]].room < edges[path[narrowest]].room) narrowest = i;
    int64_t flow = edges[path[narrowest]].room;
    for (int i = 0; i < length; i++) {
        edges[path[i]].room -= flow;
        edges[path[i] ^ 1].room += flow;
    }
    return narrowest;
}

/* The sink is entered from any level: those paths are as valid, and many short parts of a model finish together. */
static bool leads_on(const Edge *edge, const int *levels, int from) {
    return edge->room && (edge->to == SINK || levels[edge->to] == levels[from] + 1);
}

static void saturate(const Network *network, const int *levels, int *next_edge, int *path) {
    Edge *edges = network->edges.items;
    memcpy(next_edge, network->first_edge.items, (size_t)network->first_edge.count * sizeof *next_edge);
    for (int length = 0;;) {
        int at = length ? edges[path[length - 1]].to : SOURCE, *next = &next_edge[at];
        if (at == SINK) {
            length = augment(edges, path, length);
            continue;
        }
        while (*next != NONE && !leads_on(&edges[*next], levels, at)) *next = edges[*next].next;
        if (*next != NONE) {
            path[length++] = *next;
        } else if (length) {
            const int dead_end = path[--length];
            next_edge[edges[dead_end ^ 1].to] = edges[dead_end].next;
        } else {
            return;
        }
    }
}

bool *network_cut(Network *network) {
    int count = network->first_edge.count;
    int *levels = NEW_ARRAY(network->arena, int, count), *next_edge = NEW_ARRAY(network->arena, int, count),
        *path = NEW_ARRAY(network->arena, int, count);
    for (find_levels(network, levels, path); levels[SINK]; find_levels(network, levels, path))
        saturate(network, levels, next_edge, path);
    bool *with_source = NEW_ARRAY(network->arena, bool, count);
    for (int vertex = 0; vertex < count; vertex++) with_source[vertex] = levels[vertex];
    return with_source;
}
