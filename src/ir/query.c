/* Questions about nodes and values that change nothing. */
#include "ir/graph.h"

Graph *node_next_body(const Node *node, const Graph *after) {
    for (int i = 0; i < node->attributes.count; i++) {
        Graph *body = node->attributes.items[i].graph;
        if (body && !after) return body;
        if (body == after) after = NULL;
    }
    return NULL;
}

Node *node_ancestor_in(Node *node, const Graph *graph) {
    while (node && node->graph != graph) node = node->graph->owner;
    return node;
}

static void add_captures(const Node *root, const Node *node, Arena *arena, Table *seen, Values *captures) {
    if (node != root)
        for (int slot = 0; slot < node->input_count; slot++) {
            Value *value = node->inputs[slot];
            if (!value || node_ancestor_in(value->graph->owner, root->graph) == root) continue;
            void **entry = table_slot_bytes(seen, arena, &value->id, sizeof value->id);
            if (!*entry) PUSH(arena, *captures, value);
            *entry = value;
        }
    EACH_BODY (body, node) {
        EACH_NODE (inner, body) add_captures(root, inner, arena, seen, captures);
        add_captures(root, body->sink, arena, seen, captures);
    }
}

Values node_captures(const Node *node, Arena *arena) {
    Values captures = {0};
    add_captures(node, node, arena, &(Table){0}, &captures);
    return captures;
}

Values node_operands(const Node *node, Arena *arena) {
    Values operands = {0};
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot]) PUSH(arena, operands, node->inputs[slot]);
    add_captures(node, node, arena, &(Table){0}, &operands);
    return operands;
}

const char *node_label(const Node *node) {
    if (*node->name) return node->name;
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot]) return node->outputs[slot]->name;
    return node->name;
}

bool node_blame(const Node *node, Error *error) {
    const char *path = node->graph->model->path;
    if (node->line) return FAIL_IN(error, "%s:%d: %s \"%s\"", path, node->line, node->type, node_label(node));
    return FAIL_IN(error, "%s: %s \"%s\"", path, node->type, node_label(node));
}

bool value_is_output(const Value *value) {
    EACH_USE (use, value)
        if (node_is_sink(use->node)) return true;
    return false;
}

Node *value_sole_reader(const Value *value) {
    Node *reader = value->uses ? value->uses->node : NULL;
    EACH_USE (use, value)
        if (use->node != reader || reader->graph != value->graph || node_is_sink(reader)) return NULL;
    return reader;
}

Table graph_producers(const Graph *graph, Arena *arena) {
    Table producers = {0};
    EACH_NODE (node, graph)
        if (node_output(node, 0)) *table_slot(&producers, arena, node->outputs[0]->name) = node;
    return producers;
}

int value_slot(const Value *value) {
    int slot = 0;
    while (value->producer->outputs[slot] != value) slot++;
    return slot;
}
