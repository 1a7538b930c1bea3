/* Shapes that depend on data: cutting a graph where they are discovered, and running the nodes that discover them. */
#include "ir/clone.h"
#include "runtime/internal.h"

typedef enum { NOW, FRONTIER, LATER } Stage;

static bool is_tensor_of_known_shape(const Value *value) {
    return !value || (value->type != TYPE_SEQUENCE && shape_is_known(&value->shape));
}

static Stage stage_of_value(const Stage *stages, const Value *value) {
    return value->producer ? stages[value->producer->id] : NOW;
}

static Stage stage_of_node(const Stage *stages, const Node *node, Arena *scratch) {
    Values operands = node_operands(node, scratch);
    Stage latest = NOW;
    bool known = true;
    for (int i = 0; i < operands.count; i++) latest = MAX(latest, stage_of_value(stages, operands.items[i]));
    for (int slot = 0; slot < node->output_count; slot++) known &= is_tensor_of_known_shape(node->outputs[slot]);
    if (node->op->compute || node->op == &op_loop) return MAX(latest, FRONTIER);
    return known && latest == NOW ? NOW : LATER;
}

typedef struct {
    Plan *plan;
    const bool *fixed;
    Cloner frontier, rest;
} Splitter;

/* The value in the frontier's graph, whose inputs are the first stage's inputs, then its outputs. */
static Value *in_frontier(Splitter *splitter, Value *value) {
    Value *twin = cloner_twin(&splitter->frontier, value);
    if (twin) return twin;
    Graph *frontier = splitter->plan->frontier->graph;
    twin = graph_add_value(frontier, value->name);
    graph_add_input(frontier, twin);
    graph_add_output(value->graph, value);
    cloner_bind(&splitter->frontier, value, twin);
    return twin;
}

static void bring_to_rest(Splitter *splitter, Value *value) {
    Graph *rest = splitter->plan->remainder->graph;
    if (cloner_twin(&splitter->rest, value)) return;
    if (value_is_constant(value) && (value->known || !value_decides_shapes(value))) {
        clone_value(&splitter->rest, value, rest);
        return;
    }
    Value *input = graph_add_value(rest, value->name);
    graph_add_input(rest, input);
    cloner_bind(&splitter->rest, value, input);
    graph_add_output(splitter->plan->frontier->graph, in_frontier(splitter, value));
}

static void move_to_frontier(Splitter *splitter, const Node *node, const Values *operands) {
    Plan *plan = splitter->plan;
    Arena *arena = &plan->frontier->arena;
    for (int i = 0; i < operands->count; i++) in_frontier(splitter, operands->items[i]);
    Discovery discovery = {clone_node(&splitter->frontier, node, plan->frontier->graph, NULL)};
    const Graph *body = attribute_graph(node, "body");
    if (body) {
        /* The body's program reads the original, whose captured weights are still constants. */
        Values captures = {0};
        for (int i = 0; i < operands->count; i++) {
            if (value_is_constant(operands->items[i])) continue;
            PUSH(arena, captures, operands->items[i]);
            PUSH(arena, discovery.captures, in_frontier(splitter, operands->items[i]));
        }
        discovery.body = program_for_body(plan->context, body, operands, &captures);
    }
    PUSH(arena, plan->discoveries, discovery);
}

/* Marks the fixed nodes that the rest needs, so that it gets weights as weights. What decides shapes must be an input.
 */
static bool *fixed_for_rest(const Graph *graph, const Stage *stages, const bool *fixed, Arena *scratch) {
    bool *needed = NEW_ARRAY(scratch, bool, graph->model->node_count);
    EACH_NODE_REVERSED (node, graph) {
        if (stages[node->id] != LATER && !needed[node->id]) continue;
        Values operands = node_operands(node, scratch);
        for (int i = 0; i < operands.count; i++)
            if (operands.items[i]->producer && fixed[operands.items[i]->id] && !value_decides_shapes(operands.items[i]))
                needed[operands.items[i]->producer->id] = true;
    }
    return needed;
}

static void split(Plan *plan, const Stage *stages, Arena *scratch) {
    Graph *graph = plan->model->graph;
    Splitter splitter = {plan, find_fixed_values(graph, scratch), {scratch}, {scratch}};
    const bool *needed = fixed_for_rest(graph, stages, splitter.fixed, scratch);
    Values outputs = node_operands(graph->sink, scratch);
    node_truncate_inputs(graph->sink, 0);
    plan->frontier = model_create_like(plan->model);
    plan->remainder = model_create_like(plan->model);
    for (int i = 0; i < graph->inputs.count; i++) {
        Value *twin = graph_add_value(plan->frontier->graph, graph->inputs.items[i]->name);
        graph_add_input(plan->frontier->graph, twin);
        cloner_bind(&splitter.frontier, graph->inputs.items[i], twin);
    }
    EACH_NODE (node, graph) {
        Values operands = node_operands(node, scratch);
        if (stages[node->id] == FRONTIER) move_to_frontier(&splitter, node, &operands);
        if (stages[node->id] != LATER && !needed[node->id]) continue;
        for (int i = 0; i < operands.count; i++) bring_to_rest(&splitter, operands.items[i]);
        clone_node(&splitter.rest, node, plan->remainder->graph, NULL);
    }
    for (int i = 0; i < outputs.count; i++) {
        bring_to_rest(&splitter, outputs.items[i]);
        graph_add_output(plan->remainder->graph, cloner_twin(&splitter.rest, outputs.items[i]));
    }
    graph_prune(graph);
    plan->rest = program_create(plan->context, plan->remainder->graph, false);
}

/* The next stage must learn something, or planning would never end. */
static bool awaits_a_value(const Node *node) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && slots_have(node->op->shape_operands, slot) && !node->inputs[slot]->known) return true;
    return false;
}

bool plan_split(Plan *plan, Error *error) {
    const Graph *graph = plan->model->graph;
    Arena scratch = {0};
    Stage *stages = NEW_ARRAY(&scratch, Stage, plan->model->node_count);
    const Node *first = NULL;
    EACH_NODE (node, graph)
        if ((stages[node->id] = stage_of_node(stages, node, &scratch)) != NOW && !first) first = node;
    bool ok = !first || stages[first->id] == FRONTIER || awaits_a_value(first);
    if (ok && first) split(plan, stages, &scratch);
    arena_free(&scratch);
    return ok || FAIL_UNSUPPORTED(error, "the type or shape of an operand cannot be found") || node_blame(first, error);
}

static Tensor *gather(const Tensor *known, Value *const *values, int count, Arena *arena) {
    Tensor *tensors = node_tensors(count, arena);
    for (int i = 0; i < count; i++)
        if (values[i]) tensors[i] = known[values[i]->id];
    return tensors;
}

bool plan_discover(Plan *plan, const Tensor *inputs, Arena *arena, const Tensor **next_inputs, Error *error) {
    const Graph *frontier = plan->frontier->graph;
    int given = plan->model->graph->inputs.count;
    Tensor *known = NEW_ARRAY(arena, Tensor, plan->frontier->value_count);
    for (int i = 0; i < frontier->inputs.count; i++)
        known[frontier->inputs.items[i]->id] = i < given ? inputs[i] : plan->outputs[i - given];
    for (int i = 0; i < plan->discoveries.count; i++) {
        const Discovery *discovery = &plan->discoveries.items[i];
        const Node *node = discovery->node;
        Tensor *in = gather(known, node->inputs, node->input_count, arena),
               *out = node_tensors(node->output_count, arena);
        bool ok =
            node->op->compute
                ? node->op->compute(node, in, out, arena, error)
                : loop_run(discovery, in, gather(known, discovery->captures.items, discovery->captures.count, arena),
                           out, arena, error);
        if (!ok) return node_blame(node, error);
        for (int slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot]) known[node->outputs[slot]->id] = out[slot];
    }
    *next_inputs = gather(known, frontier->sink->inputs, frontier->sink->input_count, arena);
    return true;
}
