/* Loop: runs its body until the count or the condition ends it.
 *
 * The operands, and the body's inputs, are a count, a condition and the carried values. The body gives the next
 * condition, the next carried values, and the values that are collected over all iterations. */
#include "ops/common.h"

enum { COUNT, CONDITION, FIRST_CARRIED };

static int count_carried(const Node *loop) {
    return loop->input_count - FIRST_CARRIED;
}

static Shape loop_input_shape(const Node *loop, int slot) {
    return loop->inputs[slot]->shape;
}

static int loop_feedback(const Node *loop, int body_input) {
    (void)loop;
    return body_input == COUNT ? UNKNOWN : body_input - CONDITION;
}

static int loop_result_rank(const Node *loop, int slot) {
    const Graph *body = attribute_graph(loop, "body");
    if (!body || body->sink->input_count != loop->output_count + 1) return UNKNOWN;

    int rank = body->sink->inputs[slot + 1]->shape.rank;
    const Value *initial = node_input(loop, FIRST_CARRIED + slot);
    if (initial) return initial->shape.rank == rank ? rank : UNKNOWN;
    return rank == UNKNOWN || rank == MAX_RANK ? UNKNOWN : rank + 1;
}

typedef LIST(Tensor) Collected;

static bool read_scalar(const Tensor *tensor, int64_t fallback, int64_t *value, Error *error) {
    if (tensor->type && (tensor->type == TYPE_SEQUENCE || shape_count(&tensor->shape) != 1))
        return FAIL(error, "its count and its condition must be single numbers");
    *value = tensor->type ? tensor_get_int(tensor, 0) : fallback;
    return true;
}

static bool stack(const Collected *slices, const Value *value, Tensor *out, Arena *arena, Error *error) {
    Tensor first = slices->count ? slices->items[0] : value_expected_tensor(value);
    if (!dtype_size(first.type)) return FAIL(error, "it can only collect tensors of a known type");
    for (int i = 0; i < slices->count; i++)
        if (slices->items[i].type != first.type || !shape_equal(&slices->items[i].shape, &first.shape))
            return FAIL(error, "what it collects changes its shape in iteration %d", i);

    *out = (Tensor){.type = first.type, .shape = SHAPE(slices->count)};
    for (int axis = 0; axis < first.shape.rank; axis++)
        if (!shape_append(&out->shape, first.shape.dims[axis], error)) return false;
    if (!tensor_allocate(out, arena, error)) return false;
    tensors_concat(out, slices->items, slices->count, 1);
    return true;
}

typedef struct {
    const Node *node;
    const BodyRunner *body;
    Tensor *inputs;       /* of the next iteration */
    Collected *collected; /* by result, from the first that is not carried */
    Arena *arena;
    Arena turns[2]; /* an iteration reads only what the one before it made, so these take turns */
    Error *error;
} Iteration;

/* The body's next run overwrites its results, so each is copied out. */
static bool iterate(const Iteration *loop, Arena *own) {
    const Tensor *outputs;
    if (!loop->body->run(loop->body, loop->inputs, own, &outputs, loop->error)) return false;

    int fed_back = 1 + count_carried(loop->node);
    for (int i = 0; i < fed_back; i++)
        if (!tensor_clone(&loop->inputs[CONDITION + i], &outputs[i], outputs[i].type, own, loop->error)) return false;
    for (int i = fed_back; i <= loop->node->output_count; i++) {
        Tensor slice;
        if (!tensor_clone(&slice, &outputs[i], outputs[i].type, loop->arena, loop->error)) return false;
        PUSH(loop->arena, loop->collected[i - fed_back], slice);
    }
    return true;
}

static bool iterate_to_end(Iteration *loop, const Tensor *count) {
    int64_t limit;
    if (!read_scalar(count, INT64_MAX, &limit, loop->error)) return false;

    int64_t *iteration = NEW(loop->arena, int64_t);
    loop->inputs[COUNT] = (Tensor){.type = TYPE_I64, .shape = SCALAR_SHAPE, .data = iteration};
    for (;; ++*iteration) {
        int64_t goes_on;
        if (!read_scalar(&loop->inputs[CONDITION], 1, &goes_on, loop->error)) return false;
        if (!goes_on || *iteration >= limit) return true;

        Arena *own = &loop->turns[*iteration % 2];
        arena_free(own);
        if (!iterate(loop, own)) return false;
    }
}

static bool give_results(const Iteration *loop, const Graph *body, Tensor *out) {
    int carried = count_carried(loop->node);
    for (int slot = 0; slot < carried; slot++) {
        const Tensor *last = &loop->inputs[FIRST_CARRIED + slot];
        if (!tensor_clone(&out[slot], last, last->type, loop->arena, loop->error)) return false;
    }
    for (int slot = carried; slot < loop->node->output_count; slot++)
        if (!stack(&loop->collected[slot - carried], body->sink->inputs[1 + slot], &out[slot], loop->arena,
                   loop->error))
            return false;
    return true;
}

static bool loop_run(const Node *node, const BodyRunner *runner, const Tensor *in, Tensor *out, Arena *arena,
                     Error *error) {
    static const bool yes = true;
    const Graph *body = attribute_graph(node, "body");
    int carried = count_carried(node);
    if (!body || carried < 0 || node->output_count < carried || body->inputs.count != node->input_count ||
        body->sink->input_count != node->output_count + 1)
        return FAIL(error, "its body does not fit its inputs and outputs");

    Iteration loop = {
        .node = node,
        .body = runner,
        .inputs = arena_copy(arena, in, (size_t)node->input_count * sizeof *in),
        .collected = NEW_ARRAY(arena, Collected, node->output_count - carried),
        .arena = arena,
        .error = error,
    };
    if (!in[CONDITION].type) loop.inputs[CONDITION] = (Tensor){TYPE_BOOL, SCALAR_SHAPE, (void *)&yes};

    bool ok = iterate_to_end(&loop, &in[COUNT]) && give_results(&loop, body, out);
    arena_free(&loop.turns[0]);
    arena_free(&loop.turns[1]);
    return ok;
}

const OpDef op_loop = {
    .name = "Loop",
    .aliases = "while while_loop",
    .control =
        {
            .input_shape = loop_input_shape,
            .result_rank = loop_result_rank,
            .feedback = loop_feedback,
            .run = loop_run,
        },
};
