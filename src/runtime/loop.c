/* ONNX's Loop: runs the body's program until the count or the condition ends it. */
#include "ops/common.h"
#include "runtime/internal.h"

enum { COUNT, CONDITION, FIRST_CARRIED };

typedef LIST(Tensor) Collected;

static bool read_flag(const Tensor *tensor, int64_t fallback, int64_t *value, Error *error) {
    if (tensor->type && (tensor->type == TYPE_SEQUENCE || shape_count(&tensor->shape) != 1))
        return FAIL(error, "its count and its condition must be single numbers");
    *value = tensor->type ? tensor_get_int(tensor, 0) : fallback;
    return true;
}

static bool stack(const Collected *slices, const Value *declared, Tensor *out, Arena *arena, Error *error) {
    /* After no iteration, only what inference found can tell the type. */
    Tensor first =
        slices->count
            ? slices->items[0]
            : (Tensor){declared->type,
                       declared->guessed || !shape_is_known(&declared->shape) ? SCALAR_SHAPE : declared->shape, NULL};
    if (!slices->count && declared->declared && shape_is_known(&declared->declared->shape))
        first.shape = declared->declared->shape;
    *out = (Tensor){first.type, SHAPE(slices->count), NULL};
    bool ok = dtype_size(first.type) || FAIL(error, "it can only collect tensors of a known type");
    for (int axis = 0; ok && axis < first.shape.rank; axis++)
        ok = shape_append(&out->shape, first.shape.dims[axis], error);
    for (int i = 0; ok && i < slices->count; i++)
        ok = (slices->items[i].type == first.type && shape_equal(&slices->items[i].shape, &first.shape)) ||
             FAIL(error, "what it collects changes its shape in iteration %d", i);
    if (!ok || !tensor_allocate(out, arena, error)) return false;
    tensors_concat(out, slices->items, slices->count, 1);
    return true;
}

/* The body's results lie in its buffer, which its next run overwrites, so each is copied out. */
static bool iterate(const Discovery *loop, Tensor *state, Collected *collected, Arena *own, Arena *arena,
                    Error *error) {
    int carried = loop->node->input_count - FIRST_CARRIED;
    Results results;
    if (!program_plan(loop->body, state, error) || !program_run(loop->body, state, own, &results, error)) return false;
    Tensor *copies = NEW_ARRAY(own, Tensor, results.count);
    for (int i = 0; i < results.count; i++) {
        if (!tensor_clone(&copies[i], &results.items[i], results.items[i].type, i <= carried ? own : arena, error))
            return false;
        if (i <= carried)
            state[CONDITION + i] = copies[i];
        else
            PUSH(arena, collected[i - carried - 1], copies[i]);
    }
    return true;
}

bool loop_run(const Discovery *loop, const Tensor *in, const Tensor *captures, Tensor *out, Arena *arena,
              Error *error) {
    const Node *node = loop->node;
    const Graph *body = attribute_graph(node, "body");
    int carried = node->input_count - FIRST_CARRIED, scans = node->output_count - carried;
    if (!body || carried < 0 || scans < 0 || body->inputs.count != node->input_count ||
        body->sink->input_count != node->output_count + 1)
        return FAIL(error, "its body does not fit its inputs and outputs");
    int64_t limit = 0, going = 0, iteration = 0;
    Tensor *state = NEW_ARRAY(arena, Tensor, node->input_count + loop->captures.count);
    Collected *collected = NEW_ARRAY(arena, Collected, scans);
    for (int i = 0; i < node->input_count + loop->captures.count; i++)
        state[i] = i < node->input_count ? in[i] : captures[i - node->input_count];
    state[COUNT] = (Tensor){TYPE_I64, SCALAR_SHAPE, &iteration};
    if (!in[CONDITION].type) state[CONDITION] = (Tensor){TYPE_BOOL, SCALAR_SHAPE, arena_copy(arena, &(bool){true}, 1)};
    /* An iteration reads only what the one before it made, so two arenas take turns. */
    Arena turns[2] = {0};
    bool ok = read_flag(&in[COUNT], INT64_MAX, &limit, error) && read_flag(&state[CONDITION], 1, &going, error);
    for (; ok && going && iteration < limit; iteration++) {
        arena_free(&turns[iteration % 2]);
        ok = iterate(loop, state, collected, &turns[iteration % 2], arena, error) &&
             read_flag(&state[CONDITION], 1, &going, error);
    }
    for (int i = 0; ok && i < carried; i++)
        ok = tensor_clone(&out[i], &state[FIRST_CARRIED + i], state[FIRST_CARRIED + i].type, arena, error);
    for (int i = 0; ok && i < scans; i++)
        ok = stack(&collected[i], body->sink->inputs[1 + carried + i], &out[carried + i], arena, error);
    arena_free(&turns[0]);
    arena_free(&turns[1]);
    return ok;
}
