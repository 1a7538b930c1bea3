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

Value *linker_visible(const Linker *linker, const char *name) {
    Value *value = linker_local(linker, name);
    return value || !linker->outer ? value : linker_visible(linker->outer, name);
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
    Value *value = linker_visible(linker, name);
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

typedef struct {
    Mark *marks;       /* by node id */
    LIST(Visit) stack; /* our own, since a chain can be millions of nodes long */
    Arena *scratch;
    Error *error;
} Sorter;

static void open_visit(Sorter *sorter, Node *node) {
    sorter->marks[node->id] = OPEN;
    PUSH(sorter->scratch, sorter->stack, (Visit){.node = node, .operands = node_operands(node, sorter->scratch)});
}

/* Appends to `order` all that the root needs and that is not placed yet, depth first, and then the root. */
static bool place_from(Sorter *sorter, Node *root, Nodes *order) {
    open_visit(sorter, root);
    while (sorter->stack.count) {
        Visit *top = &sorter->stack.items[sorter->stack.count - 1];
        if (top->next == top->operands.count) {
            sorter->marks[top->node->id] = PLACED;
            PUSH(sorter->scratch, *order, top->node);
            sorter->stack.count--;
            continue;
        }

        const Value *operand = top->operands.items[top->next++];
        Node *producer = operand->graph == root->graph ? operand->producer : NULL;
        if (!producer || sorter->marks[producer->id] == PLACED) continue;
        if (sorter->marks[producer->id] == OPEN)
            return FAIL(sorter->error, "the graph has a cycle through tensor \"%s\"", operand->name) ||
                   node_blame(producer, sorter->error);
        open_visit(sorter, producer);
    }
    return true;
}

static bool sort_graph(Sorter *sorter, Graph *graph) {
    Nodes order = {0};
    EACH_NODE (root, graph) {
        EACH_BODY (body, root)
            if (!sort_graph(sorter, body)) return false;
        if (sorter->marks[root->id] == UNSEEN && !place_from(sorter, root, &order)) return false;
    }
    for (int i = 0; i < order.count; i++) node_move(order.items[i], NULL);
    return true;
}

bool model_sort(Model *model, Error *error) {
    Arena scratch = {0};
    Sorter sorter = {.marks = NEW_ARRAY(&scratch, Mark, model->node_count), .scratch = &scratch, .error = error};
    bool ok = sort_graph(&sorter, model->graph);
    for (int i = 0; ok && i < model->functions.count; i++) ok = sort_graph(&sorter, model->functions.items[i]->body);
    arena_free(&scratch);
    return ok;
}
