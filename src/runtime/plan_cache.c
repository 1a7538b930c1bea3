/* A graph and its plans: finding the one for the inputs, and running it. */
#include "base/forks.h"
#include "ir/clone.h"
#include "runtime/internal.h"

PlanCache *plan_cache_create(Context *context, const Graph *graph, bool outermost) {
    Arena arena = {0};
    PlanCache *cache = NEW(&arena, PlanCache);
    *cache = (PlanCache){.context = context, .graph = graph, .outermost = outermost};
    cache->by_value = NEW_ARRAY(&arena, bool, graph->inputs.count);
    cache->arena = arena;
    for (int i = 0; i < graph->inputs.count; i++)
        cache->by_value[i] =
            value_follows_sizes(graph->inputs.items[i]) || value_decides_shapes(graph->inputs.items[i]);
    return cache;
}

PlanCache *plan_cache_for_body(Context *context, const Graph *body, const Values *captures, const Values *given) {
    Model *model = model_create_like(body->model);
    Arena scratch = {0};
    Cloner cloner = {.scratch = &scratch};
    Values inputs = {0};
    for (int i = 0; i < captures->count; i++)
        if (value_is_constant(captures->items[i])) clone_value(&cloner, captures->items[i], model->graph);
    for (int i = 0; i < given->count; i++) {
        PUSH(&scratch, inputs, graph_add_value(model->graph, given->items[i]->name));
        inputs.items[i]->measured = value_follows_sizes(given->items[i]);
        cloner_bind(&cloner, given->items[i], inputs.items[i]);
    }

    clone_graph(&cloner, body, model->graph);
    for (int i = 0; i < inputs.count; i++) graph_add_input(model->graph, inputs.items[i]);
    arena_free(&scratch);
    PlanCache *cache = plan_cache_create(context, model->graph, false);
    cache->owned = model;
    return cache;
}

void plan_cache_free(PlanCache *cache) {
    if (!cache) return;
    forks_hold();
    for (int i = 0; i < MOST_PLANS && cache->plans[i]; i++) plan_free(cache->plans[i]);
    forks_release();
    pages_free(&cache->buffer);
    pages_free(&cache->spare);
    model_free(cache->owned);
    Arena arena = cache->arena;
    arena_free(&arena);
}

const Plan *plan_cache_last(const PlanCache *cache) {
    return cache ? cache->plans[0] : NULL;
}

static void move_to_front(PlanCache *cache, int at, Plan *plan) {
    memmove((void *)(cache->plans + 1), (void *)cache->plans, (size_t)at * sizeof(Plan *));
    cache->plans[0] = plan;
}

static uint64_t hash_sizes(const PlanCache *cache, const Tensor *inputs) {
    uint64_t hash = 0;
    for (int i = 0; i < cache->graph->inputs.count; i++)
        if (inputs[i].type)
            hash = 31 * hash + hash_bytes(inputs[i].shape.dims, (size_t)inputs[i].shape.rank * sizeof(int64_t));
    return hash;
}

/* A plan for one set of sizes computes what follows from them alone, such as a table of relative positions, only once.
 * Where that is much, sizes that come again get such a plan. Mistaking one hash for another only costs time. */
static bool deserves_own_plan(PlanCache *cache, const Plan *general, const Tensor *inputs) {
    enum { MUCH = 1 << 16 };
    if (rebinder_derived_elements(general->rebinder) < MUCH) return false;
    uint64_t hash = hash_sizes(cache, inputs);
    for (int i = 0; i < MOST_PLANS; i++)
        if (cache->recent_sizes[i] == hash) return true;
    cache->recent_sizes[cache->next_recent] = hash;
    cache->next_recent = (cache->next_recent + 1) % MOST_PLANS;
    return false;
}

static bool make_plan(PlanCache *cache, const Tensor *inputs, bool traced, Error *error) {
    Plan *plan;
    cache->context->counts.plans_made++;
    if (!pipeline_make_plan(cache, inputs, traced, &plan, error)) return false;
    plan_set_signature(plan, cache, inputs);
    if (cache->plans[MOST_PLANS - 1]) plan_free(cache->plans[MOST_PLANS - 1]);
    move_to_front(cache, MOST_PLANS - 1, plan);
    return true;
}

static bool prepare(PlanCache *cache, const Tensor *inputs, Error *error) {
    for (int at = 0; at < MOST_PLANS && cache->plans[at]; at++) {
        Plan *plan = cache->plans[at];
        if (!plan_fits(plan, inputs)) continue;
        if (plan->rebinder && deserves_own_plan(cache, plan, inputs)) return make_plan(cache, inputs, false, error);
        move_to_front(cache, at, plan);
        return true;
    }

    bool has_compatible = false;
    for (int at = 0; at < MOST_PLANS && cache->plans[at]; at++) {
        Plan *plan = cache->plans[at];
        if (!plan_is_compatible(plan, inputs)) continue;
        has_compatible = true;
        if (!plan->rebinder) continue;
        plan->is_bound = false;
        if (!rebinder_bind(plan->rebinder, inputs)) continue;
        if (deserves_own_plan(cache, plan, inputs)) return make_plan(cache, inputs, false, error);

        if (!pipeline_rebind_plan(plan, error)) return false;
        cache->context->counts.plans_rebound++;
        plan_set_signature(plan, cache, inputs);
        move_to_front(cache, at, plan);
        return true;
    }
    return make_plan(cache, inputs, has_compatible, error);
}

/* Planning takes the locks of the weights and of oneDNN. */
bool plan_cache_prepare(PlanCache *cache, const Tensor *inputs, Error *error) {
    forks_hold();
    bool ok = prepare(cache, inputs, error);
    forks_release();
    return ok;
}

static bool holds_an_input(const PlanCache *cache, const Tensor *inputs) {
    for (int i = 0; i < cache->graph->inputs.count; i++)
        if (inputs[i].type && (uintptr_t)inputs[i].data - (uintptr_t)cache->buffer.data < cache->buffer.size)
            return true;
    return false;
}

/* Results that come back as inputs are read where they lie, while the run writes to a second buffer. */
static bool reserve_buffer(PlanCache *cache, const Tensor *inputs, Error *error) {
    if (holds_an_input(cache, inputs)) {
        Pages occupied = cache->buffer;
        cache->buffer = cache->spare;
        cache->spare = occupied;
    }
    size_t size = lowered_buffer_size(&cache->plans[0]->lowered);
    /* Sizes that have grown once will grow again, and new pages are dear. */
    if (cache->buffer.data && size > cache->buffer.size) size += size / 4;
    return pages_reserve(&cache->buffer, size, error) ||
           FAIL_IN(error, "%s: the plan for these shapes", cache->graph->model->path);
}

bool plan_cache_run(PlanCache *cache, const Tensor *inputs, Arena *arena, Results *results, Error *error) {
    const RunOptions *options = &cache->context->options;
    const bool is_model = cache->outermost;
    for (;;) {
        Plan *plan = cache->plans[0];
        if (options->observe && !options->observe(options->observer, plan, !cache->outermost, error)) return false;
        if (!reserve_buffer(cache, inputs, error) ||
            !plan_run(plan, cache->buffer.data, inputs, is_model && !plan->next_segment, error))
            return false;
        *results = (Results){plan->outputs, plan->model->graph->sink->input_count};
        if (!plan->next_segment) return true;
        cache = plan->next_segment;
        if (!plan_run_dynamic_ops(plan, inputs, arena, &inputs, error) || !plan_cache_prepare(cache, inputs, error))
            return false;
    }
}
