/* A plan's life, and its run loop. */
#include "base/clock.h"
#include "ir/clone.h"
#include "runtime/internal.h"

#include <assert.h>

static Plan *plan_open(Context *context, Model *model, WeightStore *store) {
    context->plans_alive++;
    return arena_copy(&model->arena, &(Plan){.context = context, .model = model, .store = store}, sizeof(Plan));
}

bool plan_create(Context *context, Model *model, Plan **plan, Error *error) {
    const RunOptions *options = &context->executable->options;
    *plan = plan_open(context, model, context->executable->weights);
    context->plans_made++;
    if (plan_split(*plan, error) && (options->no_fuse || options->reference || fuse_graph(model->graph, error)) &&
        plan_lower(*plan, true, error))
        return true;
    plan_free(*plan);
    return false;
}

void plan_free(Plan *plan) {
    for (int i = 0; i < plan->discoveries.count; i++) program_free(plan->discoveries.items[i].body);
    program_free(plan->rest);
    for (int i = 0; i < plan->kernels.count; i++) kernel_destroy(plan->kernels.items[i]);
    for (int i = 0; i < plan->weights.count; i++) weights_release(plan->store, plan->weights.items[i]);
    plan->context->plans_alive--;
    model_free(plan->frontier);
    model_free(plan->remainder);
    model_free(plan->model);
}

static bool run_loops(const Step *step, Error *error) {
    for (int i = 0; i < step->operand_count; i++) step->in[i].data = step->pointers[i];
    for (int i = 0; i < step->result_count; i++) {
        step->out[i].data = step->pointers[step->operand_count + i];
        if (step->out[i].data) memset(step->out[i].data, 0, tensor_bytes(&step->out[i]));
    }
    return node_eval(step->node, step->in, step->out, error);
}

static void **locate(const Step *step) {
    for (int i = 0; i < step->operand_count + step->result_count; i++)
        step->pointers[i] = step->places[i].storage ? step->places[i].storage->data + step->places[i].offset : NULL;
    if (step->feeder) step->pointers[0] = (void *)locate(step->feeder);
    return step->pointers;
}

static bool run_step(const Step *step, Error *error) {
    locate(step);
    if (step->packs) return step->kernel->pack(step->kernel, step->pointers[0], step->pointers[1], error);
    if (!step->kernel) return run_loops(step, error);
    return step->kernel->run(step->kernel, step->pointers, step->pointers + step->operand_count,
                             step->scratch ? step->scratch->data : NULL, error);
}

bool plan_run(Plan *plan, char *buffer, const Tensor *inputs, Error *error) {
    const Graph *graph = plan->model->graph;
    bool profiling = plan->context->profiling;
    for (int i = 0; i < plan->planned.count; i++)
        plan->planned.items[i]->data = buffer + plan->planned.items[i]->offset;
    for (int i = 0; inputs && i < graph->inputs.count; i++) plan->inputs[i]->data = inputs[i].data;
    for (Step *step = plan->steps.items, *end = step ? step + plan->steps.count : NULL; step != end; step++) {
        double start = profiling ? clock_seconds() : 0;
        if (!run_step(step, error)) return node_blame(step->node, error);
        if (profiling) step->info.seconds += clock_seconds() - start;
    }
    for (int slot = 0; slot < graph->sink->input_count; slot++) {
        const View *view = &plan->output_views[slot];
        plan->outputs[slot].data = view->storage->data + (size_t)view->layout.offset * dtype_size(view->layout.type);
        /* A sequence can only pass through, and its length is no part of the plan. */
        for (int i = 0; inputs && plan->outputs[slot].type == TYPE_SEQUENCE && i < graph->inputs.count; i++)
            if (plan->inputs[i] == view->storage) plan->outputs[slot] = inputs[i];
    }
    return true;
}

/* A model of the value and of all that it depends on. */
static Model *extract(const Value *value) {
    Model *model = model_create_like(value->graph->model);
    Arena scratch = {0};
    Cloner cloner = {.scratch = &scratch};
    LIST(const Value *) stack = {0};
    PUSH(&scratch, stack, value);
    while (stack.count) {
        const Value *top = stack.items[stack.count - 1], *missing = NULL;
        for (int slot = 0; top->producer && slot < top->producer->input_count; slot++)
            if (top->producer->inputs[slot] && !cloner_twin(&cloner, top->producer->inputs[slot]))
                missing = top->producer->inputs[slot];
        if (missing)
            PUSH(&scratch, stack, missing);
        else if (stack.count--, top->producer)
            clone_node(&cloner, top->producer, model->graph, NULL);
        else
            clone_value(&cloner, top, model->graph);
    }
    graph_add_output(model->graph, cloner_twin(&cloner, value));
    arena_free(&scratch);
    return model;
}

void round_weight(const Constant *constant, void *to) {
    enum { PIECE = 1 << 16 };
    size_t count = constant->bytes.size / sizeof(float);
#pragma omp parallel for schedule(static) if (count > PIECE)
    for (size_t at = 0; at < count; at += PIECE)
        bf16_from_floats((uint16_t *)to + at, constant->bytes.data + at * sizeof(float), MIN(PIECE, count - at),
                         constant->rounding);
}

bool evaluate_fixed(Context *context, const Value *value, Pages *buffer, const void **data, Error *error) {
    if (value->constant) {
        assert(value->constant->from_f32 && "other constants lie in the file as they are");
        if (!pages_reserve(buffer, constant_size(value->constant), error)) return false;
        round_weight(value->constant, buffer->data);
        *data = buffer->data;
        return true;
    }
    assert(value->producer && "only a fixed value is left without a place");
    /* A store of its own, or what it needs for a moment would leave holes among the weights that stay. */
    WeightStore *store = weights_create();
    Plan *plan = plan_open(context, extract(value), store);
    bool ok = plan_lower(plan, false, error) && pages_reserve(buffer, plan->buffer_size, error) &&
              plan_run(plan, buffer->data, NULL, error);
    *data = ok ? plan->outputs[0].data : NULL;
    const Values *sources = &plan->model->graph->initializers;
    for (int i = 0; i < sources->count; i++) constant_release(sources->items[i]->constant);
    plan_free(plan);
    weights_free(store);
    return ok;
}
