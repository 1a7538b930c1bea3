/* Name resolution and topological order. */
#include "ir/link.h"

#include "base/text.h"

bool linker_define(Linker *linker, Value *value, Error *error) {
    if (!*value->name) return FAIL(error, "a tensor has no name");
    void **entry = table_slot(&linker->values, linker->scratch, value->name);
    if (*entry) return FAIL(error, "tensor \"%s\" is defined twice", value->name);
    *entry = value;
    return true;
}

Value *linker_local(const Linker *linker, const char *name) {
    return table_get(&linker->values, name);
}

bool linker_add_input(Linker *linker, const char *name, Value **value, Error *error) {
    *value = linker_local(linker, name);
    if (!*value || (*value)->is_input || !(*value)->constant) {
        *value = graph_add_value(linker->graph, arena_strdup(&linker->graph->model->arena, name));
        if (!linker_define(linker, *value, error)) return false;
    }
    graph_add_input(linker->graph, *value);
    return true;
}

bool linker_add_results(Linker *linker, Node *node, const char *const *names, Error *error) {
    if (node->id >= MAX_NODES) return FAIL_UNSUPPORTED(error, "more than the limit of %d nodes", MAX_NODES);
    for (int slot = 0; slot < node->output_count; slot++) {
        if (!*names[slot]) continue;
        node_set_output(node, slot, graph_add_value(linker->graph, arena_strdup(node_arena(node), names[slot])));
        if (!linker_define(linker, node->outputs[slot], error)) return false;
    }
    return true;
}

bool linker_connect(const Linker *linker, Node *node, int slot, const char *name, Error *error) {
    Value *value = linker_local(linker, name);
    for (const Linker *scope = linker->outer; scope && !value; scope = scope->outer) value = linker_local(scope, name);
    if (value || (!*name && !node_is_sink(node))) {
        node_set_input(node, slot, value);
        return true;
    }
    Nearest nearest = {.wanted = name};
    Values values = model_values(linker->graph->model, linker->scratch);
    for (int i = 0; i < values.count; i++)
        if (values.items[i]->producer != node) nearest_offer(&nearest, values.items[i]->name);
    return FAIL(error, "tensor \"%s\" is not defined%s", name, nearest_hint(&nearest, linker->scratch));
}

typedef enum { UNSEEN, OPEN, PLACED } Mark;

typedef struct {
    Node *node;
    Values operands;
    int next;
} Visit;

/* Depth first, on a stack of our own, since a chain can be millions of nodes long. */
static bool sort_graph(Graph *graph, Mark *marks, Arena *scratch, Error *error) {
    Nodes order = {0};
    LIST(Visit) stack = {0};
    EACH_NODE (root, graph) {
        EACH_BODY (body, root)
            if (!sort_graph(body, marks, scratch, error)) return false;
        for (Node *node = marks[root->id] ? NULL : root; node || stack.count;) {
            if (node) {
                marks[node->id] = OPEN;
                PUSH(scratch, stack, (Visit){node, node_operands(node, scratch), 0});
                node = NULL;
            }
            Visit *top = &stack.items[stack.count - 1];
            if (top->next == top->operands.count) {
                marks[top->node->id] = PLACED;
                PUSH(scratch, order, top->node);
                stack.count--;
                continue;
            }
            const Value *operand = top->operands.items[top->next++];
            if (operand->graph != graph || !operand->producer || marks[operand->producer->id] == PLACED) continue;
            node = operand->producer;
            if (marks[node->id] == OPEN)
                return FAIL(error, "the graph has a cycle through tensor \"%s\"", operand->name) ||
                       node_blame(node, error);
        }
    }
    for (int i = 0; i < order.count; i++) node_move(order.items[i], NULL);
    return true;
}

bool model_sort(Model *model, Error *error) {
    Arena scratch = {0};
    Mark *marks = NEW_ARRAY(&scratch, Mark, model->node_count);
    bool ok = sort_graph(model->graph, marks, &scratch, error);
    for (int i = 0; ok && i < model->functions.count; i++)
        ok = sort_graph(model->functions.items[i]->body, marks, &scratch, error);
    arena_free(&scratch);
    return ok;
}
