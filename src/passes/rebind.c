/* Needs: a graph that was traced while it was specialised. Guarantees: its shapes for other sizes, or a refusal. */
#include "passes/rebind.h"

#include "ir/attribute.h"
#include "ops/op.h"

static bool follows_product(const Value *value, int steps) {
    const Node *node = value ? value->producer : NULL;
    if (!node || !steps || op_has(node, OP_MATMUL_OR_CONV)) return node && steps;
    for (int slot = 0; slot < node->input_count && op_has(node, OP_ELEMENTWISE); slot++)
        if (follows_product(node->inputs[slot], steps - 1)) return true;
    return false;
}

static bool scales_attention(const Node *node, int steps) {
    if (node_is_sink(node)) return false;
    if (node->op == &op_matmul) return !value_is_constant(node->inputs[0]) && !value_is_constant(node->inputs[1]);
    bool keeps_scale = node->op == &op_mul || node->op == &op_div || node->op == &op_cast || node->op->view;
    if (!keeps_scale || !steps) return false;
    EACH_USE (use, node->outputs[0])
        if (scales_attention(use->node, steps - 1)) return true;
    return false;
}

/* As a constant it would be part of a kernel, in a product's epilogue or as attention's scale, and so skip a rounding
 * that it would not skip as an input. */
static bool is_number_beside_product(const Value *constant) {
    enum { FARTHEST = 6 };
    if (!dtype_is_float(constant->type) || shape_count(&constant->shape) != 1) return false;
    EACH_USE (use, constant) {
        const Node *node = use->node;
        if (op_has(node, OP_ELEMENTWISE) &&
            (follows_product(node->outputs[0], FARTHEST) || scales_attention(node, FARTHEST)))
            return true;
    }
    return false;
}

Rebinder *rebinder_create(Graph *graph, Trace *trace) {
    for (int i = 0; i < graph->initializers.count; i++) {
        const Value *constant = graph->initializers.items[i];
        if (trace_varying_contents(trace, constant) && is_number_beside_product(constant)) return NULL;
    }

    Arena *arena = &graph->model->arena;
    Rebinder *rebinder = NEW(arena, Rebinder);
    *rebinder = (Rebinder){.graph = graph, .trace = trace, .given_count = graph->inputs.count};

    /* Constants with one term become one input, which lets the nodes that read them merge. */
    Arena scratch = {0};
    Table inputs = {0};
    for (int i = 0; i < graph->initializers.count; i++) {
        Value *constant = graph->initializers.items[i];
        const Tensor *contents = trace_varying_contents(trace, constant);
        if (!contents) continue;
        void **input =
            table_slot_bytes(&inputs, &scratch, arena_copy(&scratch, &contents, sizeof contents), sizeof contents);
        if (!*input) {
            Value *value = *input = graph_add_value(graph, constant->name);
            value->type = constant->type;
            value->shape = constant->shape;
            value->measured = true;
            graph_add_input(graph, value);
            PUSH(arena, rebinder->derived, contents);
        }
        value_replace_uses(constant, *input);
    }
    arena_free(&scratch);
    graph_prune(graph);
    return rebinder;
}

static bool bind_inputs(const Rebinder *rebinder, const Tensor *inputs) {
    if (!trace_replay(rebinder->trace, inputs)) return false;
    for (int i = 0; i < rebinder->given_count; i++) {
        Value *input = rebinder->graph->inputs.items[i];
        if (shape_is_known(&input->shape)) input->shape = inputs[i].shape;
    }

    for (int i = 0; i < rebinder->derived.count; i++) {
        Value *input = rebinder->graph->inputs.items[rebinder->given_count + i];
        input->known = rebinder->derived.items[i];
        input->shape = input->known->shape;
    }
    return true;
}

static void restore_shapes(const Node *node, int first, const Shape *shapes) {
    for (int slot = first; slot < node->output_count; slot++)
        if (node->outputs[slot]) node->outputs[slot]->shape = shapes[slot];
}

/* Marks the results that change, if that is allowed; else it is a failure. */
static bool infer_again(const Rebinder *rebinder, Node *node, bool may_mark) {
    enum { MOST_RESULTS = 64 };
    Shape before[MOST_RESULTS];
    Error error;
    if (node->output_count > MOST_RESULTS) return false;
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot]) before[slot] = node->outputs[slot]->shape;
    if (!node->op->infer(node, &error)) return false;

    for (int slot = 0; slot < node->output_count; slot++) {
        const Value *result = node->outputs[slot];
        /* Else it would be copied out of its gap whole, however little of it changes. */
        if (result && may_mark && op_has(node, OP_UPDATES)) rebinder->varies[result->id] = true;
        if (!result || shape_equal(&result->shape, &before[slot])) continue;
        if (may_mark) rebinder->varies[result->id] = true;
        if (rebinder->varies[result->id] && shape_check(&result->shape, &error)) continue;
        /* The steps that read it were made for this shape, and stay. */
        restore_shapes(node, slot, before);
        return false;
    }
    return true;
}

static bool reads_what_varies(const Rebinder *rebinder, const Node *node) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && rebinder->varies[node->inputs[slot]->id]) return true;
    return false;
}

/* Nodes that share a kernel are lowered together, so if one is reached then all are. */
static void collect_reached(Rebinder *rebinder) {
    bool *reached = rebinder->reached;
    EACH_NODE_REVERSED (node, rebinder->graph)
        if (node->joins && reached[node->id]) reached[node->previous->id] = true;
    EACH_NODE (node, rebinder->graph) {
        if (node->joins && reached[node->previous->id]) reached[node->id] = true;
        if (reached[node->id]) PUSH(node_arena(node), rebinder->reached_nodes, node);
    }
}

static bool find_what_varies(Rebinder *rebinder, const Tensor *other_inputs) {
    const Values *inputs = &rebinder->graph->inputs;
    for (int i = 0; i < inputs->count; i++) {
        const Value *input = inputs->items[i];
        rebinder->varies[input->id] =
            i >= rebinder->given_count ||
            (shape_is_known(&input->shape) && !shape_equal(&input->shape, &other_inputs[i].shape));
    }

    bool holds = bind_inputs(rebinder, other_inputs);
    EACH_NODE (node, rebinder->graph) {
        if (!holds || !reads_what_varies(rebinder, node)) continue;
        rebinder->reached[node->id] = true;
        holds = !node->annotations.sizes_pinned && infer_again(rebinder, node, true);
    }
    return holds;
}

static void collect_derived_results(Rebinder *rebinder) {
    const Graph *graph = rebinder->graph;
    Arena scratch = {0};
    bool *from_data = NEW_ARRAY(&scratch, bool, graph->model->value_count);
    for (int i = 0; i < rebinder->given_count; i++) from_data[graph->inputs.items[i]->id] = true;
    EACH_NODE (node, graph) {
        bool reads_data = false;
        for (int slot = 0; slot < node->input_count; slot++)
            reads_data |= node->inputs[slot] && from_data[node->inputs[slot]->id];
        for (int slot = 0; slot < node->output_count; slot++) {
            if (!node->outputs[slot]) continue;
            from_data[node->outputs[slot]->id] = reads_data;
            if (!reads_data && rebinder->reached[node->id] && !node->op->view)
                PUSH(node_arena(node), rebinder->derived_results, node->outputs[slot]);
        }
    }
    arena_free(&scratch);
}

bool rebinder_survey(Rebinder *rebinder, const Tensor *inputs, const Tensor *other_inputs) {
    Model *model = rebinder->graph->model;
    rebinder->varies = NEW_ARRAY(&model->arena, bool, model->value_count);
    rebinder->reached = NEW_ARRAY(&model->arena, bool, model->node_count);
    bool holds = find_what_varies(rebinder, other_inputs);
    collect_reached(rebinder);
    collect_derived_results(rebinder);

    /* These are the sizes that the graph was made for, so this cannot fail. */
    bind_inputs(rebinder, inputs);
    for (int i = 0; i < rebinder->reached_nodes.count; i++) {
        Node *node = rebinder->reached_nodes.items[i];
        node->op->infer(node, &(Error){0});
    }
    return holds;
}

bool rebinder_bind(Rebinder *rebinder, const Tensor *inputs) {
    if (!bind_inputs(rebinder, inputs)) return false;
    for (int i = 0; i < rebinder->reached_nodes.count; i++)
        if (!infer_again(rebinder, rebinder->reached_nodes.items[i], false)) return false;
    return true;
}

int64_t rebinder_derived_elements(const Rebinder *rebinder) {
    int64_t elements = 0;
    for (int i = 0; i < rebinder->derived_results.count; i++)
        elements += shape_count(&rebinder->derived_results.items[i]->shape);
    return elements;
}
