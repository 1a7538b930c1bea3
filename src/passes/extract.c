/* Needs: an inferred model. Guarantees: what it computes between two sets of tensors, as a model of its own. */
#include "ops/emit.h"
#include "passes/passes.h"

static Table values_by_name(const Graph *graph, Arena *arena) {
    Table table = {0};
    Values values = model_values(graph->model, arena);
    for (int i = 0; i < values.count; i++)
        if (values.items[i]->graph == graph) *table_slot(&table, arena, values.items[i]->name) = values.items[i];
    return table;
}

typedef struct {
    Emitter emitter;
    Table own, original;
    Arena *scratch;
} Extraction;

static bool find_pair(const Extraction *extraction, const char *name, Value **own, const Value **original) {
    *own = table_get(&extraction->own, name);
    *original = table_get(&extraction->original, name);
    return (*own && *original && (*original)->type) ||
           FAIL_USAGE(extraction->emitter.error, "the model has no tensor \"%s\" of a known type", name);
}

/* Inside a model, sizes may be guesses, so only the rank is declared. */
static Declaration *declare_like(const Value *original, Arena *arena) {
    if (original->is_input && original->declared) return arena_copy(arena, original->declared, sizeof(Declaration));
    Declaration *declared = NEW(arena, Declaration);
    *declared = (Declaration){.type = original->type, .element = original->element, .shape.rank = original->shape.rank};
    for (int axis = 0; axis < declared->shape.rank; axis++) declared->shape.dims[axis] = UNKNOWN;
    return declared;
}

static bool cut_at_input(Extraction *extraction, const char *name) {
    Emitter *emitter = &extraction->emitter;
    Value *value;
    const Value *original;
    if (!find_pair(extraction, name, &value, &original)) return false;

    Value *input = graph_add_value(emitter->graph, value->name);
    input->type = original->type;
    input->declared = declare_like(original, &emitter->graph->model->arena);
    graph_add_input(emitter->graph, input);
    value_replace_uses(value, emit_cast(emitter, input, value->type));

    /* Readers may take it from before its widening, which loses nothing. */
    const Node *cast = value->producer;
    if (cast && cast->op == &op_cast && dtype_is_narrow(cast->inputs[0]->type) && value->type == TYPE_F32)
        value_replace_uses(cast->inputs[0], emit_cast(emitter, input, cast->inputs[0]->type));
    return true;
}

/* A rewrite drops an Identity of a weight once all its readers have the bf16 form. */
static void restore_weight(Extraction *extraction, const char *name) {
    Value *original = table_get(&extraction->original, name);
    const Value *weight = original ? value_source_weight(original) : NULL;
    if (!weight || table_get(&extraction->own, name)) return;
    Value *restored = graph_add_initializer(extraction->emitter.graph, original->name, weight->constant);
    *table_slot(&extraction->own, extraction->scratch, name) = restored;
}

static bool cut_at_output(Extraction *extraction, const char *name) {
    Value *value;
    const Value *original;
    restore_weight(extraction, name);
    if (!find_pair(extraction, name, &value, &original)) return false;

    Value *output = emit_cast(&extraction->emitter, value, original->type);
    const char *spare = output->name;
    output->name = value->name;
    value->name = spare;
    graph_add_output(value->graph, output);
    return true;
}

static bool extract(Extraction *extraction, const Strings *inputs, const Strings *outputs) {
    Graph *graph = extraction->emitter.graph;
    Values former_inputs = graph->inputs;
    graph->inputs = (Values){0};
    node_truncate_inputs(graph->sink, 0);
    for (int i = 0; i < outputs->count; i++)
        if (!cut_at_output(extraction, outputs->items[i])) return false;
    extraction->emitter.before = graph->first;
    for (int i = 0; i < inputs->count; i++)
        if (!cut_at_input(extraction, inputs->items[i])) return false;

    for (int i = 0; i < former_inputs.count; i++) former_inputs.items[i]->is_input = false;
    graph_prune(graph);
    for (int i = 0; i < former_inputs.count; i++) {
        const Value *input = former_inputs.items[i];
        if (input->uses && !input->constant)
            return FAIL_USAGE(extraction->emitter.error, "the part also needs the input \"%s\"", input->name);
    }
    return !extraction->emitter.failed;
}

bool model_extract(Model *model, const Model *original, const Strings *inputs, const Strings *outputs, Error *error) {
    Arena scratch = {0};
    Extraction extraction = {
        .emitter = {.graph = model->graph, .for_file = true, .error = error},
        .own = values_by_name(model->graph, &scratch),
        .original = values_by_name(original->graph, &scratch),
        .scratch = &scratch,
    };
    bool ok = extract(&extraction, inputs, outputs) && model_infer(model, error);
    arena_free(&scratch);
    return ok;
}
