/* The one file that edits edges. */
#include "ir/graph.h"

Graph *graph_create(Model *model, Node *owner, Function *function) {
    Graph *graph = NEW(&model->arena, Graph);
    *graph = (Graph){.name = "", .model = model, .owner = owner};
    graph->function = owner ? owner->graph->function : function;
    graph->sink = NEW(&model->arena, Node);
    *graph->sink = (Node){.type = "output", .domain = "", .name = "", .overload = "", .graph = graph};
    graph->sink->id = model->node_count++;
    return graph;
}

Value *graph_add_value(Graph *graph, const char *name) {
    Value *value = NEW(&graph->model->arena, Value);
    *value = (Value){.name = name, .id = graph->model->value_count++, .shape = UNKNOWN_SHAPE, .graph = graph};
    return value;
}

void graph_add_input(Graph *graph, Value *value) {
    value->is_input = true;
    PUSH(&graph->model->arena, graph->inputs, value);
}

void value_set_constant(Value *value, const Constant *constant) {
    value->constant = constant;
    value->type = constant->type;
    value->shape = constant->shape;
    value->guessed = false;
}

Value *graph_add_initializer(Graph *graph, const char *name, const Constant *constant) {
    Value *value = graph_add_value(graph, name);
    value_set_constant(value, constant);
    PUSH(&graph->model->arena, graph->initializers, value);
    return value;
}

static void link_node(Node *node, Node *before) {
    Graph *graph = node->graph;
    node->next = before == graph->sink ? NULL : before;
    node->previous = node->next ? node->next->previous : graph->last;
    if (node->previous)
        node->previous->next = node;
    else
        graph->first = node;
    if (node->next)
        node->next->previous = node;
    else
        graph->last = node;
}

static void unlink_node(Node *node) {
    if (node->previous)
        node->previous->next = node->next;
    else
        node->graph->first = node->next;
    if (node->next)
        node->next->previous = node->previous;
    else
        node->graph->last = node->previous;
}

Node *graph_add_node(Graph *graph, Node *before, const char *type, int input_count, int output_count) {
    Arena *arena = &graph->model->arena;
    Node *node = NEW(arena, Node);
    *node = (Node){.type = type, .domain = "", .name = "", .overload = "", .graph = graph};
    node->id = graph->model->node_count++;
    node->input_count = input_count;
    node->output_count = output_count;
    node->inputs = NEW_ARRAY(arena, Value *, input_count);
    node->uses = NEW_ARRAY(arena, Use, input_count);
    node->outputs = NEW_ARRAY(arena, Value *, output_count);
    link_node(node, before);
    return node;
}

void graph_add_output(Graph *graph, Value *value) {
    node_set_input(graph->sink, graph->sink->input_count, value);
}

static void connect(Node *node, int slot, Value *value) {
    Use *use = &node->uses[slot];
    if (node->inputs[slot]) {
        if (use->previous)
            use->previous->next = use->next;
        else
            node->inputs[slot]->uses = use->next;
        if (use->next) use->next->previous = use->previous;
    }

    node->inputs[slot] = value;
    if (!value) return;
    *use = (Use){.node = node, .slot = slot, .previous = NULL, .next = value->uses};
    if (value->uses) value->uses->previous = use;
    value->uses = use;
}

/* A sink grows by one output at a time, so its capacity is the power of two at or above its count. */
static int input_capacity(const Node *node, int count) {
    int capacity = count > 0;
    while (capacity < count) capacity *= 2;
    return node_is_sink(node) ? capacity : count;
}

static void grow_inputs(Node *node, int count) {
    if (count > input_capacity(node, node->input_count)) {
        int capacity = input_capacity(node, count);
        Value **inputs = NEW_ARRAY(node_arena(node), Value *, capacity);
        Node old = *node;
        for (int slot = 0; slot < old.input_count; slot++) {
            inputs[slot] = old.inputs[slot];
            connect(node, slot, NULL);
        }
        node->inputs = inputs;
        node->uses = NEW_ARRAY(node_arena(node), Use, capacity);
        for (int slot = 0; slot < old.input_count; slot++) {
            Value *value = inputs[slot];
            inputs[slot] = NULL;
            connect(node, slot, value);
        }
    }
    node->input_count = count;
}

void node_set_input(Node *node, int slot, Value *value) {
    if (slot >= node->input_count) grow_inputs(node, slot + 1);
    connect(node, slot, value);
}

void node_truncate_inputs(Node *node, int count) {
    while (node->input_count > count) connect(node, --node->input_count, NULL);
}

void node_set_output(Node *node, int slot, Value *value) {
    if (node->outputs[slot] && node->outputs[slot]->producer == node) node->outputs[slot]->producer = NULL;
    node->outputs[slot] = value;
    if (value) value->producer = node;
}

void node_move(Node *node, Node *before) {
    if (node == before) return;
    unlink_node(node);
    link_node(node, before);
}

void node_remove(Node *node) {
    EACH_BODY (body, node) {
        node_truncate_inputs(body->sink, 0);
        EACH_NODE (inner, body) node_remove(inner);
    }
    node_truncate_inputs(node, 0);
    for (int slot = 0; slot < node->output_count; slot++) node_set_output(node, slot, NULL);
    unlink_node(node);
    node->graph = NULL;
}

void value_replace_uses(Value *value, Value *replacement) {
    EACH_USE (use, value) connect(use->node, use->slot, replacement);
}

void graph_prune(Graph *graph) {
    EACH_NODE_REVERSED (node, graph) {
        bool needed = false;
        for (int slot = 0; slot < node->output_count; slot++)
            needed |= node->outputs[slot] && node->outputs[slot]->uses;
        if (!needed) node_remove(node);
    }

    int kept = 0;
    for (int i = 0; i < graph->initializers.count; i++) {
        Value *value = graph->initializers.items[i];
        if (value->uses || value->is_input) graph->initializers.items[kept++] = value;
    }
    graph->initializers.count = kept;
}
