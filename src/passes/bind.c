/* Needs: a prepared graph, and a tensor for each input. Guarantees: a copy whose inputs have those shapes. */
#include "ir/clone.h"
#include "passes/execution.h"

/* The readers of an input that is left at its default, or whose contents decide shapes, read a constant instead. */
static Value *fix_input(Value *input, const Constant *constant) {
    Value *fixed = graph_add_initializer(input->graph, input->name, constant);
    value_replace_uses(input, fixed);
    return fixed;
}

static bool bind_input(Graph *graph, int index, const Tensor *given, bool by_value, Trace *trace, Error *error) {
    Value *input = graph->inputs.items[index];
    Arena *arena = &graph->model->arena;
    const Constant *fallback = input->constant;
    bool is_tensor = given->type && given->type != TYPE_SEQUENCE;
    if (!given->type && !fallback) return FAIL(error, "%s: input \"%s\" is not given", graph->model->path, input->name);

    *input = (Value){
        .name = input->name,
        .id = input->id,
        .type = given->type,
        .shape = is_tensor ? given->shape : UNKNOWN_SHAPE,
        .is_input = true,
        .graph = graph,
        .uses = input->uses,
    };
    if (!given->type) fix_input(input, fallback);
    if (trace && is_tensor) trace_input(trace, index, input);
    if (!by_value || !is_tensor) return true;

    Tensor *contents = NEW(arena, Tensor);
    if (!tensor_clone(contents, given, given->type, arena, error)) return false;
    Value *fixed = fix_input(input, constant_of(arena, contents));
    fixed->known = contents;
    fixed->measured = true;
    if (trace) trace_input(trace, index, fixed);
    return true;
}

bool graph_bind(const Graph *source, const Tensor *inputs, const bool *by_value, Trace *trace, Graph *graph,
                Error *error) {
    Arena scratch = {0};
    clone_graph(&(Cloner){.scratch = &scratch}, source, graph);
    arena_free(&scratch);

    int kept = 0;
    for (int i = 0; i < graph->initializers.count; i++)
        if (!graph->initializers.items[i]->is_input) graph->initializers.items[kept++] = graph->initializers.items[i];
    graph->initializers.count = kept;

    for (int i = 0; i < graph->inputs.count; i++)
        if (!bind_input(graph, i, &inputs[i], by_value[i], trace, error)) return false;
    return true;
}
