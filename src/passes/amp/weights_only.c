/* Weights in the low format, each behind one cast, and all arithmetic in fp32. They are the matrices and filters that a
 * full rewrite would convert for all their readers, so that the user's rules and the protections hold here too. */
#include "ir/attribute.h"
#include "passes/amp/internal.h"

static bool is_wanted_low_by_all(const Rewrite *rewrite, const Value *value, int depth) {
    enum { DEEPEST = 16 };
    EACH_USE (use, value) {
        if (op_has(use->node, OP_IDENTITY)) {
            if (depth == DEEPEST || !is_wanted_low_by_all(rewrite, use->node->outputs[0], depth + 1)) return false;
        } else if (node_is_sink(use->node) || amp_wanted_in(rewrite, value, use) == PRECISION_FP32) {
            return false;
        }
    }
    return value->uses;
}

/* Biases and the gains of norms are a small part of the file, and would add an error that no sum averages out. */
static bool is_matrix(const Value *weight) {
    int long_axes = 0;
    for (int axis = 0; axis < weight->shape.rank; axis++) long_axes += weight->shape.dims[axis] > 1;
    return long_axes > 1;
}

/* By value id: the weights that are converted, and what is a mere rearrangement of one. */
static bool *find_converted(Pass *pass) {
    bool *converted = NEW_ARRAY(&pass->scratch, bool, pass->model->value_count);
    for (int i = 0; i < pass->values.count; i++) {
        const Value *value = pass->values.items[i];
        const Node *maker = value->producer;
        if (value->type != TYPE_F32) continue;
        if (value_is_constant(value))
            converted[value->id] = is_matrix(value) && is_wanted_low_by_all(pass->rewrite, value, 0);
        else if (maker && maker->op && (maker->op->view || op_has(maker, OP_IDENTITY)))
            converted[value->id] = converted[maker->inputs[0]->id];
    }
    return converted;
}

void amp_decide_weights_only(Pass *pass) {
    Rewrite *rewrite = pass->rewrite;
    const bool *converted = find_converted(pass);
    const char *low =
        arena_printf(pass->arena, "its weights are stored in %s, and it computes in fp32", rewrite->format->name);
    for (int i = 0; i < rewrite->decisions.count; i++) {
        Decision *decision = &rewrite->decisions.items[i];
        if (!decision_demotes(decision)) continue;
        bool has_weights = false;
        for (int slot = 0; slot < decision->node->input_count; slot++)
            has_weights |= decision->node->inputs[slot] && converted[decision->node->inputs[slot]->id];
        decision->precision = has_weights ? PRECISION_LOW : PRECISION_FP32;
        decision->reason = has_weights ? low : "--weights-only, and it has none to convert";
        decision->because = NULL;
    }
    rewrite->placed = rewrite->by_follow_rule = (CastTotal){0};
}

static Value *add_cast(Graph *graph, Node *before, Value *operand, DType type, const char *name) {
    Node *node = graph_add_node(graph, before, op_cast.name, 1, 1);
    node->op = &op_cast;
    node->name = amp_cast_name(graph->model, operand->name, type);
    attribute_set_int(node, "to", type);
    node_set_input(node, 0, operand);
    node_set_output(node, 0, graph_add_value(graph, name ? name : node->name));
    node->outputs[0]->type = type;
    return node->outputs[0];
}

static void record(Pass *pass, const Value *weight, const Value *narrow) {
    Cast cast = {
        .tensor = weight->name,
        .result = narrow->name,
        .from = TYPE_F32,
        .to = narrow->type,
        .offline = true,
        .bytes = (double)constant_size(weight->constant),
        .reason = "--weights-only",
    };
    EACH_USE (use, weight)
        if (use->node != narrow->producer) PUSH(pass->arena, cast.readers, decision_of(pass->rewrite, use->node));
    PUSH(pass->arena, pass->rewrite->casts, cast);
}

/* The cast's result takes over the weight's name, unless the weight stays for its gradient. */
static void convert(Pass *pass, Value *weight, bool is_master) {
    Graph *graph = weight->graph;
    const DType low = pass->rewrite->format->type;
    Node *before = weight->producer ? weight->producer->next : graph->first;
    const Constant *constant = constant_converted(&graph->model->arena, weight->constant, low, amp_rounding(pass));
    Value *narrow = is_master ? add_cast(graph, before, weight, low, NULL)
                              : graph_add_initializer(graph, amp_cast_name(graph->model, weight->name, low), constant);
    record(pass, weight, narrow);

    value_replace_uses(weight, add_cast(graph, before, narrow, TYPE_F32, is_master ? NULL : weight->name));
    if (is_master) node_set_input(narrow->producer, 0, weight);
}

void amp_apply_weights_only(Pass *pass, bool master_weights) {
    const bool *converted = find_converted(pass);
    Values replaced = {0};
    for (int i = 0; i < pass->values.count; i++) {
        Value *value = pass->values.items[i];
        if (!converted[value->id] || !value_is_constant(value)) continue;
        convert(pass, value, master_weights);
        PUSH(&pass->scratch, replaced, value);
    }
    amp_drop_unread(pass, &replaced);
    if (replaced.count) model_require_ir_for(pass->model, graph_opset(pass->model->graph));
}
