/* What a context tells of its plans: warnings, steps, counts, and dumps. */
#include "base/text.h"
#include "runtime/internal.h"

void context_warn(Context *context, const char *text) {
    if (!strings_contain(&context->warnings, text))
        PUSH(&context->arena, context->warnings, arena_strdup(&context->arena, text));
}

static void warn_of(Context *context, const StepInfo *step) {
    Arena scratch = {0};
    const char *cause = step->kind == STEP_PLAIN_LOOPS
                            ? arena_printf(&scratch, "on %s runs as plain loops", dtype_name(step->type))
                            : arena_printf(&scratch, "runs on oneDNN's %s", step->implementation);
    context_warn(context, arena_printf(&scratch, "%s %s, which is slow", step->op, cause));
    arena_free(&scratch);
}

void context_take_note(Context *context, const Schedule *schedule) {
    for (int i = 0; i < schedule->steps.count; i++) {
        const StepInfo *step = schedule->steps.items[i].info;
        if (!step) continue;
        if (step->slow) warn_of(context, step);
        context->counts.emulates_bf16 |= step->emulated;
    }
}

const Strings *context_warnings(const Context *context) {
    return &context->warnings;
}

void context_profile(Context *context) {
    context->profiling = true;
}

static void list_steps(const PlanCache *cache, Arena *arena, StepInfos *steps) {
    for (const Plan *plan = plan_cache_last(cache); plan; plan = plan_cache_last(plan->next_segment)) {
        if (plan->is_bound) schedule_list(&plan->lowered.steady, arena, steps);
        list_steps(plan->span.cache, arena, steps);
    }
}

StepInfos context_steps(const Context *context, Arena *arena) {
    StepInfos steps = {0};
    list_steps(context->cache, arena, &steps);
    return steps;
}

StepInfos plan_steps(const Plan *plan, Arena *arena) {
    StepInfos steps = {0};
    schedule_list(&plan->lowered.steady, arena, &steps);
    return steps;
}

RunCounts context_counts(const Context *context) {
    const Plan *plan = plan_cache_last(context->cache);
    RunCounts counts = context->counts;
    counts.weights_packed = weights_made(context->executable->weights);
    counts.threads = context->target.threads;
    counts.buffer_bytes = plan ? plan->lowered.steady.buffer_size + plan->lowered.sized.buffer_size : 0;
    return counts;
}

static Strings describe_steps(const Plan *plan, Arena *arena) {
    StepInfos steps = plan_steps(plan, arena);
    Strings lines = {0};
    for (int i = 0; i < steps.count; i++) {
        const StepInfo *step = steps.items[i];
        PUSH(arena, lines,
             arena_printf(arena, "%s %s%s on %s  ; %s", step_title(step, arena), dtype_name(step->type),
                          shape_text(&step->shape).text, step->implementation, step->label));
    }

    PUSH(arena, lines,
         arena_printf(arena, "%d steps, of which %d depend on the sizes; %s of activations and scratch", steps.count,
                      plan->lowered.sized.steps.count,
                      text_from_bytes((double)lowered_buffer_size(&plan->lowered)).text));
    return lines;
}

const char *step_title(const StepInfo *step, Arena *arena) {
    if (step->kind == STEP_CAST) return "(cast)";
    if (step->kind == STEP_REORDER) return "(reorder)";
    return arena_printf(arena, "%s%s", step->op, step->fused_epilogue ? "+" : "");
}

void plan_dump(const Plan *plan, const char *pass) {
    const Context *context = plan->context;
    Arena arena = {0};
    Strings lines = plan->lowered.graph ? describe_steps(plan, &arena) : graph_describe(plan->model->graph, &arena);
    context->options.dump(context->options.listener,
                          arena_printf(&arena, "plan %d, after %s:", context->counts.plans_made, pass));
    for (int i = 0; i < lines.count; i++)
        context->options.dump(context->options.listener, arena_printf(&arena, "  %s", lines.items[i]));
    arena_free(&arena);
}
