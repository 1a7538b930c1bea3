/* Pairing two models' nodes, tracing their results, and ranking them. */
#include "accuracy/node_errors.h"

#include "ir/clone.h"

#include "accuracy/pairing.h"
#include <math.h>
#include <stdlib.h>

DType node_errors_stored_type(const Value *operand) {
    const Value *value = operand;
    while (value->producer && value->producer->op &&
           (value->producer->op->view || op_has(value->producer, OP_IDENTITY)))
        value = value->producer->inputs[0];
    const Node *cast = value->producer;
    return cast && cast->op == &op_cast && value_is_constant(cast->inputs[0]) && operand->type == TYPE_F32
               ? cast->inputs[0]->type
               : operand->type;
}

static bool touches_narrow(const Node *node) {
    bool is_narrow =
        dtype_is_narrow(node->outputs[0]->type) || (node_input(node, 0) && dtype_is_narrow(node->inputs[0]->type));
    for (int slot = 0; slot < node->input_count && op_has(node, OP_MATMUL_OR_CONV | OP_LOOKS_UP); slot++)
        is_narrow |= node->inputs[slot] && dtype_is_narrow(node_errors_stored_type(node->inputs[slot]));
    return is_narrow;
}

/* The candidate's node that makes the same result, or NULL. `namesake` makes the one of the same name. */
static const Node *find_rewritten(const Node *node, const Node *namesake) {
    const Value *result = node_output(node, 0);
    if (!namesake || result->type != TYPE_F32 || result->constant) return NULL;

    /* An output's name has gone to the cast that follows the node. */
    const Node *rewritten = namesake->op == &op_cast && node->op != &op_cast ? namesake->inputs[0]->producer : namesake;
    /* A product's name has gone to the Add that completes its bias. */
    if (op_has(node, OP_MATMUL_OR_CONV))
        while (rewritten && (rewritten->op == &op_add || rewritten->op == &op_cast))
            rewritten = rewritten->inputs[0]->producer;
    return rewritten && node_output(rewritten, 0) && rewritten->graph == namesake->graph ? rewritten : NULL;
}

void node_errors_open(NodeErrors *errors, const Model *reference, const Model *candidate, const Rewrite *rewrite) {
    *errors = (NodeErrors){.reference = reference, .candidate = candidate};
    Arena *arena = &errors->arena;
    Node **namesakes = models_pair_nodes(reference, candidate, arena);
    Nodes nodes = model_nodes(reference, arena);
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i], *rewritten = find_rewritten(node, namesakes[node->id]);
        if (!rewritten) continue;
        const Decision *decision = rewrite ? decision_of(rewrite, rewritten) : NULL;
        NodeError entry = {
            .node = node,
            .rewritten = rewritten,
            .label = node_label(node),
            .scope = node_scope(node, arena),
            .reason = decision ? decision->reason : "as written",
            .demoted = touches_narrow(rewritten) && node->op != &op_cast,
            .is_traced = node->graph == reference->graph,
            .total = {.name = node->outputs[0]->name},
        };
        PUSH(arena, errors->nodes, entry);
    }

    errors->by_rewritten = NEW_ARRAY(arena, NodeError *, candidate->node_count);
    for (int i = 0; i < errors->nodes.count; i++)
        errors->by_rewritten[errors->nodes.items[i].rewritten->id] = &errors->nodes.items[i];
}

void node_errors_close(NodeErrors *errors) {
    arena_free(&errors->arena);
}

/* A copy whose outputs are the results of the paired nodes. */
static Model *expose(const NodeErrors *errors, const Model *model) {
    Model *copy = model_clone(model);
    Arena scratch = {0};
    Table makers = graph_producers(copy->graph, &scratch);
    node_truncate_inputs(copy->graph->sink, 0);
    for (int i = 0; i < errors->nodes.count; i++)
        if (errors->nodes.items[i].is_traced)
            graph_add_output(copy->graph, ((Node *)table_get(&makers, errors->nodes.items[i].total.name))->outputs[0]);
    arena_free(&scratch);
    return copy;
}

typedef struct {
    NodeErrors *errors;
    Runner runners[2]; /* of the reference and of the candidate */
} Tracer;

static bool compare_results(void *argument, int sample, Arena *scratch) {
    (void)sample;
    (void)scratch;
    const Tracer *tracer = argument;
    const Tensor *expected = tracer->runners[0].results.items, *actual = tracer->runners[1].results.items;
    for (int i = 0; i < tracer->errors->nodes.count; i++)
        if (tracer->errors->nodes.items[i].is_traced)
            metrics_add(&tracer->errors->nodes.items[i].total, expected++, actual++, &NO_LIMITS);
    return true;
}

bool node_errors_trace(NodeErrors *errors, Job *job, SampleSet set) {
    Model *reference = expose(errors, errors->reference), *candidate = expose(errors, errors->candidate);
    RunOptions options = job->run;
    options.no_fuse = true;

    Tracer tracer = {.errors = errors};
    Sweep sweep = {
        .activity = "tracing every node",
        .runners = tracer.runners,
        .runner_count = COUNT_OF(tracer.runners),
        .visit = compare_results,
        .argument = &tracer,
    };
    bool ok = runner_open(&tracer.runners[0], reference, &options, job->error) &&
              runner_open(&tracer.runners[1], candidate, &options, job->error) && job_sweep(job, set, &sweep);

    runner_close(&tracer.runners[0]);
    runner_close(&tracer.runners[1]);
    model_free(reference);
    model_free(candidate);
    return ok;
}

double node_errors_added(const NodeErrors *errors, const NodeError *node) {
    double squared = node->own.error_squares / (node->own.squares > 0 ? node->own.squares : 1);
    if (node->has_gradient) squared = node->effect / errors->samples;
    return isfinite(squared) && isfinite(node->own.error_squares) ? sqrt(squared) : INFINITY;
}

static int compare_nodes(const void *left, const void *right, void *errors) {
    const NodeError *a = *(const NodeError *const *)left, *b = *(const NodeError *const *)right;
    double first = node_errors_added(errors, a), second = node_errors_added(errors, b);
    if (first != second) return first > second ? -1 : 1;
    return COMPARE(a, b);
}

Ranking node_errors_rank(const NodeErrors *errors, Arena *arena) {
    Ranking ranking = {0};
    for (int i = 0; i < errors->nodes.count; i++)
        if (errors->nodes.items[i].demoted) PUSH(arena, ranking, &errors->nodes.items[i]);
    if (ranking.count)
        qsort_r((void *)ranking.items, (size_t)ranking.count, sizeof(NodeError *), compare_nodes, (void *)errors);
    return ranking;
}

static void add_light(const NodeErrors *errors, Node *node, bool onward, Arena *arena, Nodes *group) {
    const NodeError *entry = node ? errors->by_rewritten[node->id] : NULL;
    if (!entry || !entry->demoted || op_has(node, OP_MATMUL_OR_CONV)) return;
    for (int i = 0; i < group->count; i++)
        if (group->items[i] == node) return;
    PUSH(arena, *group, node);
    if (op_has(node, OP_MOVES) && !onward) add_light(errors, node->inputs[0]->producer, false, arena, group);
    if (op_has(node, OP_MOVES) && onward)
        EACH_USE (use, node->outputs[0]) add_light(errors, use->node, true, arena, group);
}

Nodes node_errors_group(const NodeErrors *errors, const NodeError *node, Arena *arena) {
    Nodes group = {0};
    PUSH(arena, group, (Node *)node->rewritten);
    for (int slot = 0; slot < node->rewritten->input_count; slot++)
        if (node->rewritten->inputs[slot])
            add_light(errors, node->rewritten->inputs[slot]->producer, false, arena, &group);
    EACH_USE (use, node->rewritten->outputs[0]) add_light(errors, use->node, true, arena, &group);
    return group;
}

const NodeError *node_errors_first_not_finite(const NodeErrors *errors) {
    for (int i = 0; i < errors->nodes.count; i++) {
        const Metrics *total = &errors->nodes.items[i].total;
        if (total->lost && total->nans + total->infinities) return &errors->nodes.items[i];
    }
    return NULL;
}
