/* Shapes that depend on data: cutting a graph into segments at its dynamic ops. */
#include "ir/clone.h"
#include "runtime/internal.h"

/* In the order in which they run. */
typedef enum { NOW, DYNAMIC, SPAN, LATER } Segment;

static bool is_tensor_of_known_shape(const Value *value) {
    return !value || (value->type != TYPE_SEQUENCE && shape_is_known(&value->shape));
}

static Segment segment_of_value(const Segment *segments, const Value *value) {
    return value->producer ? segments[value->producer->id] : NOW;
}

static Segment segment_of_node(const Segment *segments, const Node *node, Arena *scratch) {
    Values operands = node_operands(node, scratch);
    Segment latest = NOW;
    bool known = true;
    for (int i = 0; i < operands.count; i++) latest = MAX(latest, segment_of_value(segments, operands.items[i]));
    for (int slot = 0; slot < node->output_count; slot++) known &= is_tensor_of_known_shape(node->outputs[slot]);
    if (op_is_dynamic(node->op)) return MAX(latest, DYNAMIC);
    return known && latest == NOW ? NOW : LATER;
}

/* The most dynamic ops on any way to the node, itself included. */
static int depth_of(const Node *node, const int *depths, Arena *scratch) {
    Values operands = node_operands(node, scratch);
    int depth = 0;
    for (int i = 0; i < operands.count; i++)
        if (operands.items[i]->producer) depth = MAX(depth, depths[operands.items[i]->producer->id]);
    return op_is_dynamic(node->op) ? depth + 1 : depth;
}

/* Each segment copies all that comes after it, so a long chain of dynamic ops would take quadratic time and memory. Its
 * first half then becomes a span: a plan cache of its own, which takes the dynamic graph's place and is halved in its
 * turn. */
static bool mark_span(const Graph *graph, Segment *segments, Arena *scratch) {
    enum { LONGEST_CHAIN = 8 };
    int *depths = NEW_ARRAY(scratch, int, graph->model->node_count), deepest = 0;
    EACH_NODE (node, graph) {
        depths[node->id] = depth_of(node, depths, scratch);
        deepest = MAX(deepest, depths[node->id]);
    }
    if (deepest <= LONGEST_CHAIN) return false;
    EACH_NODE (node, graph)
        if (segments[node->id] != NOW) segments[node->id] = depths[node->id] <= deepest / 2 ? SPAN : LATER;
    return true;
}

/* The graph of the span, or of the next segment. */
typedef struct {
    Graph *graph;
    Cloner cloner;
    Values sources; /* in the dynamic graph, one for each input */
} Part;

typedef struct {
    Plan *plan;
    const Segment *segments;
    const bool *fixed;
    Cloner dynamic_graph;
    Part span, next_segment;
    Values span_results; /* in the dynamic graph */
} Splitter;

/* The value in the dynamic graph, whose inputs are the first segment's inputs, then its outputs. */
static Value *in_dynamic_graph(Splitter *splitter, Value *value) {
    Value *clone = cloner_find(&splitter->dynamic_graph, value);
    if (clone) return clone;
    Model *dynamic_graph = splitter->plan->dynamic_graph;
    clone = graph_add_value(dynamic_graph->graph, value->name);
    if (segment_of_value(splitter->segments, value) == SPAN) {
        graph_add_output(splitter->span.graph, cloner_find(&splitter->span.cloner, value));
        PUSH(&dynamic_graph->arena, splitter->span_results, clone);
    } else {
        graph_add_input(dynamic_graph->graph, clone);
        graph_add_output(value->graph, value);
    }
    cloner_bind(&splitter->dynamic_graph, value, clone);
    return clone;
}

static void bring_to(Splitter *splitter, Part *part, Value *value) {
    if (cloner_find(&part->cloner, value)) return;
    if (value_is_constant(value) && (value->known || !value_decides_shapes(value))) {
        clone_value(&part->cloner, value, part->graph);
        return;
    }
    Value *input = graph_add_value(part->graph, value->name), *source = in_dynamic_graph(splitter, value);
    input->measured = value_follows_sizes(value);
    graph_add_input(part->graph, input);
    cloner_bind(&part->cloner, value, input);
    PUSH(&splitter->plan->dynamic_graph->arena, part->sources, source);
}

static void move_to_dynamic_graph(Splitter *splitter, const Node *node, const Values *operands) {
    Plan *plan = splitter->plan;
    Arena *arena = &plan->dynamic_graph->arena;
    for (int i = 0; i < operands->count; i++) in_dynamic_graph(splitter, operands->items[i]);
    DynamicOp dynamic = {clone_node(&splitter->dynamic_graph, node, plan->dynamic_graph->graph, NULL)};
    const Graph *body = attribute_graph(node, "body");
    if (body) {
        /* The body's plan cache reads the original, whose captured weights are still constants. */
        Values captures = node_captures(node, arena), given = {0};
        for (int i = 0; i < captures.count; i++) {
            if (value_is_constant(captures.items[i])) continue;
            PUSH(arena, given, captures.items[i]);
            PUSH(arena, dynamic.captures, in_dynamic_graph(splitter, captures.items[i]));
        }
        dynamic.body = plan_cache_for_body(plan->context, body, &captures, &given);
    }
    PUSH(arena, plan->dynamic_ops, dynamic);
}

/* Marks a segment's nodes, and the fixed ones that they need, so that it gets weights as weights. What decides shapes
 * must be an input. */
static bool *nodes_needed(const Splitter *splitter, Segment segment, Arena *scratch) {
    const Graph *graph = splitter->plan->model->graph;
    bool *needed = NEW_ARRAY(scratch, bool, graph->model->node_count);
    EACH_NODE_REVERSED (node, graph) {
        needed[node->id] |= splitter->segments[node->id] == segment;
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

static Model *fill_part(Splitter *splitter, Part *part, Segment segment, Arena *scratch) {
    Model *model = model_create_like(splitter->plan->model);
    const bool *needed = nodes_needed(splitter, segment, scratch);
    *part = (Part){.graph = model->graph, .cloner = {.scratch = scratch}};
    EACH_NODE (node, splitter->plan->model->graph) {
        if (!needed[node->id]) continue;
        Values operands = node_operands(node, scratch);
        for (int i = 0; i < operands.count; i++) bring_to(splitter, part, operands.items[i]);
        clone_node(&part->cloner, node, part->graph, NULL);
    }
    return model;
}

static void split(Plan *plan, Segment *segments, Arena *scratch) {
    Graph *graph = plan->model->graph;
    bool has_span = mark_span(graph, segments, scratch);
    Splitter splitter = {
        .plan = plan,
        .segments = segments,
        .fixed = graph_find_steady_values(graph, scratch),
        .dynamic_graph = {.scratch = scratch},
    };
    Values outputs = node_operands(graph->sink, scratch);
    node_truncate_inputs(graph->sink, 0);
    plan->dynamic_graph = model_create_like(plan->model);
    for (int i = 0; i < graph->inputs.count; i++) {
        Value *clone = graph_add_value(plan->dynamic_graph->graph, graph->inputs.items[i]->name);
        graph_add_input(plan->dynamic_graph->graph, clone);
        cloner_bind(&splitter.dynamic_graph, graph->inputs.items[i], clone);
    }
    EACH_NODE (node, graph) {
        if (segments[node->id] != DYNAMIC) continue;
        Values operands = node_operands(node, scratch);
        move_to_dynamic_graph(&splitter, node, &operands);
    }

    if (has_span) plan->span.model = fill_part(&splitter, &splitter.span, SPAN, scratch);
    plan->next_graph = fill_part(&splitter, &splitter.next_segment, LATER, scratch);
    for (int i = 0; i < outputs.count; i++) {
        bring_to(&splitter, &splitter.next_segment, outputs.items[i]);
        graph_add_output(plan->next_graph->graph, cloner_find(&splitter.next_segment.cloner, outputs.items[i]));
    }
    for (int i = 0; i < splitter.next_segment.sources.count; i++)
        graph_add_output(plan->dynamic_graph->graph, splitter.next_segment.sources.items[i]);
    graph_prune(graph);

    plan->next_segment = plan_cache_create(plan->context, plan->next_graph->graph, false);
    if (!has_span) return;
    plan->span.cache = plan_cache_create(plan->context, plan->span.model->graph, false);
    plan->span.operands = splitter.span.sources;
    plan->span.results = splitter.span_results;
}

/* The next segment must learn something, or planning would never end. */
static bool awaits_a_value(const Node *node) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && slots_have(node->op->shape_operands, slot) && !node->inputs[slot]->known) return true;
    return false;
}

bool plan_split(Plan *plan, Error *error) {
    const Graph *graph = plan->model->graph;
    Arena scratch = {0};
    Segment *segments = NEW_ARRAY(&scratch, Segment, plan->model->node_count);
    const Node *first = NULL;
    EACH_NODE (node, graph) {
        segments[node->id] = segment_of_node(segments, node, &scratch);
        if (segments[node->id] != NOW && !first) first = node;
    }

    bool ok = !first || segments[first->id] == DYNAMIC || awaits_a_value(first);
    if (ok && first) split(plan, segments, &scratch);
    arena_free(&scratch);
    return ok || FAIL_UNSUPPORTED(error, "the type or shape of an operand cannot be found") || node_blame(first, error);
}
