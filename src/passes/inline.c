/* Needs: a resolved model, whose calls are therefore finite. Guarantees: no calls and no functions. */
#include "ir/clone.h"
#include "passes/execution.h"

static void inline_call(Node *call) {
    const Graph *body = call->callee->body;
    Arena scratch = {0};
    Cloner cloner = {.scratch = &scratch, .call = call};
    for (int i = 0; i < body->inputs.count; i++) cloner_bind(&cloner, body->inputs.items[i], node_input(call, i));
    clone_contents(&cloner, body, call->graph, call);

    for (int slot = 0; slot < call->output_count; slot++) {
        /* Through an Identity, so that the result keeps its name and its declaration. */
        Node *identity = graph_add_node(call->graph, call, op_identity.name, 1, 1);
        identity->op = &op_identity;
        node_set_input(identity, 0, cloner_find(&cloner, body->sink->inputs[slot]));
        node_set_output(identity, 0, call->outputs[slot]);
        if (!call->outputs[slot]) node_remove(identity);
    }
    node_remove(call);
    arena_free(&scratch);
}

static void inline_in(Graph *graph);

void node_inline_calls(Node *node) {
    Graph *graph = node->graph;
    const Node *end = node->next;
    while (node != end) {
        Node *previous = node->previous;
        if (node->callee) {
            inline_call(node);
            node = previous ? previous->next : graph->first;
            continue;
        }
        EACH_BODY (body, node) inline_in(body);
        node = node->next;
    }
}

static void inline_in(Graph *graph) {
    EACH_NODE (node, graph) node_inline_calls(node);
}

void model_inline_calls(Model *model) {
    inline_in(model->graph);
    /* ONNX requires a function's ops to mean the same at the model's opset, if the model has one. */
    for (int i = 0; i < model->functions.count && !opsets_standard(&model->opsets); i++)
        if (opsets_standard(&model->functions.items[i]->opsets))
            PUSH(&model->arena, model->opsets, *opsets_standard(&model->functions.items[i]->opsets));
    model->functions.count = 0;
}
