/* Needs: a specialised graph. Guarantees: of each output [batch, tokens, scores] that a product with fixed weights
 * makes, only the last token, for which alone that product runs. */
#include "ops/common.h"
#include "passes/execution.h"

/* The one operand that has the tokens, if the others are the same for each token; else UNKNOWN. */
static int slot_of_tokens(const Node *node, const bool *fixed) {
    int found = UNKNOWN;
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *operand = node->inputs[slot];
        if (!operand) continue;
        if (fixed[operand->id] &&
            (node->op == &op_matmul ? slot && operand->shape.rank == 2 : operand->shape.rank <= 1))
            continue;
        if (found != UNKNOWN || operand->shape.rank != 3) return UNKNOWN;
        found = slot;
    }
    return found;
}

/* The nodes from an output back to its product, if nothing else reads their results. */
static Nodes find_head(const Value *output, const bool *fixed, Arena *arena) {
    Nodes head = {0};
    for (const Value *value = output; value->producer && value->shape.rank == 3 && !value->uses->next;) {
        Node *node = value->producer;
        const int slot = slot_of_tokens(node, fixed);
        if (slot == UNKNOWN || (node->op != &op_matmul && !op_has(node, OP_ELEMENTWISE))) break;
        PUSH(arena, head, node);
        if (node->op == &op_matmul) return head;
        value = node->inputs[slot];
    }
    return (Nodes){0};
}

bool graph_keep_last_token(Graph *graph, Error *error) {
    Arena scratch = {0};
    const bool *fixed = graph_find_fixed_values(graph, &scratch);
    Nodes *heads = NEW_ARRAY(&scratch, Nodes, graph->sink->input_count);
    for (int slot = 0; slot < graph->sink->input_count; slot++)
        heads[slot] = find_head(graph->sink->inputs[slot], fixed, &scratch);

    bool ok = true, any = false;
    for (int slot = 0; ok && slot < graph->sink->input_count; slot++) {
        if (!heads[slot].count) continue;
        Node *product = heads[slot].items[heads[slot].count - 1];
        Emitter emitter = emitter_at(product, error);
        node_set_input(product, 0, emit_slice_symbolic(&emitter, product->inputs[0], 1, -1, INT64_MAX));
        for (int i = heads[slot].count - 1; ok && i >= 0; i--) ok = node_infer(heads[slot].items[i], error);
        any = true;
    }
    arena_free(&scratch);
    return ok && (any || FAIL_USAGE(error,
                                    "%s: last-token needs an output [batch, tokens, scores] that a product with fixed "
                                    "weights makes, and there is none",
                                    graph->model->path));
}
