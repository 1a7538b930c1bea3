/* Worklists over values. */
#include "passes/amp/flow.h"

typedef struct FlowEdge {
    Value *value;
    struct FlowEdge *next;
} FlowEdge;

static void add_edge(const Flow *flow, Value *from, Value *to) {
    if (!from || !to) return;
    flow->onward[from->id] = arena_copy(flow->arena, &(FlowEdge){to, flow->onward[from->id]}, sizeof(FlowEdge));
    flow->backward[to->id] = arena_copy(flow->arena, &(FlowEdge){from, flow->backward[to->id]}, sizeof(FlowEdge));
}

/* A function's ends line up with its caller's from the start, and a subgraph's with its owner's from the end. */
static void connect_body(const Flow *flow, const Node *node, const Graph *body) {
    int input_shift = node->callee ? 0 : body->inputs.count - node->input_count;
    int output_shift = node->callee ? 0 : body->sink->input_count - node->output_count;
    for (int slot = MAX(-input_shift, 0); slot < node->input_count; slot++)
        add_edge(flow, node->inputs[slot], body->inputs.items[slot + input_shift]);
    for (int slot = MAX(-output_shift, 0); slot < node->output_count; slot++)
        add_edge(flow, body->sink->inputs[slot + output_shift], node->outputs[slot]);

    if (!node->op || !node->op->control.feedback) return;
    for (int i = 0; i < body->inputs.count; i++) {
        int output = node->op->control.feedback(node, i);
        if (output != UNKNOWN) add_edge(flow, node_input(body->sink, output), body->inputs.items[i]);
    }
}

Flow flow_create(const Model *model, const Nodes *nodes, Arena *arena) {
    Flow flow = {.arena = arena,
                 .value_count = model->value_count,
                 .onward = NEW_ARRAY(arena, FlowEdge *, model->value_count),
                 .backward = NEW_ARRAY(arena, FlowEdge *, model->value_count)};
    for (int i = 0; i < nodes->count; i++) {
        const Node *node = nodes->items[i];
        EACH_BODY (body, node) connect_body(&flow, node, body);
        if (node->callee) connect_body(&flow, node, node->callee->body);
    }
    return flow;
}

Flood flood_create(const Flow *flow) {
    return (Flood){flow, NEW_ARRAY(flow->arena, const Node *, flow->value_count)};
}

void flood_add(Flood *flood, Value *value, const Node *origin) {
    if (!value || flood_has(flood, value)) return;
    DType type = value->type == TYPE_SEQUENCE ? value->element : value->type;
    if (type && !dtype_is_float(type) && !flood->takes_integers) return;
    flood->origin[value->id] = origin;
    PUSH(flood->flow->arena, flood->pending, value);
}

void flood_add_results(Flood *flood, const Node *node, const Node *origin) {
    for (int slot = 0; slot < node->output_count; slot++) flood_add(flood, node->outputs[slot], origin);
}

void flood_add_operands(Flood *flood, const Node *node, const Node *origin) {
    for (int slot = 0; slot < node->input_count; slot++) flood_add(flood, node->inputs[slot], origin);
}

/* Data crosses other nodes by edges. */
static bool is_plain(const Node *node) {
    return node && !node_is_sink(node) && !node->callee && !node_next_body(node, NULL);
}

void flood_forward(Flood *flood, FloodRule *rule, void *context) {
    while (flood->pending.count) {
        const Value *value = flood->pending.items[--flood->pending.count];
        const Node *origin = flood->origin[value->id];
        for (const FlowEdge *edge = flood->flow->onward[value->id]; edge; edge = edge->next)
            flood_add(flood, edge->value, origin);
        EACH_USE (use, value)
            if (is_plain(use->node) && rule(context, use->node, use->slot, origin))
                flood_add_results(flood, use->node, origin);
    }
}

void flood_backward(Flood *flood, FloodRule *rule, void *context) {
    while (flood->pending.count) {
        const Value *value = flood->pending.items[--flood->pending.count];
        const Node *origin = flood->origin[value->id], *node = value->producer;
        for (const FlowEdge *edge = flood->flow->backward[value->id]; edge; edge = edge->next)
            flood_add(flood, edge->value, origin);
        if (is_plain(node) && rule(context, node, value_slot(value), origin)) flood_add_operands(flood, node, origin);
    }
}

bool flood_everywhere(void *context, const Node *node, int slot, const Node *origin) {
    (void)context;
    (void)node;
    (void)slot;
    (void)origin;
    return true;
}

bool flood_through_light_nodes(void *context, const Node *node, int slot, const Node *origin) {
    (void)context;
    (void)slot;
    (void)origin;
    return !op_has(node, OP_MATMUL_OR_CONV);
}

bool flood_through_contents(void *context, const Node *node, int slot, const Node *origin) {
    (void)context;
    (void)slot;
    (void)origin;
    return !op_has(node, OP_READS_SHAPE);
}

const Node *value_arithmetic_behind(const Value *value) {
    enum { MOST_SKIPPED = 8 }; /* more than exporters write, and so few that a long chain stays linear */
    const Node *node = value->producer;
    for (int i = 0; i < MOST_SKIPPED; i++) {
        if (!node || !op_has(node, OP_CONVERTS | OP_MOVES)) break;
        node = node->inputs[0]->producer;
    }
    return node;
}

bool node_squares(const Node *node) {
    if (!node) return false;
    if (!op_has(node, OP_MULTIPLIES)) return op_has(node, OP_SQUARES);
    const Value *left = node->inputs[0], *right = node->inputs[1];
    return left == right || (left->producer && value_arithmetic_behind(left) == value_arithmetic_behind(right));
}
