/* Needs: a specialised graph whose caller carries an output back to an input. Guarantees: the same values, but that a
 * cache is appended to and not copied, and may be rounded as its readers would round it. */
#include "ops/common.h"
#include "passes/execution.h"

static bool is_cast(const Node *node, DType from, DType to) {
    return node && node->op == &op_cast && node->inputs[0]->type == from && node->outputs[0]->type == to;
}

static bool scales_by_number(const Node *node, const Value *value) {
    double number;
    if (node->op != &op_mul && (node->op != &op_div || node->inputs[0] != value)) return false;
    return value_scalar(node->inputs[node->inputs[0] == value], &number);
}

/* Whether every reader rounds the value to bf16, after no more than views and a scale. */
static bool is_only_read_rounded(const Value *value, int steps) {
    EACH_USE (use, value) {
        const Node *node = use->node;
        if (node_is_sink(node) ? value->producer->op == &op_concat : is_cast(node, TYPE_F32, TYPE_BF16)) continue;
        bool hands_on =
            node->op && node->output_count == 1 && ((node->op->view && !use->slot) || scales_by_number(node, value));
        if (!steps || !hands_on || !is_only_read_rounded(node->outputs[0], steps - 1)) return false;
    }
    return true;
}

/* A cache that only bf16 products read is kept in bf16, which halves what each token must read of it. */
static void narrow_cache(Graph *graph, Node *concat, int output, Error *error) {
    enum { LONGEST_WAY = 8 };
    Value *present = concat->outputs[0];
    int outputs = 0, readers = 0;
    EACH_USE (use, present) ++*(node_is_sink(use->node) ? &outputs : &readers);
    if (present->type != TYPE_F32 || outputs != 1 || !readers || !is_only_read_rounded(present, LONGEST_WAY)) return;

    Emitter emitter = emitter_at(concat, error);
    concat->inputs[0]->type = TYPE_BF16;
    for (int slot = 1; slot < concat->input_count; slot++)
        node_set_input(concat, slot, emit_cast(&emitter, concat->inputs[slot], TYPE_BF16));

    Value *narrow = graph_add_value(graph, present->name);
    narrow->type = TYPE_BF16;
    narrow->shape = present->shape;
    node_set_output(concat, 0, narrow);
    emitter.before = concat->next;
    node_set_output(emit_cast(&emitter, narrow, TYPE_F32)->producer, 0, present);
    node_set_input(graph->sink, output, narrow);
}

static bool lengthens(const Node *node) {
    return node && (node->op == &op_concat || (node->op == &op_cache_write && attribute_int(node, "grows", 0)));
}

const Node *graph_grow_in_place(Graph *graph, int input, int output, bool may_round) {
    Value *past = graph->inputs.items[input], *present = graph->sink->inputs[output];
    Node *narrowing = value_sole_reader(past);
    DType low = narrowing && node_output(narrowing, 0) ? narrowing->outputs[0]->type : TYPE_UNKNOWN;
    bool is_narrow =
        dtype_is_narrow(low) && is_cast(present->producer, low, TYPE_F32) && is_cast(narrowing, TYPE_F32, low);
    Node *concat = is_narrow ? present->producer->inputs[0]->producer : present->producer;
    const Value *head = is_narrow ? narrowing->outputs[0] : past;
    /* How it lies changes with the length of the result, which another reader would not expect. */
    if (!lengthens(concat) || concat->inputs[0] != head || value_sole_reader(head) != concat) return NULL;

    if (is_narrow) {
        past->type = low;
        value_replace_uses(narrowing->outputs[0], past);
        node_set_input(graph->sink, output, concat->outputs[0]);
        node_remove(narrowing);
    }
    if (concat->op == &op_concat) {
        if (may_round) narrow_cache(graph, concat, output, &(Error){0});
        node_become(concat, &op_append);
    } else {
        node_become(concat, &op_append_each);
        attribute_set_int(concat, "axis", 2);
    }
    concat->domain = "bf16rewrite";
    concat->annotations.output = output;
    return concat;
}

bool node_appends(const Node *node) {
    return node->op == &op_append || node->op == &op_append_each;
}

bool node_grows_into_output(const Node *node, int output) {
    return node && node_appends(node) && node->annotations.output == output;
}
