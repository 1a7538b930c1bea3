/* Executables and contexts. */
#include "base/text.h"
#include "ir/clone.h"
#include "kernels/cpu.h"
#include "runtime/internal.h"

/* Plans nest, so their number needs a bound beyond that of each program. */
enum { MOST_PLANS_ALIVE = 1024 };

static bool copy_without_calls(const Model *model, Model **copy, Error *error) {
    *copy = model_clone(model);
    inline_calls(*copy);
    return resolve_model(*copy, error) && infer_model(*copy, error);
}

bool model_obstacles(const Model *model, Arena *arena, Strings *obstacles, Error *error) {
    Model *copy;
    bool ok = copy_without_calls(model, &copy, error);
    if (ok) *obstacles = find_obstacles(copy, arena);
    model_free(copy);
    return ok;
}

static bool prepare(const Model *model, Model **copy, Error *error) {
    if (!copy_without_calls(model, copy, error)) return false;
    Arena scratch = {0};
    Strings obstacles = find_obstacles(*copy, &scratch);
    bool ok = !obstacles.count ||
              FAIL_UNSUPPORTED(error, "%s: cannot execute %s", model->path, text_join(&scratch, &obstacles, ", "));
    arena_free(&scratch);
    return ok &&
           (graph_opset((*copy)->graph) >= HIGHEST_RAISED_OPSET || upgrade_model(*copy, HIGHEST_RAISED_OPSET, error));
}

bool executable_create(const Model *model, const RunOptions *options, Executable **executable, Error *error) {
    Model *copy;
    *executable = NULL;
    if (!prepare(model, &copy, error)) {
        model_free(copy);
        return false;
    }
    *executable = arena_copy(&copy->arena, &(Executable){copy, *options, weights_create()}, sizeof(Executable));
    return true;
}

void executable_free(Executable *executable) {
    if (!executable) return;
    weights_free(executable->weights);
    model_free(executable->model);
}

Context *context_create(Executable *executable) {
    Arena arena = {0};
    Context *context = NEW(&arena, Context);
    *context = (Context){.executable = executable, .arena = arena};
    return context;
}

void context_free(Context *context) {
    if (!context) return;
    program_free(context->program);
    arena_free(&context->run_arena);
    Arena arena = context->arena;
    arena_free(&arena);
}

bool context_run(Context *context, const Tensor *inputs, Results *results, Error *error) {
    const Executable *executable = context->executable;
    const Graph *graph = executable->model->graph;
    if (context->plans_alive > MOST_PLANS_ALIVE) {
        program_free(context->program);
        context->program = NULL;
    }
    if (!context->program) context->program = program_create(context, graph, true);
    context->careful = false;
    for (int i = 0; i < graph->inputs.count; i++)
        context->careful |=
            !graph->inputs.items[i]->constant && dtype_is_fast(inputs[i].type) && !tensor_is_finite(&inputs[i]);
    arena_free(&context->run_arena);
    int threads = cpu_set_threads(executable->options.threads);
    bool ok = program_run(context->program, inputs, &context->run_arena, results, error);
    cpu_set_threads(threads);
    return ok;
}

void context_profile(Context *context) {
    context->profiling = true;
}

StepInfos context_steps(const Context *context, Arena *arena) {
    StepInfos steps = {0};
    for (const Plan *plan = program_last_plan(context->program); plan; plan = program_last_plan(plan->rest))
        for (int i = 0; i < plan->steps.count; i++) PUSH(arena, steps, &plan->steps.items[i].info);
    return steps;
}

const Strings *context_warnings(const Context *context) {
    return &context->warnings;
}

RunCounts context_counts(const Context *context) {
    const Plan *plan = program_last_plan(context->program);
    return (RunCounts){context->plans_made, weights_made(context->executable->weights), context->emulates_bf16,
                       plan ? plan->buffer_size : 0};
}
