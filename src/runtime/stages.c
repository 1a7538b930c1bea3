/* Shapes that depend on data: cutting a graph where they are discovered, and running the nodes that discover them. */
#include "ir/clone.h"
#include "runtime/internal.h"

typedef enum { NOW, FRONTIER, SPAN, LATER } Stage;

static bool is_tensor_of_known_shape(const Value *value) {
    return !value || (value->type != TYPE_SEQUENCE && shape_is_known(&value->shape));
}

static Stage stage_of_value(const Stage *stages, const Value *value) {
    return value->producer ? stages[value->producer->id] : NOW;
}

static bool discovers(const Node *node) {
    return node->op->compute || node->op == &op_loop;
}

static Stage stage_of_node(const Stage *stages, const Node *node, Arena *scratch) {
    Values operands = node_operands(node, scratch);
    Stage latest = NOW;
    bool known = true;
    for (int i = 0; i < operands.count; i++) latest = MAX(latest, stage_of_value(stages, operands.items[i]));
    for (int slot = 0; slot < node->output_count; slot++) known &= is_tensor_of_known_shape(node->outputs[slot]);
    if (discovers(node)) return MAX(latest, FRONTIER);
    return known && latest == NOW ? NOW : LATER;
}

/* Each stage copies all that comes after it, so a long chain of discoveries would take quadratic time and memory. Its
 * first half then becomes a span: a program of its own, which takes the frontier's place and is halved in its turn. */
static bool mark_span(const Graph *graph, Stage *stages, Arena *scratch) {
    enum { LONGEST_CHAIN = 8 };
    int *depths = NEW_ARRAY(scratch, int, graph->model->node_count), deepest = 0;
    EACH_NODE (node, graph) {
        Values operands = node_operands(node, scratch);
        int depth = 0;
        for (int i = 0; i < operands.count; i++)
            if (operands.items[i]->producer) depth = MAX(depth, depths[operands.items[i]->producer->id]);
        depths[node->id] = depth + discovers(node);
        deepest = MAX(deepest, depths[node->id]);
    }
    if (deepest <= LONGEST_CHAIN) return false;
    EACH_NODE (node, graph)
        if (stages[node->id] != NOW) stages[node->id] = depths[node->id] <= deepest / 2 ? SPAN : LATER;
    return true;
}

/* The graph of the span, or of the rest. */
typedef struct {
    Graph *graph;
    Cloner cloner;
    Values sources; /* in the frontier, one for each input */
} Part;

typedef struct {
    Plan *plan;
    const Stage *stages;
    const bool *fixed;
    Cloner frontier;
    Part span, rest;
    Values span_results; /* in the frontier */
} Splitter;

/* The value in the frontier's graph, whose inputs are the first stage's inputs, then its outputs. */
static Value *in_frontier(Splitter *splitter, Value *value) {
    Value *twin = cloner_twin(&splitter->frontier, value);
    if (twin) return twin;
    Model *frontier = splitter->plan->frontier;
    twin = graph_add_value(frontier->graph, value->name);
    if (stage_of_value(splitter->stages, value) == SPAN) {
        graph_add_output(splitter->span.graph, cloner_twin(&splitter->span.cloner, value));
        PUSH(&frontier->arena, splitter->span_results, twin);
    } else {
        graph_add_input(frontier->graph, twin);
        graph_add_output(value->graph, value);
    }
    cloner_bind(&splitter->frontier, value, twin);
    return twin;
}

static void bring_to(Splitter *splitter, Part *part, Value *value) {
    if (cloner_twin(&part->cloner, value)) return;
    if (value_is_constant(value) && (value->known || !value_decides_shapes(value))) {
        clone_value(&part->cloner, value, part->graph);
        return;
    }
    Value *input = graph_add_value(part->graph, value->name), *source = in_frontier(splitter, value);
    graph_add_input(part->graph, input);
    cloner_bind(&part->cloner, value, input);
    PUSH(&splitter->plan->frontier->arena, part->sources, source);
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

/* Marks a stage's nodes, and the fixed ones that they need, so that it gets weights as weights. What decides shapes
 * must be an input. */
static bool *nodes_needed(const Splitter *splitter, Stage stage, Arena *scratch) {
    const Graph *graph = splitter->plan->model->graph;
    bool *needed = NEW_ARRAY(scratch, bool, graph->model->node_count);
    EACH_NODE_REVERSED (node, graph) {
        needed[node->id] |= splitter->stages[node->id] == stage;
        if (!needed[node->id]) continue;
        Values operands = node_operands(node, scratch);
        for (int i = 0; i < operands.count; i++) {
            const Value *operand = operands.items[i];
            if (operand->producer && splitter->fixed[operand->id] && !value_decides_shapes(operands.items[i]))
                needed[operand->producer->id] = true;
        }
    }
    return needed;
}

static Model *fill_part(Splitter *splitter, Part *part, Stage stage, Arena *scratch) {
    Model *model = model_create_like(splitter->plan->model);
    const bool *needed = nodes_needed(splitter, stage, scratch);
    *part = (Part){.graph = model->graph, .cloner = {.scratch = scratch}};
    EACH_NODE (node, splitter->plan->model->graph) {
        if (!needed[node->id]) continue;
        Values operands = node_operands(node, scratch);
        for (int i = 0; i < operands.count; i++) bring_to(splitter, part, operands.items[i]);
        clone_node(&part->cloner, node, part->graph, NULL);
    }
    return model;
}

static void split(Plan *plan, Stage *stages, Arena *scratch) {
    Graph *graph = plan->model->graph;
    bool has_span = mark_span(graph, stages, scratch);
    Splitter splitter = {
        .plan = plan,
        .stages = stages,
        .fixed = find_fixed_values(graph, scratch),
        .frontier = {.scratch = scratch},
    };
    Values outputs = node_operands(graph->sink, scratch);
    node_truncate_inputs(graph->sink, 0);
    plan->frontier = model_create_like(plan->model);
    for (int i = 0; i < graph->inputs.count; i++) {
        Value *twin = graph_add_value(plan->frontier->graph, graph->inputs.items[i]->name);
        graph_add_input(plan->frontier->graph, twin);
        cloner_bind(&splitter.frontier, graph->inputs.items[i], twin);
    }
    EACH_NODE (node, graph) {
        if (stages[node->id] != FRONTIER) continue;
        Values operands = node_operands(node, scratch);
        move_to_frontier(&splitter, node, &operands);
    }

    if (has_span) plan->span.model = fill_part(&splitter, &splitter.span, SPAN, scratch);
    plan->remainder = fill_part(&splitter, &splitter.rest, LATER, scratch);
    for (int i = 0; i < outputs.count; i++) {
        bring_to(&splitter, &splitter.rest, outputs.items[i]);
        graph_add_output(plan->remainder->graph, cloner_twin(&splitter.rest.cloner, outputs.items[i]));
    }
    for (int i = 0; i < splitter.rest.sources.count; i++)
        graph_add_output(plan->frontier->graph, splitter.rest.sources.items[i]);
    graph_prune(graph);

    plan->rest = program_create(plan->context, plan->remainder->graph, false);
    if (!has_span) return;
    plan->span.program = program_create(plan->context, plan->span.model->graph, false);
    plan->span.operands = splitter.span.sources;
    plan->span.results = splitter.span_results;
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

static bool run_span(const Span *span, Tensor *known, Arena *arena, Error *error) {
    const Tensor *inputs = gather(known, span->operands.items, span->operands.count, arena);
    Results results;
    if (!program_plan(span->program, inputs, error) || !program_run(span->program, inputs, arena, &results, error))
        return false;
    for (int i = 0; i < results.count; i++) known[span->results.items[i]->id] = results.items[i];
    return true;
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
    if (plan->span.program && !run_span(&plan->span, known, arena, error)) return false;
    *next_inputs = gather(known, frontier->sink->inputs, frontier->sink->input_count, arena);
    return true;
}
