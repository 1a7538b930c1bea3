/* A graph and its plans: finding the one for the inputs, and running it. */
#include "ir/clone.h"
#include "runtime/internal.h"

Program *program_create(Context *context, const Graph *graph, bool outermost) {
    Arena arena = {0};
    Program *program = NEW(&arena, Program);
    *program = (Program){.context = context, .graph = graph, .outermost = outermost};
    program->by_value = NEW_ARRAY(&arena, bool, graph->inputs.count);
    program->arena = arena;
    for (int i = 0; i < graph->inputs.count; i++) program->by_value[i] = value_decides_shapes(graph->inputs.items[i]);
    return program;
}

Program *program_for_body(Context *context, const Graph *body, const Values *operands, const Values *captures) {
    Model *model = model_create_like(body->model);
    Arena scratch = {0};
    Cloner cloner = {.scratch = &scratch};
    Values inputs = {0};
    for (int i = 0; i < operands->count; i++)
        if (value_is_constant(operands->items[i])) clone_value(&cloner, operands->items[i], model->graph);
    for (int i = 0; i < captures->count; i++) {
        PUSH(&scratch, inputs, graph_add_value(model->graph, captures->items[i]->name));
        cloner_bind(&cloner, captures->items[i], inputs.items[i]);
    }
    clone_graph(&cloner, body, model->graph);
    for (int i = 0; i < inputs.count; i++) graph_add_input(model->graph, inputs.items[i]);
    arena_free(&scratch);
    Program *program = program_create(context, model->graph, false);
    program->owned = model;
    return program;
}

void program_free(Program *program) {
    if (!program) return;
    for (int i = 0; i < MOST_PLANS && program->plans[i]; i++) plan_free(program->plans[i]);
    pages_free(&program->buffer);
    pages_free(&program->spare);
    model_free(program->owned);
    Arena arena = program->arena;
    arena_free(&arena);
}

const Plan *program_last_plan(const Program *program) {
    return program ? program->plans[0] : NULL;
}

static void move_to_front(Program *program, int at, Plan *plan) {
    memmove((void *)(program->plans + 1), (void *)program->plans, (size_t)at * sizeof(Plan *));
    program->plans[0] = plan;
}

static uint64_t hash_sizes(const Program *program, const Tensor *inputs) {
    uint64_t hash = 0;
    for (int i = 0; i < program->graph->inputs.count; i++)
        if (inputs[i].type)
            hash = 31 * hash + hash_bytes(inputs[i].shape.dims, (size_t)inputs[i].shape.rank * sizeof(int64_t));
    return hash;
}

/* A plan for one set of sizes computes what follows from them alone, such as a table of relative positions, only once.
 * Where that is much, sizes that come again get such a plan. Mistaking one hash for another only costs time. */
static bool deserves_own_plan(Program *program, const Plan *general, const Tensor *inputs) {
    enum { MUCH = 1 << 16 };
    if (rebinder_derived_elements(general->rebinder) < MUCH) return false;
    uint64_t hash = hash_sizes(program, inputs);
    for (int i = 0; i < MOST_PLANS; i++)
        if (program->recent_sizes[i] == hash) return true;
    program->recent_sizes[program->next_recent] = hash;
    program->next_recent = (program->next_recent + 1) % MOST_PLANS;
    return false;
}

static bool make_plan(Program *program, const Tensor *inputs, bool traced, Error *error) {
    Plan *plan;
    program->context->counts.plans_made++;
    if (!pipeline_make_plan(program, inputs, traced, &plan, error)) return false;
    plan_sign(plan, program, inputs);
    if (program->plans[MOST_PLANS - 1]) plan_free(program->plans[MOST_PLANS - 1]);
    move_to_front(program, MOST_PLANS - 1, plan);
    return true;
}

bool program_plan(Program *program, const Tensor *inputs, Error *error) {
    for (int at = 0; at < MOST_PLANS && program->plans[at]; at++) {
        Plan *plan = program->plans[at];
        if (!plan_fits(plan, inputs)) continue;
        if (plan->rebinder && deserves_own_plan(program, plan, inputs)) return make_plan(program, inputs, false, error);
        move_to_front(program, at, plan);
        return true;
    }

    bool has_kin = false;
    for (int at = 0; at < MOST_PLANS && program->plans[at]; at++) {
        Plan *plan = program->plans[at];
        if (!plan_is_akin(plan, inputs)) continue;
        has_kin = true;
        if (!plan->rebinder) continue;
        plan->is_bound = false;
        if (!rebinder_bind(plan->rebinder, inputs)) continue;
        if (deserves_own_plan(program, plan, inputs)) return make_plan(program, inputs, false, error);

        if (!pipeline_rebind_plan(plan, error)) return false;
        program->context->counts.plans_rebound++;
        plan_sign(plan, program, inputs);
        move_to_front(program, at, plan);
        return true;
    }
    return make_plan(program, inputs, has_kin, error);
}

static bool holds_an_input(const Program *program, const Tensor *inputs) {
    for (int i = 0; i < program->graph->inputs.count; i++)
        if (inputs[i].type && (uintptr_t)inputs[i].data - (uintptr_t)program->buffer.data < program->buffer.size)
            return true;
    return false;
}

/* Results that come back as inputs are read where they lie, while the run writes to a second buffer. */
static bool reserve_buffer(Program *program, const Tensor *inputs, Error *error) {
    if (holds_an_input(program, inputs)) {
        Pages occupied = program->buffer;
        program->buffer = program->spare;
        program->spare = occupied;
    }
    size_t size = lowered_buffer_size(&program->plans[0]->lowered);
    /* Sizes that have grown once will grow again, and new pages are dear. */
    if (program->buffer.data && size > program->buffer.size) size += size / 4;
    return pages_reserve(&program->buffer, size, error) ||
           FAIL_IN(error, "%s: the plan for these shapes", program->graph->model->path);
}

bool program_run(Program *program, const Tensor *inputs, Arena *arena, Results *results, Error *error) {
    for (;;) {
        Plan *plan = program->plans[0];
        if (!reserve_buffer(program, inputs, error) || !plan_run(plan, program->buffer.data, inputs, error))
            return false;
        *results = (Results){plan->outputs, plan->model->graph->sink->input_count};
        if (!plan->rest) return true;
        program = plan->rest;
        if (!plan_discover(plan, inputs, arena, &inputs, error) || !program_plan(program, inputs, error)) return false;
    }
}
