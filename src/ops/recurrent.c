/* RNN, GRU and LSTM, as matrix products and elementwise ops. The state stays wide between steps. */
#include "ops/define.h"

#include "ops/recurrence.h"
#include <strings.h>

enum { DATA, INPUT_WEIGHTS, STATE_WEIGHTS, BIASES, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };

typedef struct {
    int64_t steps, batch, hidden, directions, gates;
    bool batch_first;
} Sizes;

/* One direction of one node. */
typedef struct {
    Emitter *emitter;
    const Node *node;
    Sizes sizes;
    int direction;
    Value *weights, *bias; /* of the state: [hidden, gates * hidden], and a row or NULL */
} Cell;

static int64_t count_gates(const Node *node) {
    if (node->op == &op_lstm) return 4;
    return node->op == &op_gru ? 3 : 1;
}

static Sizes sizes_of(const Node *node) {
    const Shape *x = input_shape(node, DATA);
    bool batch_first = attribute_int(node, "layout", 0);
    return (Sizes){
        .steps = x->dims[batch_first ? 1 : 0],
        .batch = x->dims[batch_first ? 0 : 1],
        .hidden = input_shape(node, STATE_WEIGHTS)->dims[2],
        .directions = attribute_is(node, "direction", "", "bidirectional") ? 2 : 1,
        .gates = count_gates(node),
        .batch_first = batch_first,
    };
}

static const OpDef *activation_named(const char *name) {
    static const OpDef *const known[] = {&op_sigmoid,      &op_tanh, &op_relu,    &op_leaky_relu,
                                         &op_hard_sigmoid, &op_elu,  &op_softplus};
    for (int i = 0; i < COUNT_OF(known); i++)
        if (!strcasecmp(known[i]->name, name)) return known[i];
    return NULL;
}

static bool recurrent_supports(const Node *node, Error *error) {
    const Attribute *names = attribute_get(node, "activations", ATTRIBUTE_STRINGS);
    for (int i = 0; names && i < names->count; i++)
        if (!activation_named((const char *)names->strings[i].data))
            return FAIL_UNSUPPORTED(error, "the activation \"%s\" cannot be executed", names->strings[i].data);
    return true;
}

static bool check_activations(const Node *node, Sizes sizes, Error *error) {
    const Attribute *names = attribute_get(node, "activations", ATTRIBUTE_STRINGS);
    if (names && names->count < sizes.directions * MAX(sizes.gates - 1, 1))
        return FAIL(error, "there are too few activations");
    return recurrent_supports(node, error);
}

static bool recurrent_infer(Node *node, Error *error) {
    if (!node_require_rank(node, DATA, 3, 3, error) || !node_require_rank(node, STATE_WEIGHTS, 3, 3, error))
        return false;
    Sizes s = sizes_of(node);
    Shape state = s.batch_first ? SHAPE(s.batch, s.directions, s.hidden) : SHAPE(s.directions, s.batch, s.hidden);
    const Shape expected[] = {*input_shape(node, DATA),
                              SHAPE(s.directions, s.gates * s.hidden, input_shape(node, DATA)->dims[2]),
                              SHAPE(s.directions, s.gates * s.hidden, s.hidden),
                              SHAPE(s.directions, 2 * s.gates * s.hidden),
                              SHAPE(s.batch),
                              state,
                              state,
                              SHAPE(s.directions, 3 * s.hidden)};
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && !shape_equal(input_shape(node, slot), &expected[slot]))
            return FAIL(error, "\"%s\" has shape %s, and must have %s", node->inputs[slot]->name,
                        shape_text(input_shape(node, slot)).text, shape_text(&expected[slot]).text);

    set_shape(node, 0,
              s.batch_first ? SHAPE(s.batch, s.steps, s.directions, s.hidden)
                            : SHAPE(s.steps, s.directions, s.batch, s.hidden));
    set_shape(node, 1, state);
    set_shape(node, 2, state);
    return check_activations(node, s, error);
}

static double recurrent_work(const Node *node) {
    Sizes sizes = sizes_of(node);
    return (double)sizes.steps * (double)sizes.batch *
           (double)(shape_count(input_shape(node, INPUT_WEIGHTS)) + shape_count(input_shape(node, STATE_WEIGHTS)));
}

/* Gives an activation its parameter: the lists hold one entry for each activation that takes it. */
static void take_parameter(const Cell *cell, Node *activation, int position, const char *list, const char *name) {
    const Attribute *names = attribute_get(cell->node, "activations", ATTRIBUTE_STRINGS),
                    *values = attribute_get(cell->node, list, ATTRIBUTE_FLOATS);
    if (!names || !values) return;
    for (int i = 0, next = 0; i <= position; i++) {
        if (next == values->count) return;
        const OpDef *op = activation_named((const char *)names->strings[i].data);
        bool takes = op == &op_hard_sigmoid || (*name == 'a' && (op == &op_leaky_relu || op == &op_elu));
        if (takes && i == position) attribute_set_float(activation, name, values->floats[next]);
        if (takes) next++;
    }
}

/* `which` is 0 for the gates, 1 for the candidate and 2 for an LSTM's output. */
static Value *activate(const Cell *cell, int which, Value *value) {
    Emitter *emitter = cell->emitter;
    const Attribute *names = attribute_get(cell->node, "activations", ATTRIBUTE_STRINGS);
    int position = cell->direction * (int)MAX(cell->sizes.gates - 1, 1) + which;
    float limit = attribute_float(cell->node, "clip", 0);
    if (limit > 0 && which < 2)
        value = EMIT(emitter, clip, value, emit_number(emitter, value, -limit), emit_number(emitter, value, limit));
    const OpDef *op = which || cell->sizes.gates == 1 ? &op_tanh : &op_sigmoid;
    if (names) op = activation_named((const char *)names->strings[position].data);
    Node *node = emit_begin(emitter, op, 1, &value);
    take_parameter(cell, node, position, "activation_alpha", "alpha");
    take_parameter(cell, node, position, "activation_beta", "beta");
    return emit_end(emitter, node);
}

static Value *gates(const Cell *cell, Value *value, int64_t first, int64_t count) {
    return emit_slice(cell->emitter, value, 1, first * cell->sizes.hidden, (first + count) * cell->sizes.hidden, 1);
}

/* This direction's part of an operand, as a matrix; NULL if it is left out. */
static Value *own_part(const Cell *cell, int slot) {
    Value *value = node_input(cell->node, slot);
    if (!value) return NULL;
    bool batch_leads = cell->sizes.batch_first && (slot == FIRST_HIDDEN || slot == FIRST_CELL);
    int axis = batch_leads ? 1 : 0, last = value->shape.rank - 1;
    Shape shape = SHAPE(last == 2 ? value->shape.dims[1 - axis] : 1, value->shape.dims[last]);
    value = emit_reshape(cell->emitter, emit_slice(cell->emitter, value, axis, cell->direction, cell->direction + 1, 1),
                         shape);
    return slot >= BIASES ? emit_widen(cell->emitter, value) : value;
}

static Value *from_state(const Cell *cell, Value *state, int64_t first, int64_t count) {
    Emitter *emitter = cell->emitter;
    Value *product =
        emit_product(emitter, emit_cast(emitter, state, cell->weights->type), gates(cell, cell->weights, first, count));
    return cell->bias ? EMIT(emitter, add, product, gates(cell, cell->bias, first, count)) : product;
}

static Value *gru_step(const Cell *cell, Value *input, Value *hidden) {
    Emitter *emitter = cell->emitter;
    Value *both = activate(cell, 0, EMIT(emitter, add, from_state(cell, hidden, 0, 2), gates(cell, input, 0, 2)));
    Value *update = gates(cell, both, 0, 1), *reset = gates(cell, both, 1, 1);
    Value *recalled = attribute_int(cell->node, "linear_before_reset", 0)
                          ? EMIT(emitter, mul, reset, from_state(cell, hidden, 2, 1))
                          : from_state(cell, EMIT(emitter, mul, reset, hidden), 2, 1);
    Value *candidate = activate(cell, 1, EMIT(emitter, add, recalled, gates(cell, input, 2, 1)));
    return EMIT(emitter, add, candidate, EMIT(emitter, mul, update, EMIT(emitter, sub, hidden, candidate)));
}

static Value *lstm_gate(const Cell *cell, Value *sums, int gate, Value *memory) {
    Value *sum = gates(cell, sums, gate, 1), *peepholes = own_part(cell, PEEPHOLES);
    if (peepholes)
        sum = EMIT(cell->emitter, add, sum, EMIT(cell->emitter, mul, gates(cell, peepholes, gate, 1), memory));
    return activate(cell, 0, sum);
}

static Value *lstm_step(const Cell *cell, Value *input, Value *hidden, Value **memory) {
    enum { INPUT_GATE, OUTPUT_GATE, FORGET_GATE, CANDIDATE };
    Emitter *emitter = cell->emitter;
    Value *sums = EMIT(emitter, add, from_state(cell, hidden, 0, 4), input),
          *admit = lstm_gate(cell, sums, INPUT_GATE, *memory);
    Value *keep = attribute_int(cell->node, "input_forget", 0)
                      ? EMIT(emitter, sub, emit_number(emitter, admit, 1), admit)
                      : lstm_gate(cell, sums, FORGET_GATE, *memory);
    *memory = EMIT(emitter, add, EMIT(emitter, mul, keep, *memory),
                   EMIT(emitter, mul, admit, activate(cell, 1, gates(cell, sums, CANDIDATE, 1))));
    return EMIT(emitter, mul, lstm_gate(cell, sums, OUTPUT_GATE, *memory), activate(cell, 2, *memory));
}

/* The states are the hidden one and an LSTM's memory. The items are the input's part of the sums, and the step. */
static void advance(Emitter *emitter, const void *context, Value **states, Value *const *items, Value **given) {
    Cell cell = *(const Cell *)context;
    cell.emitter = emitter;
    cell.weights = emit_swap_last_two(emitter, own_part(&cell, STATE_WEIGHTS));
    if (node_input(cell.node, BIASES))
        cell.bias = gates(&cell, own_part(&cell, BIASES), cell.sizes.gates, cell.sizes.gates);

    Value *next[] = {NULL, states[1]};
    if (cell.node->op == &op_lstm)
        next[0] = lstm_step(&cell, items[0], states[0], &next[1]);
    else if (cell.node->op == &op_gru)
        next[0] = gru_step(&cell, items[0], states[0]);
    else
        next[0] = activate(&cell, 0, EMIT(emitter, add, from_state(&cell, states[0], 0, 1), items[0]));

    Value *running =
        items[1] ? EMIT(emitter, less, items[1], emit_along(emitter, cell.node->inputs[LENGTHS], 0, 2)) : NULL;
    for (int i = 0; i < MOST_STATES; i++)
        states[i] = running && next[i] ? EMIT(emitter, where, running, next[i], states[i]) : next[i];
    given[0] = running ? EMIT(emitter, where, running, next[0], emit_number(emitter, next[0], 0)) : next[0];
}

/* A sequence of length 0 ends in zeros, not in its first state. ONNX does not say so, but ONNX Runtime does it. */
static Value *zero_if_empty(const Cell *cell, Value *state) {
    Emitter *emitter = cell->emitter;
    if (!node_input(cell->node, LENGTHS)) return state;
    Value *lengths = emit_along(emitter, cell->node->inputs[LENGTHS], 0, 2);
    Value *has_steps = EMIT(emitter, greater, lengths, emit_number(emitter, lengths, 0));
    return EMIT(emitter, where, has_steps, state, emit_number(emitter, state, 0));
}

/* Gives this direction's outputs, last hidden state and last memory, each with an axis for the direction. */
static void run_direction(const Cell *cell, Value *x, Value **results) {
    Emitter *emitter = cell->emitter;
    const Node *node = cell->node;
    Sizes s = cell->sizes;
    Value *inputs = emit_product(emitter, x, emit_swap_last_two(emitter, own_part(cell, INPUT_WEIGHTS)));
    if (node_input(node, BIASES)) inputs = EMIT(emitter, add, inputs, gates(cell, own_part(cell, BIASES), 0, s.gates));

    Recurrence recurrence = {
        .sequences = {inputs},
        .backward = cell->direction || attribute_is(node, "direction", "", "reverse"),
        .step = advance,
        .context = cell,
    };
    if (node_input(node, LENGTHS))
        recurrence.sequences[1] = emit_cast(emitter, emit_indices(emitter, x, 0), node->inputs[LENGTHS]->type);
    int states = node->op == &op_lstm ? 2 : 1;
    for (int i = 0; i < states; i++)
        recurrence.states[i] = node_input(node, FIRST_HIDDEN + i)
                                   ? own_part(cell, FIRST_HIDDEN + i)
                                   : emit_zeros(emitter, inputs, SHAPE(s.batch, s.hidden));
    emit_recurrence(emitter, &recurrence);

    results[0] = emit_unsqueeze(emitter, recurrence.collected[0], 1U << 1);
    for (int i = 0; i < states; i++)
        results[1 + i] = emit_unsqueeze(emitter, zero_if_empty(cell, recurrence.states[i]), 1U << 0);
}

static bool recurrent_expand(Emitter *emitter, Node *node) {
    Sizes sizes = sizes_of(node);
    Value *x = emit_move_axis(emitter, node->inputs[DATA], sizes.batch_first ? 1 : 0, 0), *results[2][3] = {0};
    /* All sizes but the number of steps are spelled out. */
    EMIT(emitter, assume, emit_sizes(emitter, x, 1, 3));
    emit_pin_sizes(emitter, node->inputs[STATE_WEIGHTS]);
    for (int direction = 0; direction < sizes.directions; direction++)
        run_direction(&(Cell){.emitter = emitter, .node = node, .sizes = sizes, .direction = direction}, x,
                      results[direction]);

    for (int slot = 0; slot < node->output_count; slot++) {
        int axis = slot == 0 ? 1 : 0;
        Value *joined =
            emit_concat(emitter, (Value *[]){results[0][slot], results[1][slot]}, (int)sizes.directions, axis);
        emit_replace(emitter, node->outputs[slot],
                     sizes.batch_first ? emit_move_axis(emitter, joined, axis + 1, 0) : joined);
    }
    return true;
}

#define RECURRENT(title)                                                                                               \
    .name = (title), .traits = OP_MATMUL_OR_CONV | OP_EXPANDS_ALIKE,                                                   \
    .state_operands = SLOT(FIRST_HIDDEN) | SLOT(FIRST_CELL), .supports = recurrent_supports, .infer = recurrent_infer, \
    .work = recurrent_work, .expand = recurrent_expand, .upgrades = {{7, .dropped = {"output_sequence"}}}

/* Without gates, an error in the state compounds at every step. */
const OpDef op_rnn = {RECURRENT("RNN")};
const OpDef op_gru = {RECURRENT("GRU"), .amp = AMP_LOW};
const OpDef op_lstm = {RECURRENT("LSTM"), .amp = AMP_LOW};
