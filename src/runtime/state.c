/* Carried state. Most is copied after each run. A cache that an Append extends stays where it is, with room to grow. */
#include "runtime/state.h"

#include "runtime/lower.h"

void states_free(States *states) {
    for (int i = 0; i < states->count; i++) {
        pages_free(&states->items[i].pages);
        pages_free(&states->items[i].moved);
        pages_free(&states->items[i].spare);
        pages_free(&states->items[i].fetched);
    }
}

static const char *symbol_of(const Value *input, int axis) {
    return input->declared && input->declared->symbols ? input->declared->symbols[axis] : NULL;
}

const State *states_into(const States *states, int input) {
    for (int i = 0; i < states->count; i++)
        if (states->items[i].input == input) return &states->items[i];
    return NULL;
}

bool states_share_output(const States *states, const State *state) {
    for (int i = 0; i < states->count; i++)
        if (&states->items[i] != state && states->items[i].output == state->output) return true;
    return false;
}

/* The size that a symbol has in the inputs that are not carried; 0 if none has it. */
static int64_t size_named(const char *symbol, const States *states, const Graph *graph, const Tensor *inputs) {
    if (!symbol) return 0;
    for (int i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i];
        if (!inputs[i].type || !input->declared || input->declared->shape.rank != inputs[i].shape.rank) continue;
        for (int axis = 0; axis < inputs[i].shape.rank; axis++)
            if (symbol_of(input, axis) && !strcmp(symbol_of(input, axis), symbol) && !states_into(states, i))
                return inputs[i].shape.dims[axis];
    }
    return 0;
}

/* A size such as the batch is taken from the other inputs. One that they do not have is a length, and starts at 0. */
static bool start_at_zero(State *state, const States *states, const Graph *graph, const Tensor *inputs, Error *error) {
    const Value *input = graph->inputs.items[state->input];
    Shape shape = input->declared ? input->declared->shape : UNKNOWN_SHAPE;
    int lengths = 0;
    bool has_nameless = false;
    for (int axis = 0; axis < shape.rank; axis++) {
        if (shape.dims[axis] != UNKNOWN) continue;
        shape.dims[axis] = size_named(symbol_of(input, axis), states, graph, inputs);
        if (!shape.dims[axis]) lengths++;
        has_nameless |= !symbol_of(input, axis);
    }
    if (shape.rank == UNKNOWN || has_nameless || lengths > 1)
        return FAIL(error, "%s: the shape of the carried input \"%s\" is open, so it must be given for the first run",
                    graph->model->path, input->name);

    if (!shape_check(&shape, error)) return false;
    state->layout = layout_dense(state->type, &shape);
    if (!pages_reserve(&state->pages, layout_bytes(&state->layout), error)) return false;
    memset(state->pages.data, 0, layout_bytes(&state->layout));
    return true;
}

bool states_describe(States *states, const Graph *graph, Tensor *inputs, Error *error) {
    for (int i = 0; i < states->count; i++) {
        State *state = &states->items[i];
        if (inputs[state->input].type || (!state->filled && graph->inputs.items[state->input]->constant)) continue;
        if (!state->filled && !start_at_zero(state, states, graph, inputs, error)) return false;
        inputs[state->input] = (Tensor){state->type, state->layout.shape, state->pages.data};
    }
    return true;
}

/* The caller's own input, or the state as it lies. */
static Layout layout_of(const State *state, const Tensor *input) {
    bool is_own = input->data == state->pages.data && shape_equal(&input->shape, &state->layout.shape);
    return is_own ? state->layout : layout_dense(input->type, &input->shape);
}

static bool prepare(State *state, const Node *append, Tensor *input, KernelTarget target, Error *error) {
    if (!input->type) return true;
    Layout present = layout_of(state, input);
    Layout wanted = append ? append_layout(append, &input->shape) : layout_dense(input->type, &input->shape);
    Shape capacity = append ? append_capacity(append) : input->shape;
    size_t size = (size_t)shape_count(&capacity) * dtype_size(wanted.type);
    bool has_room = input->data == state->pages.data && size <= state->pages.size;
    if (layout_lies_as(&present, &wanted) && (has_room || !append)) {
        if (has_room && append) pages_free(&state->moved);
        return true;
    }

    Pages fresh = {0};
    if (!pages_reserve(&fresh, size, error)) return false;
    if (!schedule_copy_now(fresh.data, &wanted, input->data, &present, target, error)) {
        pages_free(&fresh);
        return false;
    }

    /* The same numbers in more room are the same state, and a large cache is then never held twice. */
    bool is_same = input->data == state->pages.data && shape_equal(&present.shape, &state->layout.shape) &&
                   present.type == wanted.type;
    Pages *place = is_same ? &state->pages : &state->moved;
    pages_free(place);
    *place = fresh;
    if (is_same) state->layout = wanted;
    input->data = fresh.data;
    return true;
}

bool states_prepare(States *states, const Node *const *appends, Tensor *inputs, KernelTarget target, Error *error) {
    for (int i = 0; i < states->count; i++) {
        State *state = &states->items[i];
        if (!prepare(state, appends ? appends[state->input] : NULL, &inputs[state->input], target, error)) return false;
    }
    return true;
}

/* A merged decoder gives a tensor with a batch of 0 for a cache that it has not changed. That could be no input beside
 * the others, unlike a vector that has become empty. */
static bool is_placeholder(const Tensor *result, const Tensor *input) {
    enum { CACHE_RANK = 4 };
    return input->type && result->shape.rank == CACHE_RANK && input->shape.rank == CACHE_RANK &&
           !result->shape.dims[0] && input->shape.dims[0] && result->shape.dims[2] == 1;
}

static const Tensor *next_input(const State *state, const Tensor *inputs, const Tensor *results) {
    const Tensor *result = &results[state->output], *input = &inputs[state->input];
    return is_placeholder(result, input) ? input : result;
}

static Pages *next_pages(State *state) {
    if (state->next == IN_MOVED) return &state->moved;
    return state->next == IN_SPARE ? &state->spare : &state->pages;
}

static bool stage(State *state, const Node *append, const Tensor *input, const Tensor *next, Error *error) {
    const void *data = append ? input->data : next->data;
    state->next = IN_SPARE;
    if (data && data == state->pages.data) state->next = IN_PAGES;
    if (data && data == state->moved.data) state->next = IN_MOVED;
    state->next_layout = append ? append_layout(append, &next->shape) : layout_dense(next->type, &next->shape);
    if (state->next != IN_SPARE) return true;
    if (next->type != state->type)
        return FAIL(error, "a carried output is %s, and its input is %s", dtype_name(next->type),
                    dtype_name(state->type));

    if (!pages_reserve(&state->spare, tensor_bytes(next), error)) return false;
    if (next->data && tensor_bytes(next)) memmove(state->spare.data, next->data, tensor_bytes(next));
    return true;
}

bool states_stage(States *states, const Node *const *appends, const Tensor *inputs, Tensor *results, Error *error) {
    for (int i = 0; i < states->count; i++) {
        State *state = &states->items[i];
        const Node *append = appends ? appends[state->input] : NULL;
        const Tensor *next = next_input(state, inputs, results);
        if (!stage(state, append, &inputs[state->input], next, error)) return false;
        if (append) results[state->output] = (Tensor){state->type, next->shape, NULL};
    }
    return true;
}

/* Results may be views of the old pages, so those stay until the next run. */
void states_commit(States *states) {
    for (int i = 0; i < states->count; i++) {
        State *state = &states->items[i];
        if (state->next == NOWHERE) continue;
        Pages fresh = *next_pages(state);
        *next_pages(state) = state->pages;
        state->pages = fresh;
        state->next = IN_PAGES;
        state->layout = state->next_layout;
        state->filled = true;
    }
}

bool state_fetch(State *state, Tensor *result, Error *error) {
    Layout dense = layout_dense(result->type, &result->shape);
    if (!pages_reserve(&state->fetched, layout_bytes(&dense), error) ||
        !schedule_copy_now(state->fetched.data, &dense, next_pages(state)->data, &state->next_layout,
                           (KernelTarget){.threads = 1}, error))
        return false;
    result->data = state->fetched.data;
    return true;
}
