/* Running the dynamic ops of a plan, which find the shapes that its next segment is planned for. */
#include "ops/infer.h"
#include "runtime/internal.h"

#include <string.h>

/* `known` has a tensor for each value of the dynamic graph, by id. */
static Tensor *gather(const Tensor *known, Value *const *values, int count, Arena *arena) {
    Tensor *tensors = node_tensors(count, arena);
    for (int i = 0; i < count; i++)
        if (values[i]) tensors[i] = known[values[i]->id];
    return tensors;
}

typedef struct {
    BodyRunner runner;
    PlanCache *cache;
    Tensor *inputs; /* room for the body's own, then its captures */
    int own_count;
} Body;

static bool run_body(const BodyRunner *runner, const Tensor *inputs, Arena *arena, const Tensor **outputs,
                     Error *error) {
    const Body *body = (const Body *)runner;
    Results results;
    memcpy(body->inputs, inputs, (size_t)body->own_count * sizeof *inputs);
    if (!plan_cache_prepare(body->cache, body->inputs, error) ||
        !plan_cache_run(body->cache, body->inputs, arena, &results, error))
        return false;
    *outputs = results.items;
    return true;
}

static Body open_body(const DynamicOp *dynamic, const Tensor *known, Arena *arena) {
    Body body = {.runner = {run_body}, .cache = dynamic->body};
    if (!dynamic->body) return body;

    const Values *captures = &dynamic->captures;
    body.inputs = NEW_ARRAY(arena, Tensor, dynamic->body->graph->inputs.count);
    body.own_count = dynamic->body->graph->inputs.count - captures->count;
    for (int i = 0; i < captures->count; i++) body.inputs[body.own_count + i] = known[captures->items[i]->id];
    return body;
}

static bool run_op(const DynamicOp *dynamic, Tensor *known, Arena *arena, Error *error) {
    const Node *node = dynamic->node;
    const Tensor *in = gather(known, node->inputs, node->input_count, arena);
    Tensor *out = node_tensors(node->output_count, arena);
    Body body = open_body(dynamic, known, arena);
    bool ok = node->op->control.run ? node->op->control.run(node, &body.runner, in, out, arena, error)
                                    : node->op->eval_dynamic_shape(node, in, out, arena, error);
    if (!ok) return node_blame(node, error);

    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot]) known[node->outputs[slot]->id] = out[slot];
    return true;
}

static bool run_span(const Span *span, Tensor *known, Arena *arena, Error *error) {
    const Tensor *inputs = gather(known, span->operands.items, span->operands.count, arena);
    Results results;
    if (!plan_cache_prepare(span->cache, inputs, error) || !plan_cache_run(span->cache, inputs, arena, &results, error))
        return false;
    for (int i = 0; i < results.count; i++) known[span->results.items[i]->id] = results.items[i];
    return true;
}

bool plan_run_dynamic_ops(Plan *plan, const Tensor *inputs, Arena *arena, const Tensor **next_inputs, Error *error) {
    const Graph *graph = plan->dynamic_graph->graph;
    int given = plan->model->graph->inputs.count;
    Tensor *known = NEW_ARRAY(arena, Tensor, plan->dynamic_graph->value_count);
    for (int i = 0; i < graph->inputs.count; i++)
        known[graph->inputs.items[i]->id] = i < given ? *plan_input(plan, inputs, i) : plan->outputs[i - given];

    for (int i = 0; i < plan->dynamic_ops.count; i++)
        if (!run_op(&plan->dynamic_ops.items[i], known, arena, error)) return false;
    if (plan->span.cache && !run_span(&plan->span, known, arena, error)) return false;

    *next_inputs = gather(known, graph->sink->inputs, graph->sink->input_count, arena);
    return true;
}
