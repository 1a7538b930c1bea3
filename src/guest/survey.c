/* Which nodes we must leave to the host, whatever they would gain. What is unknown counts against us. */
#include "guest/guest.h"
#include "ops/common.h"
#include "passes/estimate.h"
#include "runtime/runtime.h"

typedef struct {
    Survey *survey;
    const NodeWork *work; /* by node id */
    bool *fixed;          /* by value id */
    bool *any_rank;       /* likewise: the caller chooses its rank, which may be past our limit */
} Surveyor;

static bool touches(const Node *node, DType type) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && node->inputs[slot]->type == type) return true;
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot] && node->outputs[slot]->type == type) return true;
    return false;
}

/* The host fuses a node with the dequantisations before it. */
static bool is_quantized(const Node *node) {
    for (int slot = 0; slot < node->input_count; slot++) {
        const Node *producer = node->inputs[slot] ? node->inputs[slot]->producer : NULL;
        if (producer && op_has(producer, OP_DEQUANTIZES)) return true;
    }
    return op_has(node, OP_QUANTIZED | OP_QUANTIZES | OP_DEQUANTIZES);
}

/* A count that follows from sizes is no longer than the data. */
static bool may_not_end(const Node *node) {
    enum { MOST_ITERATIONS = 4096 };
    double count;
    return node->op == &op_loop && !(value_scalar(node_input(node, 0), &count) && count <= MOST_ITERATIONS);
}

static bool may_give_any_rank(const Surveyor *surveyor, const Node *node) {
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *operand = node->inputs[slot];
        if (!operand) continue;
        bool lists_axes = node->op && slots_have(node->op->shape_operands, slot) && operand->shape.rank == 1;
        if (surveyor->any_rank[operand->id] || (lists_axes && operand->shape.dims[0] > MAX_RANK)) return true;
    }
    return false;
}

static bool touches_any_rank(const Surveyor *surveyor, const Node *node) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && surveyor->any_rank[node->inputs[slot]->id]) return true;
    return node_output(node, 0) && surveyor->any_rank[node->outputs[0]->id];
}

/* The node has no obstacle. */
static bool names_a_format(const Policy *policy) {
    return policy && (policy_last(policy, OPTION_TO) || policy_last(policy, OPTION_WEIGHTS_ONLY));
}

static const char *why_leave(const Surveyor *surveyor, const Node *node) {
    Error error;
    if (node->callee) return "it calls a function";
    if (op_has(node, OP_RANDOM)) return "it draws from the host's generator, whose seed we cannot see";
    if (may_not_end(node)) return "it may not end, and we cannot see a request to terminate";
    if (is_quantized(node) && !surveyor->survey->options->takes_all)
        return "it is quantised, and we have no int8 kernels";
    if (touches(node, TYPE_F16) && !op_has(node, OP_CONVERTS | OP_MOVES | OP_READS_SHAPE) &&
        !names_a_format(surveyor->survey->options->policy))
        return "the host computes fp16 without its roundings, and no `to` asks for ours";
    if (touches_any_rank(surveyor, node)) return "a rank is open, and may be above our limit";
    if (node->op->supports && !node->op->supports(node, &error))
        return arena_strdup(surveyor->survey->arena, error.message);
    return NULL;
}

static void note_results(const Surveyor *surveyor, const Node *node) {
    bool from_fixed = !is_quantized(node) && !op_has(node, OP_RANDOM) && !node_next_body(node, NULL);
    for (int slot = 0; slot < node->input_count; slot++)
        from_fixed &= !node->inputs[slot] || surveyor->fixed[node->inputs[slot]->id];

    bool any_rank = may_give_any_rank(surveyor, node);
    for (int slot = 0; slot < node->output_count; slot++) {
        const Value *result = node->outputs[slot];
        if (!result) continue;
        surveyor->fixed[result->id] = from_fixed && node->op;
        surveyor->any_rank[result->id] = any_rank && result->shape.rank == UNKNOWN;
    }
}

static void note_constants(const Surveyor *surveyor, const Graph *graph) {
    for (int i = 0; i < graph->initializers.count; i++)
        surveyor->fixed[graph->initializers.items[i]->id] = value_is_constant(graph->initializers.items[i]);
}

/* Adds a node, and all inside it, to the placement of the one that lies in the main graph. */
static void survey_node(const Surveyor *surveyor, const Node *node, Placement *placement, const char **doubt) {
    double work = surveyor->work[node->id].work;
    bool is_bf16 = touches(node, TYPE_BF16) && !op_has(node, OP_CONVERTS | OP_READS_SHAPE);
    note_results(surveyor, node);
    placement->work += work;
    placement->bf16_work += is_bf16 ? work : 0;
    placement->needs_us |= is_bf16;
    if (!placement->reason && !*doubt) *doubt = why_leave(surveyor, node);
    if (!placement->reason && node->op) costs_add(&placement->costs, surveyor->survey, node, surveyor->fixed, work);

    EACH_BODY (body, node) {
        note_constants(surveyor, body);
        EACH_NODE (inner, body) survey_node(surveyor, inner, placement, doubt);
    }
}

static bool is_kept(const Table *kept, const Node *node) {
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot] && table_get(kept, node->outputs[slot]->name)) return true;
    return false;
}

static void place_nodes(const Surveyor *surveyor) {
    Survey *survey = surveyor->survey;
    const GuestOptions *options = survey->options;
    const char **obstacles = model_node_obstacles(survey->model, survey->arena);
    Table kept = {0};
    for (int i = 0; i < options->kept.count; i++) *table_slot(&kept, survey->arena, options->kept.items[i]) = survey;

    EACH_NODE (node, survey->model->graph) {
        Placement placement = {.node = node, .part = NO_PART};
        const char *obstacle = obstacles[survey->placements.count], *doubt = NULL;
        if (obstacle) placement.reason = arena_printf(survey->arena, "we cannot execute %s", obstacle);
        if (is_kept(&kept, node)) placement.reason = "the host cannot hand it over";
        survey_node(surveyor, node, &placement, &doubt);
        if (!placement.reason && !placement.needs_us) placement.reason = doubt;
        PUSH(survey->arena, survey->placements, placement);
    }
}

Survey survey_model(const Model *model, const GuestOptions *options, Arena *arena) {
    const Graph *graph = model->graph;
    Survey survey = {
        .model = model,
        .options = options,
        .by_node = NEW_ARRAY(arena, Placement *, model->node_count),
        .elements = estimate_elements(model, arena),
        .arena = arena,
    };
    Surveyor surveyor = {
        .survey = &survey,
        .work = estimate_work(model, arena, &(bool){false}),
        .fixed = NEW_ARRAY(arena, bool, model->value_count),
        .any_rank = NEW_ARRAY(arena, bool, model->value_count),
    };
    note_constants(&surveyor, graph);
    for (int i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i];
        surveyor.any_rank[input->id] = input->type != TYPE_SEQUENCE && input->shape.rank == UNKNOWN;
    }

    place_nodes(&surveyor);
    for (int i = 0; i < survey.placements.count; i++)
        survey.by_node[survey.placements.items[i].node->id] = &survey.placements.items[i];
    return survey;
}
