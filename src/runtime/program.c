/* A graph and its plans, the most recently used first. */
#include "ir/clone.h"
#include "runtime/internal.h"

enum { MOST_PLANS = 16 };

struct Program {
    Context *context;
    const Graph *graph;
    Model *owned; /* that holds the graph, if the program made it */
    bool outermost;
    bool *by_value; /* for each input: its contents decide shapes, so a plan holds for those contents alone */
    Plan *plans[MOST_PLANS];
    Pages buffer; /* shared by the plans, since only one runs at a time */
    Arena arena;
};

Program *program_create(Context *context, const Graph *graph, bool outermost) {
    Arena arena = {0};
    Program *program = NEW(&arena, Program);
    *program = (Program){context, graph, NULL, outermost, NEW_ARRAY(&arena, bool, graph->inputs.count)};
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
    model_free(program->owned);
    Arena arena = program->arena;
    arena_free(&arena);
}

const Plan *program_last_plan(const Program *program) {
    return program ? program->plans[0] : NULL;
}

static uint64_t signature(const Program *program, const Tensor *inputs) {
    uint64_t key = program->context->careful;
    for (int i = 0; i < program->graph->inputs.count; i++) {
        const Tensor *input = &inputs[i];
        bool tensor = input->type && input->type != TYPE_SEQUENCE;
        key = HASH(key, ((int[]){(int)input->type, tensor ? input->shape.rank : 0}));
        if (tensor) key = hash_bytes(key, input->shape.dims, (size_t)input->shape.rank * sizeof(int64_t));
        if (tensor && program->by_value[i]) key = hash_bytes(key, input->data, tensor_bytes(input));
    }
    return key;
}

/* An input that is left at its default, or planned for by value, becomes a constant. */
static bool bind_input(Value *value, const Tensor *given, bool by_value, Error *error) {
    Graph *graph = value->graph;
    const Constant *constant = given->type ? NULL : value->constant;
    if (!given->type && !constant) return FAIL(error, "%s: input \"%s\" is not given", graph->model->path, value->name);
    const Tensor *known = NULL;
    if (by_value && given->type && given->type != TYPE_SEQUENCE) {
        Tensor *copy = NEW(&graph->model->arena, Tensor);
        if (!tensor_clone(copy, given, given->type, &graph->model->arena, error)) return false;
        constant = constant_of(&graph->model->arena, known = copy);
    }
    if (constant) {
        Value *fixed = graph_add_initializer(graph, value->name, constant);
        fixed->known = known;
        value_replace_uses(value, fixed);
    }
    *value =
        (Value){value->name,        value->id,
                given->type,        .shape = given->type && given->type != TYPE_SEQUENCE ? given->shape : UNKNOWN_SHAPE,
                .is_input = true,   .graph = graph,
                .uses = value->uses};
    return true;
}

static bool specialize(const Program *program, const Tensor *inputs, Model *model, Error *error) {
    const RunOptions *options = &program->context->executable->options;
    Graph *graph = model->graph;
    Arena scratch = {0};
    clone_graph(&(Cloner){.scratch = &scratch}, program->graph, graph);
    arena_free(&scratch);
    int kept = 0;
    for (int i = 0; i < graph->initializers.count; i++)
        if (!graph->initializers.items[i]->is_input) graph->initializers.items[kept++] = graph->initializers.items[i];
    graph->initializers.count = kept;
    for (int i = 0; i < graph->inputs.count; i++)
        if (!bind_input(graph->inputs.items[i], &inputs[i], program->by_value[i], error)) return false;
    if (!program->outermost || !options->transform) return specialize_graph(graph, error);
    return specialize_graph(graph, error) && options->transform(options->argument, graph, error) &&
           specialize_graph(graph, error);
}

static bool find_plan(Program *program, const Tensor *inputs, Error *error) {
    uint64_t key = signature(program, inputs);
    int at = 0;
    while (at + 1 < MOST_PLANS && program->plans[at] && program->plans[at]->key != key) at++;
    Plan *plan = program->plans[at];
    if (!plan || plan->key != key) {
        Model *model = model_create_like(program->graph->model);
        if (!specialize(program, inputs, model, error)) {
            model_free(model);
            return false;
        }
        if (!plan_create(program->context, model, &plan, error)) return false;
        plan->key = key;
        if (program->plans[at]) plan_free(program->plans[at]);
    }
    memmove(program->plans + 1, program->plans, (size_t)at * sizeof(Plan *));
    program->plans[0] = plan;
    return pages_reserve(&program->buffer, plan->buffer_size, error) ||
           FAIL_IN(error, "%s: the plan for these shapes", program->graph->model->path);
}

bool program_run(Program *program, const Tensor *inputs, Arena *arena, Results *results, Error *error) {
    for (;;) {
        if (!find_plan(program, inputs, error)) return false;
        Plan *plan = program->plans[0];
        if (!plan_run(plan, program->buffer.data, inputs, error)) return false;
        *results = (Results){plan->outputs, plan->model->graph->sink->input_count};
        if (!plan->rest) return true;
        if (!plan_discover(plan, inputs, arena, &inputs, error)) return false;
        program = plan->rest;
    }
}
