/* Needs: a specialised graph whose caller carries an output back to an input. Guarantees: the same values, but that a
 * cache is appended to and not copied. */
#include "ops/common.h"
#include "passes/execution.h"

static bool is_cast(const Node *node, DType from, DType to) {
    return node && node->op == &op_cast && node->inputs[0]->type == from && node->outputs[0]->type == to;
}

const Node *graph_grow_in_place(Graph *graph, int input, int output) {
    Value *past = graph->inputs.items[input], *present = graph->sink->inputs[output];
    Node *narrowing = value_sole_reader(past);
    DType low = narrowing && node_output(narrowing, 0) ? narrowing->outputs[0]->type : TYPE_UNKNOWN;
    bool is_narrow =
        dtype_is_narrow(low) && is_cast(present->producer, low, TYPE_F32) && is_cast(narrowing, TYPE_F32, low);
    Node *concat = is_narrow ? present->producer->inputs[0]->producer : present->producer;
    const Value *head = is_narrow ? narrowing->outputs[0] : past;
    /* How it lies changes with the length of the result, which another reader would not expect. */
    if (!concat || concat->op != &op_concat || concat->inputs[0] != head || value_sole_reader(head) != concat)
        return NULL;

    if (is_narrow) {
        past->type = low;
        value_replace_uses(narrowing->outputs[0], past);
        node_set_input(graph->sink, output, concat->outputs[0]);
        node_remove(narrowing);
    }
    node_become(concat, &op_append);
    concat->domain = "bf16rewrite";
    concat->annotations.output = output;
    return concat;
}

bool node_grows_into_output(const Node *node, int output) {
    return node && node->op == &op_append && node->annotations.output == output;
}
