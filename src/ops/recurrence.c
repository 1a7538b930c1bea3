/* Unrolling, and building a Scan. */
#include "ops/recurrence.h"
#include "ops/common.h"

static Shape item_shape(const Value *sequence) {
    Shape shape = SCALAR_SHAPE;
    for (int axis = 1; axis < sequence->shape.rank; axis++) shape.dims[shape.rank++] = sequence->shape.dims[axis];
    return shape;
}

static Shape sequence_shape(const Value *item, int64_t steps) {
    Shape shape = SHAPE(steps);
    for (int axis = 0; axis < item->shape.rank; axis++) shape.dims[shape.rank++] = item->shape.dims[axis];
    return shape;
}

/* Emits a step that nothing will read, for the shapes of what it gives. */
static void collect_nothing(Emitter *emitter, Recurrence *recurrence) {
    Value *states[] = {recurrence->states[0], recurrence->states[1]}, *items[MOST_SEQUENCES] = {0},
          *given[MOST_COLLECTED] = {0};
    for (int i = 0; i < MOST_SEQUENCES; i++)
        if (recurrence->sequences[i])
            items[i] = emit_zeros(emitter, recurrence->sequences[i], item_shape(recurrence->sequences[i]));
    recurrence->step(emitter, recurrence->context, states, items, given);
    for (int i = 0; i < MOST_COLLECTED; i++)
        if (given[i]) recurrence->collected[i] = emit_zeros(emitter, given[i], sequence_shape(given[i], 0));
}

static void unroll(Emitter *emitter, Recurrence *recurrence, int64_t steps) {
    Value **slices = NEW_ARRAY(&emitter->graph->model->arena, Value *, MOST_COLLECTED * steps);
    for (int64_t done = 0; done < steps; done++) {
        int64_t step = recurrence->backward ? steps - 1 - done : done;
        Value *items[MOST_SEQUENCES] = {0}, *given[MOST_COLLECTED] = {0};
        for (int i = 0; i < MOST_SEQUENCES; i++)
            if (recurrence->sequences[i])
                items[i] = emit_squeeze(
                    emitter, emit_slice_symbolic(emitter, recurrence->sequences[i], 0, step, step + 1), 1U << 0);
        recurrence->step(emitter, recurrence->context, recurrence->states, items, given);
        for (int i = 0; i < MOST_COLLECTED; i++)
            slices[i * steps + step] = given[i] ? emit_unsqueeze(emitter, given[i], 1U << 0) : NULL;
    }
    for (int i = 0; i < MOST_COLLECTED; i++)
        if (slices[i * steps]) recurrence->collected[i] = emit_concat(emitter, slices + i * steps, (int)steps, 0);
}

/* Gives the Scan an operand, and returns the body's input for it. NULL stays NULL. */
static Value *feed(Node *scan, Graph *body, Value *operand, bool is_sequence) {
    if (!operand) return NULL;
    node_set_input(scan, scan->input_count, operand);
    Value *input = graph_add_value(body, operand->name);
    input->type = operand->type;
    input->shape = is_sequence ? item_shape(operand) : operand->shape;
    graph_add_input(body, input);
    return input;
}

/* Gives the body an output, and returns the Scan's result for it. Its shape serves what is emitted after it. */
static Value *give(Node *scan, Graph *body, Value *output, Shape shape) {
    Value *result = scan->outputs[body->sink->input_count];
    graph_add_output(body, output);
    result->type = output->type;
    result->shape = shape;
    return result;
}

static void emit_scan(Emitter *emitter, Recurrence *recurrence, int64_t steps) {
    Node *scan = emit_begin_with_results(emitter, &op_scan, 0, NULL, MOST_STATES + MOST_COLLECTED);
    Graph *body = graph_create(emitter->graph->model, scan, NULL);
    attribute_set(scan, (Attribute){.name = "body", .kind = ATTRIBUTE_GRAPH, .graph = body});
    Value *states[MOST_STATES], *items[MOST_SEQUENCES], *given[MOST_COLLECTED] = {0};
    for (int i = 0; i < MOST_STATES; i++) states[i] = feed(scan, body, recurrence->states[i], false);
    int state_count = scan->input_count;
    for (int i = 0; i < MOST_SEQUENCES; i++) items[i] = feed(scan, body, recurrence->sequences[i], true);

    Emitter inside = {.graph = body, .origin = emitter->origin, .failed = emitter->failed, .error = emitter->error};
    recurrence->step(&inside, recurrence->context, states, items, given);
    emitter->failed = inside.failed;
    for (int i = 0; i < MOST_STATES; i++)
        if (states[i]) recurrence->states[i] = give(scan, body, states[i], states[i]->shape);
    for (int i = 0; i < MOST_COLLECTED; i++)
        if (given[i]) recurrence->collected[i] = give(scan, body, given[i], sequence_shape(given[i], steps));

    scan->output_count = body->sink->input_count;
    attribute_set_int(scan, "num_scan_inputs", scan->input_count - state_count);
    if (!recurrence->backward) return;
    attribute_set_ints(scan, "scan_input_directions", INTS(1, 1, 1, 1, 1));
    attribute_set_ints(scan, "scan_output_directions", INTS(1, 1));
}

void emit_recurrence(Emitter *emitter, Recurrence *recurrence) {
    /* A Scan cuts the plan in two, which a short recurrence does not repay. */
    enum { FEW_STEPS = 8, MOST_UNROLLED = 1 << 16 };
    int64_t steps = emitter->failed ? 0 : recurrence->sequences[0]->shape.dims[0];
    bool needs_gradients = emitter->graph->model->needs_gradients;
    const int64_t most_unrolled = needs_gradients ? MOST_UNROLLED : FEW_STEPS;
    if (steps > most_unrolled) {
        Value *length = emit_sizes(emitter, recurrence->sequences[0], 0, 1);
        emit_decide(emitter, EMIT(emitter, greater, length, emit_ints(emitter, INTS(most_unrolled))));
        emit_scan(emitter, recurrence, steps);
        return;
    }

    emit_pin_sizes(emitter, recurrence->sequences[0]);
    if (steps)
        unroll(emitter, recurrence, steps);
    else
        collect_nothing(emitter, recurrence);
}
