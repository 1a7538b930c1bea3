/* Letting steps write an output straight into the caller's memory. */
#include "runtime/internal.h"

/* Whether the output is this input with a part replaced, and nothing else reads what was there. */
static bool updates_input(const Plan *plan, int slot, int input) {
    const Graph *graph = plan->lowered.graph;
    const Node *maker = graph->sink->inputs[slot]->producer;
    const Value *old = graph->inputs.items[input];
    return maker && op_has(maker, OP_UPDATES) && maker->inputs[0] == old && value_sole_reader(old) == maker &&
           !plan->context->options.reference;
}

static bool spares_inputs(const Plan *plan, int slot, const Tensor *inputs) {
    Bytes place = plan->context->places[slot];
    for (int i = 0; i < plan->input_count; i++) {
        if (!inputs[i].type) continue;
        Bytes input = {inputs[i].data, tensor_bytes(&inputs[i])};
        bool is_same = input.data == place.data && input.size == place.size;
        if (bytes_overlap(place, input) && !(is_same && updates_input(plan, slot, i))) return false;
    }
    return true;
}

/* Steps may use an output's storage for other values on the way, so two outputs cannot share memory. */
static bool is_first_in_its_place(const Plan *plan, int slot) {
    const View *outputs = plan->lowered.outputs;
    const Bytes *places = plan->context->places;
    for (int other = 0; other < slot; other++)
        if (outputs[other].storage == outputs[slot].storage || bytes_overlap(places[other], places[slot])) return false;
    return true;
}

static bool can_move(const Plan *plan, int slot, const Tensor *inputs) {
    const Storage *storage = plan->lowered.outputs[slot].storage;
    return storage->kind == STORAGE_PLANNED && storage->size == plan->context->places[slot].size &&
           is_first_in_its_place(plan, slot) && spares_inputs(plan, slot, inputs);
}

bool plan_place_outputs(Plan *plan, const Tensor *inputs, Error *error) {
    Context *context = plan->context;
    const Node *sink = plan->lowered.graph->sink;
    for (int slot = 0; slot < sink->input_count; slot++) {
        const Value *value = sink->inputs[slot];
        Tensor output = {.type = value->type, .shape = value->shape};
        /* A cache may grow in bf16, but it is fetched as the model has it. */
        if (node_grows_into_output(value->producer, slot))
            output.type = context->executable->model->graph->sink->inputs[slot]->type;
        if (!context->placer(context->placer_argument, slot, &output, error)) return false;

        context->places[slot] = (Bytes){output.data, output.data ? tensor_bytes(&output) : 0};
        if (output.data && can_move(plan, slot, inputs)) plan->lowered.outputs[slot].storage->data = output.data;
    }
    return true;
}
