/* Executables, contexts, and the course of one run. */
#include "base/clock.h"
#include "base/cores.h"
#include "base/forks.h"
#include "runtime/internal.h"

#include <malloc.h>

/* Plans nest, so their number needs a bound beyond that of each plan cache. */
enum { MOST_PLANS_ALIVE = 1024 };

static atomic_int executables_alive;

bool executable_create(const Model *model, Executable **executable, Error *error) {
    Model *copy;
    *executable = NULL;
    if (!pipeline_prepare(model, &copy, error)) {
        model_free(copy);
        return false;
    }
    *executable = NEW(&copy->arena, Executable);
    **executable = (Executable){.model = copy, .source = model, .weights = weights_create()};
    executables_alive++;
    return true;
}

void executable_free(Executable *executable) {
    if (!executable) return;
    weights_free(executable->weights);
    model_free(executable->model);

    /* Plans are many small blocks, whose pages glibc would keep. */
    forks_hold();
    if (!--executables_alive) kernel_forget_code();
    forks_release();
    malloc_trim(0);
}

Context *context_create(Executable *executable, const RunOptions *options) {
    Arena arena = {0};
    Context *context = NEW(&arena, Context);
    *context = (Context){.executable = executable, .options = *options, .arena = arena};
    context->draws.seed = options->seed;
    context->inputs = NEW_ARRAY(&context->arena, Tensor, executable->model->graph->inputs.count);
    context->places = NEW_ARRAY(&context->arena, Bytes, executable->model->graph->sink->input_count);
    return context;
}

void context_free(Context *context) {
    if (!context) return;
    plan_cache_free(context->cache);
    states_free(&context->states);
    arena_free(&context->draws.arena);
    arena_free(&context->run_arena);
    Arena arena = context->arena;
    arena_free(&arena);
}

RunOptions *context_change_options(Context *context) {
    context->generation++;
    return &context->options;
}

void context_seed(Context *context, uint64_t seed) {
    arena_free(&context->draws.arena);
    context->draws = (Draws){.seed = seed};
}

Threading *context_threading(Context *context) {
    return &context->threading;
}

void context_place_outputs(Context *context, OutputPlacer *placer, void *argument) {
    context->placer = placer;
    context->placer_argument = argument;
}

bool context_carry(Context *context, const char *output, const char *input, Error *error) {
    context->generation++;
    return states_add(&context->states, context->executable->source->graph, output, input, &context->arena, error);
}

bool context_carries_to(const Context *context, int input) {
    return states_into(&context->states, input);
}

void context_growth(const Context *context, int64_t *length, int64_t *added) {
    *length = *added = 0;
    for (int i = 0; i < context->states.count; i++) {
        const State *state = &context->states.items[i];
        const Shape *before = &context->inputs[state->input].shape, *after = &state->layout.shape;
        for (int axis = 0; axis < MIN(before->rank, after->rank); axis++) {
            if (after->dims[axis] <= before->dims[axis]) continue;
            *length = after->dims[axis];
            *added = after->dims[axis] - before->dims[axis];
            return;
        }
    }
}

void context_reset(Context *context) {
    context->can_commit = false;
    for (int i = 0; i < context->states.count; i++) context->states.items[i].filled = false;
}

static KernelTarget choose_target(const RunOptions *options, int threads) {
    if (options->onednn_only) return (KernelTarget){.threads = threads};
    if (options->tiles) return (KernelTarget){.threads = threads, .tiles = options->tiles, .tiles_take_all = true};
    return kernel_target(threads);
}

static bool is_last_result(const Context *context, const Tensor *input) {
    if (!input->type) return false;
    for (int i = 0; i < context->results.count; i++) {
        const Tensor *result = &context->results.items[i];
        if (context->placer && result->data == context->places[i].data) continue;
        if (result->data && (uintptr_t)input->data - (uintptr_t)result->data < tensor_bytes(result)) return true;
    }
    return false;
}

/* A plan cache keeps the results that come back as its inputs out of its own way. It cannot do so for those of its
 * later segments, which are therefore copied. */
static bool take_inputs(Context *context, const Tensor *given, Error *error) {
    const Plan *last = plan_cache_last(context->cache);
    Arena arena = {0};
    bool ok = true;
    for (int i = 0; i < context->executable->model->graph->inputs.count; i++) {
        context->inputs[i] = given[i];
        if (ok && last && last->next_segment && is_last_result(context, &given[i]))
            ok = tensor_clone(&context->inputs[i], &given[i], given[i].type, &arena, error);
    }

    arena_free(&context->run_arena);
    context->run_arena = arena;
    context->results.count = 0;
    return ok;
}

static bool run(Context *context, const Tensor *given, Error *error) {
    const Graph *graph = context->executable->model->graph;
    States *states = &context->states;
    if (!take_inputs(context, given, error) ||
        !states_describe(states, context->executable->source->graph, context->inputs, error))
        return false;

    const Plan *plan = plan_cache_last(context->cache);
    if (context->plans_alive > MOST_PLANS_ALIVE && plan && plan->next_segment) {
        plan_cache_free(context->cache);
        context->cache = NULL;
    }
    if (!context->cache) context->cache = plan_cache_create(context, graph, true);
    if (!plan_cache_prepare(context->cache, context->inputs, error)) return false;

    plan = plan_cache_last(context->cache);
    Results results;
    if (!states_prepare(states, plan->appends, context->inputs, context->target, error) ||
        !plan_cache_run(context->cache, context->inputs, &context->run_arena, &results, error))
        return false;
    for (int i = 0; i < results.count; i++) PUSH(&context->arena, context->results, results.items[i]);
    return states_stage(states, plan->appends, context->inputs, context->results.items, error);
}

/* Another thread was in a run when this process was forked. What that was changing cannot be freed safely. */
static void abandon_run(Context *context) {
    context->cache = NULL;
    context->run_arena = (Arena){0};
    context->results.count = 0;
    for (int i = 0; i < context->states.count; i++) {
        State *state = &context->states.items[i];
        state->moved = state->spare = (Pages){0};
    }
}

bool context_try(Context *context, const Tensor *inputs, Results *results, Error *error) {
    if (atomic_exchange(&context->is_running, true)) abandon_run(context);
    /* A first run sets up oneDNN's statics under locks, which a forked child would inherit. */
    const bool is_first = !context->target.threads;
    if (is_first) forks_hold();
    int wanted = context->options.threads;
    double started = clock_seconds();
    Team team = team_enter(wanted > 0 ? wanted : cores_free(context->threading.cores));
    if (team.shortage) context_warn(context, team.shortage);
    context->target = choose_target(&context->options, team.threads);
    bool ok = run(context, inputs, error);
    if (wanted <= 0) cores_observe(team.threads, started);
    team_leave(team);
    if (context->threading.no_spin && team.threads > 1) team_dismiss();
    if (is_first) forks_release();
    *results = (Results){context->results.items, ok ? context->results.count : 0};
    context->can_commit = ok;
    context->is_running = false;
    return ok;
}

void context_commit(Context *context) {
    forks_hold();
    if (context->can_commit) states_commit(&context->states);
    forks_release();
    context->can_commit = false;
}

bool context_run(Context *context, const Tensor *inputs, Results *results, Error *error) {
    if (!context_try(context, inputs, results, error)) return false;
    context_commit(context);
    return true;
}

bool context_fetch(Context *context, int output, Error *error) {
    Tensor *result = &context->results.items[output];
    for (int i = 0; !result->data && i < context->states.count; i++) {
        State *state = &context->states.items[i];
        if (state->output == output && !state_fetch(state, result, error)) return false;
    }
    return true;
}
