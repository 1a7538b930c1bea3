/* The whole way from a model to steps. session/load.c has read it, and passes/amp/rewrite.c may have put it in bf16.
 *
 * A model is prepared once. It goes through the passes for each set of input shapes that no plan fits or can be rebound
 * to. A rebinding repeats only the last pass, and only for the nodes that the sizes reach. */
#include "base/text.h"
#include "ir/clone.h"
#include "runtime/internal.h"
#include "runtime/packing.h"

static bool copy_without_calls(const Model *model, Model **copy, Error *error) {
    *copy = model_clone(model);
    model_inline_calls(*copy);
    return model_resolve(*copy, error) && model_infer(*copy, error);
}

bool model_obstacles(const Model *model, Arena *arena, Strings *obstacles, Error *error) {
    Model *copy;
    bool ok = copy_without_calls(model, &copy, error);
    if (ok) *obstacles = obstacles_find(copy, arena);
    model_free(copy);
    return ok;
}

const char **model_node_obstacles(const Model *model, Arena *arena) {
    Model *copy = model_clone(model);
    Nodes lasts = {0}; /* for each node, the last of those that it becomes, or of those before it */
    EACH_NODE (node, copy->graph) {
        const Node *next = node->next;
        node_inline_calls(node);
        PUSH(arena, lasts, next ? next->previous : copy->graph->last);
    }
    model_inline_calls(copy);

    Error error;
    bool inferred = model_resolve(copy, &error) && model_infer(copy, &error);
    const char **obstacles = NEW_ARRAY(arena, const char *, lasts.count);
    Node *node = copy->graph->first;
    for (int i = 0; i < lasts.count; i++) {
        const Node *end = lasts.items[i] ? lasts.items[i]->next : copy->graph->first;
        for (; node != end; node = node->next)
            if (!obstacles[i])
                obstacles[i] = inferred ? obstacles_first(node, arena) : arena_strdup(arena, error.message);
    }
    model_free(copy);
    return obstacles;
}

static bool refuse_obstacles(Model *model, Error *error) {
    Arena scratch = {0};
    Strings obstacles = obstacles_find(model, &scratch);
    bool ok = !obstacles.count ||
              FAIL_UNSUPPORTED(error, "%s: cannot execute %s", model->path, text_join(&scratch, &obstacles, ", "));
    arena_free(&scratch);
    return ok;
}

bool pipeline_prepare(const Model *model, Model **copy, Error *error) {
    if (!copy_without_calls(model, copy, error) || !refuse_obstacles(*copy, error)) return false;
    if (graph_opset((*copy)->graph) < HIGHEST_RAISED_OPSET && !model_upgrade(*copy, HIGHEST_RAISED_OPSET, error))
        return false;
    model_capture_weights(*copy);
    model_own_small_constants(*copy);
    model_mark_exact_tables(*copy);
    return model_check_files(model, error);
}

/* One plan on its way. */
typedef struct {
    const PlanCache *cache;
    const RunOptions *options;
    const Tensor *inputs;
    const Tensor *other_inputs; /* NULL, or an earlier plan's, for which this one can be made to hold too */
    Plan *plan;
    Graph *graph;
    Error *error;
} Planning;

/* A copy of the prepared graph, with the inputs' shapes. */
static bool bind(Planning *planning) {
    const PlanCache *cache = planning->cache;
    return graph_bind(cache->graph, planning->inputs, cache->by_value, planning->plan->trace, planning->graph,
                      planning->error);
}

/* Folds what is known, takes decided branches, and expands composite ops. */
static bool specialize(Planning *planning) {
    if (!graph_specialize(planning->graph, planning->plan->trace, planning->error)) return false;
    EACH_NODE (node, planning->graph)
        if (op_has(node, OP_RANDOM)) node->annotations.draws = &planning->plan->context->draws;
    return true;
}

/* Adds the backward pass, for training and for the estimate of each node's error. */
static bool differentiate_graph(Planning *planning) {
    const RunOptions *options = planning->options;
    if (!planning->cache->outermost || !options->transform) return true;
    return options->transform(options->argument, planning->graph, planning->error) && specialize(planning);
}

/* Leaves out the scores of a prompt's earlier tokens, if the caller does not want them. */
static bool shorten(Planning *planning) {
    if (!planning->cache->outermost || !planning->options->last_token) return true;
    return graph_keep_last_token(planning->graph, planning->error);
}

/* If the sizes of an earlier plan would have given the same graph, what differs for them becomes an input. */
static bool generalize(Planning *planning) {
    Plan *plan = planning->plan;
    if (!plan->trace) return true;
    for (int i = 0; i < MOST_PLANS; i++) {
        const Plan *earlier = planning->cache->plans[i];
        if (!earlier || !plan_is_compatible(earlier, planning->inputs) ||
            !trace_replay(plan->trace, earlier->signature))
            continue;
        planning->other_inputs = earlier->signature;
        plan->rebinder = rebinder_create(planning->graph, plan->trace);
        if (plan->rebinder) return true;
    }

    trace_free(plan->trace);
    plan->trace = NULL;
    return true;
}

/* Leaves the nodes whose shapes depend on data to plans of their own. */
static bool split(Planning *planning) {
    return plan_split(planning->plan, planning->error);
}

/* Lets carried caches grow in place. */
static bool grow(Planning *planning) {
    Plan *plan = planning->plan;
    const States *states = &plan->context->states;
    if (!planning->cache->outermost || plan->next_segment || planning->options->reference) return true;
    plan->appends = NEW_ARRAY(&plan->model->arena, const Node *, planning->graph->inputs.count);
    for (int i = 0; i < states->count; i++) {
        const State *state = &states->items[i];
        if (!states_share_output(states, state))
            plan->appends[state->input] =
                graph_grow_in_place(planning->graph, state->input, state->output, !planning->options->no_fuse);
    }
    return true;
}

/* Finds norms, attention and elementwise programs, and the nodes that can share a kernel. */
static bool fuse(Planning *planning) {
    const RunOptions *options = planning->options;
    return options->no_fuse || options->reference || fuse_graph(planning->graph, options->skipped, planning->error);
}

static bool complete(Plan *plan, Schedule *schedule, Error *error) {
    Context *context = plan->context;
    context_take_note(context, schedule);
    WeightStore *store = context->executable->weights;
    int made = weights_made(store);
    return schedule_get_weights(schedule, store, fixed_materialize, context->target, error) &&
           (weights_made(store) == made || model_check_files(plan->model, error));
}

/* Makes the steps, and the weights that they ask for. */
static bool lower(Planning *planning) {
    Plan *plan = planning->plan;
    if (plan->rebinder && !rebinder_survey(plan->rebinder, planning->inputs, planning->other_inputs))
        plan->rebinder = NULL;
    plan->lowered = (Lowered){
        .graph = planning->graph,
        .rebinder = plan->rebinder,
        .target = plan->context->target,
        .reference = planning->options->reference,
        .defer_fixed = true,
        .appends = plan->appends,
    };
    plan->outputs = NEW_ARRAY(&plan->model->arena, Tensor, planning->graph->sink->input_count);
    return lower_graph(&plan->lowered, planning->error) && complete(plan, &plan->lowered.steady, planning->error) &&
           (!plan->rebinder || pipeline_rebind_plan(plan, planning->error));
}

static const struct {
    const char *name;
    bool (*run)(Planning *planning);
} passes[] = {
    {"bind", bind},
    {"specialize", specialize},
    {"differentiate", differentiate_graph},
    {"shorten", shorten},
    {"generalize", generalize},
    {"split", split},
    {"grow", grow},
    {"fuse", fuse},
    {"lower", lower},
};

const char *pipeline_pass_name(int index) {
    return index < COUNT_OF(passes) ? passes[index].name : NULL;
}

bool pipeline_make_plan(const PlanCache *cache, const Tensor *inputs, bool traced, Plan **made, Error *error) {
    Plan *plan = plan_open(cache);
    const RunOptions *options = &cache->context->options;
    Planning planning = {
        .cache = cache,
        .options = options,
        .inputs = inputs,
        .plan = plan,
        .graph = plan->model->graph,
        .error = error,
    };
    plan->model->needs_gradients = cache->outermost && options->transform;
    plan->model->carries_state = cache->outermost && cache->context->states.count;
    /* A transform bakes sizes into what it adds. */
    if (traced && !plan->model->needs_gradients) plan->trace = trace_create(plan->model);

    for (int i = 0; i < COUNT_OF(passes); i++) {
        if (!passes[i].run(&planning)) {
            plan_free(plan);
            return false;
        }
        if (options->dump_pass && !strcmp(options->dump_pass, passes[i].name)) plan_dump(plan, passes[i].name);
    }
    *made = plan;
    return true;
}

/* The old steps go last, so that the weights which both ask for stay in the store. */
bool pipeline_rebind_plan(Plan *plan, Error *error) {
    Schedule old = plan->lowered.sized;
    plan->lowered.sized = (Schedule){0};
    bool ok = lower_gaps(&plan->lowered, error) && complete(plan, &plan->lowered.sized, error);
    if (ok && plan->context->profiling) schedule_inherit_times(&plan->lowered.sized, &old);
    schedule_free(&old);
    return ok;
}
