/* Removing the weights whose readers have all been given a converted or a scaled copy. */
#include "passes/amp/internal.h"

/* Removes Identity and Constant nodes, and marks initializers. */
static void remove_unread(Value *value, bool *dead) {
    while (value && !value->uses && !dead[value->id]) {
        Node *producer = value->producer;
        dead[value->id] = true;
        value = producer ? node_input(producer, 0) : NULL;
        if (producer) node_remove(producer);
    }
}

static void drop_dead_initializers(Graph *graph, const bool *dead) {
    int kept = 0;
    for (int i = 0; i < graph->initializers.count; i++) {
        Value *value = graph->initializers.items[i];
        if (!dead[value->id]) graph->initializers.items[kept++] = value;
    }
    graph->initializers.count = kept;
    EACH_NODE (node, graph)
        EACH_BODY (body, node) drop_dead_initializers(body, dead);
}

void amp_drop_unread(Pass *pass, const Values *values) {
    const Model *model = pass->model;
    bool *dead = NEW_ARRAY(&pass->scratch, bool, model->value_count);
    for (int i = 0; i < values->count; i++) remove_unread(values->items[i], dead);
    drop_dead_initializers(model->graph, dead);
    for (int i = 0; i < model->functions.count; i++) drop_dead_initializers(model->functions.items[i]->body, dead);
}
