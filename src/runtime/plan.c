/* A plan's life: which inputs it is for, and running it on them. */
#include "ir/clone.h"
#include "runtime/internal.h"

Plan *plan_open(const PlanCache *cache) {
    Context *context = cache->context;
    Model *model = model_create_like(cache->graph->model);
    Plan *plan = NEW(&model->arena, Plan);
    *plan = (Plan){
        .context = context,
        .model = model,
        .threads = context->target.threads,
        .generation = context->generation,
        .input_count = cache->graph->inputs.count,
        .signature = NEW_ARRAY(&model->arena, Tensor, cache->graph->inputs.count),
    };
    context->plans_alive++;
    return plan;
}

void plan_free(Plan *plan) {
    for (int i = 0; i < plan->dynamic_ops.count; i++) plan_cache_free(plan->dynamic_ops.items[i].body);
    plan_cache_free(plan->span.cache);
    plan_cache_free(plan->next_segment);
    schedule_free(&plan->lowered.sized);
    schedule_free(&plan->lowered.steady);
    trace_free(plan->trace);
    arena_free(&plan->signature_arena);
    plan->context->plans_alive--;
    model_free(plan->dynamic_graph);
    model_free(plan->span.model);
    model_free(plan->next_graph);
    model_free(plan->model);
}

/* A sequence's length is no part of a plan. */
static bool is_tensor(const Tensor *input) {
    return input->type && input->type != TYPE_SEQUENCE;
}

void plan_set_signature(Plan *plan, const PlanCache *cache, const Tensor *inputs) {
    arena_free(&plan->signature_arena);
    for (int i = 0; i < plan->input_count; i++) {
        const Tensor *input = &inputs[i];
        Tensor *own = &plan->signature[i];
        *own = (Tensor){input->type, is_tensor(input) ? input->shape : SCALAR_SHAPE, NULL};
        if (is_tensor(input) && cache->by_value[i])
            own->data = arena_copy(&plan->signature_arena, input->data, tensor_bytes(input));
    }
    plan->is_bound = true;
}

bool plan_is_compatible(const Plan *plan, const Tensor *inputs) {
    if (plan->threads != plan->context->target.threads || plan->generation != plan->context->generation) return false;
    for (int i = 0; i < plan->input_count; i++) {
        const Tensor *own = &plan->signature[i];
        if (own->type != inputs[i].type || (is_tensor(own) && own->shape.rank != inputs[i].shape.rank)) return false;
    }
    return true;
}

bool plan_fits(const Plan *plan, const Tensor *inputs) {
    if (!plan->is_bound || !plan_is_compatible(plan, inputs)) return false;
    for (int i = 0; i < plan->input_count; i++) {
        const Tensor *own = &plan->signature[i];
        if (is_tensor(own) && !shape_equal(&own->shape, &inputs[i].shape)) return false;
        if (own->data && tensor_bytes(own) && memcmp(own->data, inputs[i].data, tensor_bytes(own)) != 0) return false;
    }
    return true;
}

const Tensor *plan_input(const Plan *plan, const Tensor *inputs, int index) {
    return index < plan->input_count ? &inputs[index] : plan->model->graph->inputs.items[index]->known;
}

static Tensor output_of(const Plan *plan, int slot, const Tensor *inputs) {
    const Lowered *lowered = &plan->lowered;
    const Value *value = lowered->graph->sink->inputs[slot];
    const View *view = &lowered->outputs[slot];
    /* A sequence can only pass through. */
    if (value->type == TYPE_SEQUENCE) return inputs[view->storage - lowered->inputs];
    return (Tensor){value->type, value->shape, view_data(view)};
}

bool plan_run(Plan *plan, char *buffer, const Tensor *inputs, bool is_last, Error *error) {
    const Lowered *lowered = &plan->lowered;
    const Graph *graph = lowered->graph;
    for (int i = 0; i < graph->inputs.count; i++) lowered->inputs[i].data = plan_input(plan, inputs, i)->data;

    lowered_bind_buffer(&plan->lowered, buffer);
    if (is_last && plan->context->placer && !plan_place_outputs(plan, inputs, error)) return false;
    if (!lowered_run(lowered, buffer, plan->context->profiling, error)) return false;
    for (int slot = 0; slot < graph->sink->input_count; slot++) plan->outputs[slot] = output_of(plan, slot, inputs);
    return true;
}
