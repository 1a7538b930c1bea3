/* Scan: runs its body once for each slice of its sequences.
 *
 * The operands, and the body's inputs, are the states and then the sequences. The body gives the next states, and then
 * one slice of each sequence that is collected. */
#include "base/layout.h"
#include "ops/common.h"
#include "ops/emit.h"

static int count_states(const Node *scan) {
    return scan->input_count - (int)clamp(attribute_int(scan, "num_scan_inputs", 0), 0, scan->input_count);
}

/* An entry of one of the lists of axes or directions. */
static int64_t flag(const Node *scan, const char *list, int index) {
    Ints flags = attribute_ints(scan, list);
    return index < flags.count ? flags.items[index] : 0;
}

static Layout without_axis(Layout layout, int axis) {
    layout.shape.rank--;
    for (; axis < layout.shape.rank; axis++) {
        layout.shape.dims[axis] = layout.shape.dims[axis + 1];
        layout.strides[axis] = layout.strides[axis + 1];
    }
    return layout;
}

/* Opset 8's Scan also runs over a batch, and has the lengths as its first operand. */
enum { FIRST_UNBATCHED = 9 };

static Shape scan_input_shape(const Node *scan, int slot) {
    const Shape *shape = input_shape(scan, slot);
    int sequence = slot - count_states(scan), axis;
    if (graph_opset(scan->graph) < FIRST_UNBATCHED) return UNKNOWN_SHAPE;
    if (sequence < 0) return *shape;
    if (!axis_check(flag(scan, "scan_input_axes", sequence), shape->rank, &axis, &(Error){0})) return UNKNOWN_SHAPE;
    return without_axis((Layout){.shape = *shape}, axis).shape;
}

static int scan_feedback(const Node *scan, int body_input) {
    return body_input < count_states(scan) ? body_input : UNKNOWN;
}

static int scan_result_rank(const Node *scan, int slot) {
    const Graph *body = attribute_graph(scan, "body");
    if (!body || body->sink->input_count != scan->output_count || graph_opset(scan->graph) < FIRST_UNBATCHED)
        return UNKNOWN;
    int rank = body->sink->inputs[slot]->shape.rank;
    if (slot < count_states(scan)) return rank;
    return rank == UNKNOWN || rank == MAX_RANK ? UNKNOWN : rank + 1;
}

/* A tensor that is read or written a slice at a time. */
typedef struct {
    Layout slice;   /* the first one */
    int64_t stride; /* from each to the next */
    void *data;
} Track;

static Track track_of(const Tensor *tensor, int axis, bool backward) {
    Layout whole = layout_dense(tensor->type, &tensor->shape);
    Track track = {.slice = without_axis(whole, axis),
                   .stride = backward ? -whole.strides[axis] : whole.strides[axis],
                   .data = tensor->data};
    if (backward) track.slice.offset = (tensor->shape.dims[axis] - 1) * whole.strides[axis];
    return track;
}

typedef struct {
    const Node *node;
    int states;
    int64_t steps;
    Tensor *inputs;        /* of the body; the slices keep their memory */
    Track *read, *written; /* by slot */
    Arena *arena;
    Arena turns[2]; /* for the states, of which an iteration reads only the last */
    Error *error;
} Scanner;

static bool open_sequence(Scanner *scan, int slot, const Tensor *sequence) {
    int index = slot - scan->states, axis;
    if (sequence->type == TYPE_SEQUENCE) return FAIL(scan->error, "it scans tensors");
    if (!axis_check(flag(scan->node, "scan_input_axes", index), sequence->shape.rank, &axis, scan->error)) return false;
    if (index && sequence->shape.dims[axis] != scan->steps) return FAIL(scan->error, "its sequences differ in length");
    scan->steps = sequence->shape.dims[axis];
    scan->read[slot] = track_of(sequence, axis, flag(scan->node, "scan_input_directions", index));
    scan->inputs[slot].shape = scan->read[slot].slice.shape;
    return tensor_allocate(&scan->inputs[slot], scan->arena, scan->error);
}

static bool open_collection(const Scanner *scan, int slot, const Tensor *slice, Tensor *out) {
    int index = slot - scan->states, axis;
    *out = (Tensor){.type = slice->type, .shape = slice->shape};
    if (!dtype_size(slice->type)) return FAIL(scan->error, "it can only collect tensors of a known type");
    if (!shape_append(&out->shape, 0, scan->error) ||
        !axis_check(flag(scan->node, "scan_output_axes", index), out->shape.rank, &axis, scan->error))
        return false;
    for (int later = axis; later < slice->shape.rank; later++) out->shape.dims[later + 1] = slice->shape.dims[later];
    out->shape.dims[axis] = scan->steps;

    if (!tensor_allocate(out, scan->arena, scan->error)) return false;
    scan->written[slot] = track_of(out, axis, flag(scan->node, "scan_output_directions", index));
    return true;
}

static bool collect(const Scanner *scan, int slot, const Tensor *slice) {
    Track *track = &scan->written[slot];
    if (slice->type != track->slice.type || !shape_equal(&slice->shape, &track->slice.shape))
        return FAIL(scan->error, "what it collects changes its shape");
    Layout dense = layout_dense(slice->type, &slice->shape);
    layout_copy(track->data, &track->slice, slice->data, &dense);
    track->slice.offset += track->stride;
    return true;
}

static bool iterate(Scanner *scan, const BodyRunner *body, int64_t step, Tensor *out) {
    for (int slot = scan->states; slot < scan->node->input_count; slot++) {
        Track *track = &scan->read[slot];
        Layout dense = layout_dense(track->slice.type, &track->slice.shape);
        layout_copy(scan->inputs[slot].data, &dense, track->data, &track->slice);
        track->slice.offset += track->stride;
    }

    Arena *own = &scan->turns[step % 2];
    const Tensor *outputs;
    arena_free(own);
    if (!body->run(body, scan->inputs, own, &outputs, scan->error)) return false;
    for (int slot = scan->states; slot < scan->node->output_count; slot++)
        if ((!step && !open_collection(scan, slot, &outputs[slot], &out[slot])) || !collect(scan, slot, &outputs[slot]))
            return false;
    for (int slot = 0; slot < scan->states; slot++)
        if (!tensor_clone(&scan->inputs[slot], &outputs[slot], outputs[slot].type, own, scan->error)) return false;
    return true;
}

static bool scan_all(Scanner *scan, const BodyRunner *runner, const Tensor *in, Tensor *out) {
    const Node *node = scan->node;
    for (int slot = scan->states; slot < node->input_count; slot++)
        if (!open_sequence(scan, slot, &in[slot])) return false;
    for (int64_t step = 0; step < scan->steps; step++)
        if (!iterate(scan, runner, step, out)) return false;

    for (int slot = 0; slot < scan->states; slot++)
        if (!tensor_clone(&out[slot], &scan->inputs[slot], scan->inputs[slot].type, scan->arena, scan->error))
            return false;
    if (scan->steps) return true;
    for (int slot = scan->states; slot < node->output_count; slot++) {
        Tensor slice = value_expected_tensor(attribute_graph(node, "body")->sink->inputs[slot]);
        if (!open_collection(scan, slot, &slice, &out[slot])) return false;
    }
    return true;
}

static bool scan_run(const Node *node, const BodyRunner *runner, const Tensor *in, Tensor *out, Arena *arena,
                     Error *error) {
    const Graph *body = attribute_graph(node, "body");
    Scanner scan = {
        .node = node,
        .states = count_states(node),
        .inputs = arena_copy(arena, in, (size_t)node->input_count * sizeof *in),
        .read = NEW_ARRAY(arena, Track, node->input_count),
        .written = NEW_ARRAY(arena, Track, node->output_count),
        .arena = arena,
        .error = error,
    };
    if (!body || scan.states == node->input_count || node->output_count < scan.states ||
        body->inputs.count != node->input_count || body->sink->input_count != node->output_count)
        return FAIL(error, "its body does not fit its inputs and outputs");

    bool ok = scan_all(&scan, runner, in, out);
    arena_free(&scan.turns[0]);
    arena_free(&scan.turns[1]);
    return ok;
}

static bool has_no_lengths(const Node *node) {
    const Graph *body = attribute_graph(node, "body");
    return !node_input(node, 0) && body && body->inputs.count == node->input_count - 1;
}

/* The old form becomes a Scan over the batch, around a Scan with the old body. */
static void nest_in_batch(Emitter *emitter, Node *node) {
    int count = node->input_count - 1;
    Graph *old_body = attribute_graph(node, "body"), *batch = graph_create(node->graph->model, node, NULL);
    batch->name = "batch";
    for (int slot = 0; slot < count; slot++) {
        node_set_input(node, slot, node->inputs[slot + 1]);
        Value *item = graph_add_value(batch, emitter->for_file ? model_fresh_name(batch->model, "item") : "item");
        item->type = node->inputs[slot] ? node->inputs[slot]->type : TYPE_UNKNOWN;
        graph_add_input(batch, item);
    }
    node_truncate_inputs(node, count);

    Emitter inside = *emitter;
    inside.graph = batch;
    inside.before = NULL;
    Node *inner = emit_begin_with_results(&inside, &op_scan, count, batch->inputs.items, node->output_count);
    attribute_set(inner, (Attribute){.name = "body", .kind = ATTRIBUTE_GRAPH, .graph = old_body});
    old_body->owner = inner;
    attribute_set_int(inner, "num_scan_inputs", attribute_int(node, "num_scan_inputs", 0));
    if (attribute_ints(node, "directions").items)
        attribute_set_ints(inner, "scan_input_directions", attribute_ints(node, "directions"));
    for (int slot = 0; slot < node->output_count; slot++) {
        if (slot && emitter->for_file) inner->outputs[slot]->name = model_fresh_name(batch->model, inner->name);
        graph_add_output(batch, inner->outputs[slot]);
    }

    attribute_set(node, (Attribute){.name = "body", .kind = ATTRIBUTE_GRAPH, .graph = batch});
    attribute_set_int(node, "num_scan_inputs", count);
}

const OpDef op_scan = {
    .name = "Scan",
    .control =
        {
            .input_shape = scan_input_shape,
            .result_rank = scan_result_rank,
            .feedback = scan_feedback,
            .run = scan_run,
        },
    .upgrades = {{FIRST_UNBATCHED, .dropped = {"directions"}, nest_in_batch, has_no_lengths}},
};
