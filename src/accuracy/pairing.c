/* Two models are walked side by side. */
#include "accuracy/pairing.h"
#include "ir/attribute.h"

#include <string.h>

static void pair_graphs(const Graph *graph, const Graph *other, Node **pairs, Arena *arena) {
    Table makers = graph_producers(other, arena);
    EACH_NODE (node, graph) {
        Node *counterpart = node_output(node, 0) ? table_get(&makers, node->outputs[0]->name) : NULL;
        pairs[node->id] = counterpart;
        if (!counterpart) continue;
        for (int i = 0; i < node->attributes.count; i++) {
            const Attribute *attribute = &node->attributes.items[i];
            const Graph *body = attribute->graph ? attribute_graph(counterpart, attribute->name) : NULL;
            if (body) pair_graphs(attribute->graph, body, pairs, arena);
        }
    }
}

Node **models_pair_nodes(const Model *model, const Model *other, Arena *arena) {
    Node **pairs = NEW_ARRAY(arena, Node *, model->node_count);
    pair_graphs(model->graph, other->graph, pairs, arena);
    for (int i = 0; i < MIN(model->functions.count, other->functions.count); i++) {
        const Function *function = model->functions.items[i], *counterpart = other->functions.items[i];
        if (!strcmp(function->name, counterpart->name)) pair_graphs(function->body, counterpart->body, pairs, arena);
    }
    return pairs;
}
