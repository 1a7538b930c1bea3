/* No kernel computes in fp16, so its activations become fp32, and all fusions apply to them. Weights stay as they are.
 */
#include "passes/fuse/internal.h"

typedef struct {
    const Fuser *fuser;
    Error *error;
    int count;        /* of the values before this pass */
    Value **twins;    /* by id: the same in the other of the two types, once some node has needed it */
    bool *is_widened; /* by id: it was fp16 */
} Widener;

/* Right after the value is made, so that one cast serves all its readers. */
static Value *twin_of(const Widener *widener, Value *value) {
    Value **twin = &widener->twins[value->id];
    if (*twin) return *twin;
    Graph *graph = value->graph;
    Emitter emitter = {
        .graph = graph,
        .before = value->producer ? value->producer->next : graph->first,
        .origin = value->producer,
        .error = widener->error,
    };
    return *twin = emit_cast(&emitter, value, value->type == TYPE_F16 ? TYPE_F32 : TYPE_F16);
}

static bool was_widened(const Widener *widener, const Value *value) {
    return value && value->id < widener->count && widener->is_widened[value->id];
}

/* The author's own rounding: one that is undone at once, or that decides a test such as IsInf. */
static bool is_meant_to_round(const Node *cast) {
    if (cast->annotations.implied) return false;
    EACH_USE (use, cast->outputs[0])
        if (op_has(use->node, OP_CONVERTS | OP_COMPARES)) return true;
    return false;
}

static bool must_stay(const Widener *widener, const Node *node) {
    const Value *result = node_output(node, 0);
    if (node_is_sink(node) || !result || fuser_is_fixed(widener->fuser, result)) return true;
    if (node->op == &op_cast) return result->type == TYPE_F16 ? is_meant_to_round(node) : result->type != TYPE_F32;
    if (op_has(node, OP_UPDATES) || node_appends(node)) return true;
    /* Moving fp16 is cheaper than widening it first: a lookup would widen its whole table. */
    if (op_has(node, OP_MOVES)) {
        for (int slot = 0; slot < node->input_count; slot++)
            if (was_widened(widener, node->inputs[slot])) return false;
        return true;
    }
    /* What is left has types of its own, or sees bits. */
    return op_has(node, OP_COMPARES) || !(op_has(node, OP_ELEMENTWISE | OP_MATMUL_OR_CONV) || node->op->lower) ||
           op_is_dynamic(node->op);
}

static void keep(const Widener *widener, Node *node) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (was_widened(widener, node->inputs[slot])) node_set_input(node, slot, twin_of(widener, node->inputs[slot]));
}

static void widen(const Widener *widener, Node *node) {
    for (int slot = 0; slot < node->input_count; slot++) {
        Value *operand = node->inputs[slot];
        if (operand && operand->type == TYPE_F16 && node->op != &op_cast)
            node_set_input(node, slot, twin_of(widener, operand));
    }
    for (int slot = 0; slot < node->output_count; slot++) {
        Value *result = node->outputs[slot];
        if (!result || result->type != TYPE_F16) continue;
        result->type = TYPE_F32;
        widener->is_widened[result->id] = true;
        if (node->op->retype) node->op->retype(node, TYPE_F32);
    }
}

static void drop_idle_casts(Graph *graph) {
    EACH_NODE (node, graph) {
        Value *operand = node->op == &op_cast ? node_input(node, 0) : NULL;
        if (operand && operand->type == node->outputs[0]->type) value_replace_uses(node->outputs[0], operand);
    }
    graph_prune(graph);
}

bool fuse_widen_fp16(Fuser *fuser, Error *error) {
    Graph *graph = fuser->graph;
    Widener widener = {.fuser = fuser, .error = error, .count = graph->model->value_count};
    widener.twins = NEW_ARRAY(&fuser->scratch, Value *, widener.count);
    widener.is_widened = NEW_ARRAY(&fuser->scratch, bool, widener.count);

    bool has_fp16 = false;
    EACH_NODE (node, graph) {
        for (int slot = 0; slot < node->input_count; slot++)
            has_fp16 |= node->inputs[slot] && node->inputs[slot]->type == TYPE_F16;
        has_fp16 |= node_output(node, 0) && node->outputs[0]->type == TYPE_F16;
        if (!has_fp16) continue;
        if (must_stay(&widener, node))
            keep(&widener, node);
        else
            widen(&widener, node);
    }
    if (!has_fp16) return false;
    keep(&widener, graph->sink);
    drop_idle_casts(graph);
    return true;
}
