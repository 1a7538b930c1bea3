/* Evaluating what depends on constants alone, by lowering and running its own small graph. */
#include "ir/clone.h"
#include "runtime/lower.h"
#include "runtime/packing.h"

static const Value *missing_operand(const Cloner *cloner, const Node *node) {
    if (!node) return NULL;
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && !cloner_find(cloner, node->inputs[slot])) return node->inputs[slot];
    return NULL;
}

/* A model of the value and of all that it depends on. */
static Model *extract(const Value *value) {
    Model *model = model_create_like(value->graph->model);
    Arena scratch = {0};
    Cloner cloner = {.scratch = &scratch};
    LIST(const Value *) stack = {0};
    PUSH(&scratch, stack, value);

    while (stack.count) {
        const Value *top = stack.items[stack.count - 1], *missing = missing_operand(&cloner, top->producer);
        if (missing) {
            PUSH(&scratch, stack, missing);
            continue;
        }
        stack.count--;
        if (top->producer)
            clone_node(&cloner, top->producer, model->graph, NULL);
        else
            clone_value(&cloner, top, model->graph);
    }
    graph_add_output(model->graph, cloner_find(&cloner, value));
    arena_free(&scratch);
    return model;
}

bool fixed_materialize(const Value *value, KernelTarget target, Pages *buffer, const void **data, Error *error) {
    if (value->constant) return constant_materialize(value, target, buffer, data, error);

    /* A store of its own: the caller's is locked, and what is needed for a moment would leave holes in it. Nothing is
     * deferred here, so all that it asks of that store are constants. */
    WeightStore *store = weights_create();
    Model *model = extract(value);
    Lowered lowered = {.graph = model->graph, .target = target};
    bool ok = lower_graph(&lowered, error) &&
              schedule_get_weights(&lowered.steady, store, constant_materialize, target, error) &&
              pages_reserve(buffer, lowered_buffer_size(&lowered), error);
    if (ok) lowered_bind_buffer(&lowered, buffer->data);
    ok = ok && lowered_run(&lowered, buffer->data, false, error);
    if (ok) *data = view_data(&lowered.outputs[0]);

    const Values *sources = &model->graph->initializers;
    for (int i = 0; i < sources->count; i++) constant_release(sources->items[i]->constant);
    schedule_free(&lowered.steady);
    model_free(model);
    weights_free(store);
    return ok;
}
