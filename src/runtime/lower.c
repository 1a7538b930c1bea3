/* Needs: a graph of known shapes. Guarantees: steps that compute it.
 *
 * A gap is lowered for each set of sizes, and the steps around it only once. They meet at values whose shapes stay:
 * a gap reads those where they lie, and copies the ones that it makes to places that are kept for them. */
#include "runtime/lowering.h"

#include <limits.h>

static bool varies(const Lowered *lowered, const Value *value) {
    return lowered->rebinder && lowered->rebinder->varies[value->id];
}

static bool is_reached(const Lowered *lowered, const Node *node) {
    return lowered->rebinder && lowered->rebinder->reached[node->id];
}

/* Whether a result of a gap is read outside the gaps. An Append stays where it is. */
static bool leaves_gaps(const Lowered *lowered, const Value *value) {
    if (!value || varies(lowered, value) || node_appends(value->producer)) return false;
    EACH_USE (use, value)
        if (!is_reached(lowered, use->node)) return true;
    return false;
}

/* Keeps the node's operands until the gap has run, and finds places for the results that leave it. */
static void leave_room(Lowering *lowering, const Node *node) {
    Lowered *lowered = lowering->lowered;
    for (int slot = 0; slot < node->input_count; slot++) {
        Storage *storage = node->inputs[slot] ? view_slot(lowered, node->inputs[slot])->storage : NULL;
        if (storage && storage->owner) storage->last = lowered->steady.steps.count;
    }

    for (int slot = 0; slot < node->output_count; slot++) {
        const Value *result = node->outputs[slot];
        bool is_alias = node->op->view || lower_is_widening(lowering, node);
        if (leaves_gaps(lowered, result))
            view_allocate_for(lowering, result);
        else if (result && is_alias) /* so that its readers keep the memory beneath it */
            view_bind(lowering, result, *view_slot(lowered, node->inputs[0]));
        else if (node_appends(node))
            view_bind(lowering, result,
                      (View){view_of(lowering, node->inputs[0]).storage, append_layout(node, &result->shape)});
    }
    views_release(lowering, node);
}

static void leave_gap(Lowering *lowering, const Node *first, const Node *end) {
    Lowered *lowered = lowering->lowered;
    Gap *gap = NEW(&lowered->steady.arena, Gap);
    *gap = (Gap){.first = first, .end = end, .schedule = &lowered->sized};
    for (const Node *node = first; node != end; node = node->next) leave_room(lowering, node);
    schedule_add_gap(&lowered->steady, gap);
    PUSH(&lowered->steady.arena, lowered->gaps, gap);
}

/* A result may be the next run's input, by when the sizes have changed, and their weights and inputs are gone. */
static bool goes_with_the_sizes(const Lowered *lowered, const Storage *storage) {
    for (int i = 0; i < lowered->rebinder->given_count; i++)
        if (storage == &lowered->inputs[i]) return false;
    return storage->kind != STORAGE_PLANNED;
}

/* The results are dense, but for those that grow in place. */
static bool lower_output(Lowering *lowering, int slot) {
    Lowered *lowered = lowering->lowered;
    const Node *sink = lowered->graph->sink;
    const Value *value = sink->inputs[slot];
    View *view = &lowered->outputs[slot];
    *view = view_of(lowering, value);
    if (value->type == TYPE_SEQUENCE || node_grows_into_output(value->producer, slot)) return true;

    const Node *reader = value->producer ? value->producer : sink;
    bool ok = view_dense(lowering, reader, value, view);
    if (ok && varies(lowered, value) && goes_with_the_sizes(lowered, view->storage)) {
        Layout dense = layout_dense(value->type, &value->shape);
        View copy = view_allocate(lowering, &dense);
        ok = view_copy(lowering, reader, *view, &copy);
        *view = copy;
    }
    return ok || FAIL_IN(lowering->error, "%s: output \"%s\"", lowered->graph->model->path, value->name);
}

/* Those that vary, or the others. */
static bool lower_outputs(Lowering *lowering, bool varying) {
    Lowered *lowered = lowering->lowered;
    const Node *sink = lowered->graph->sink;
    for (int slot = 0; slot < sink->input_count; slot++)
        if (varies(lowered, sink->inputs[slot]) == varying && !lower_output(lowering, slot)) return false;

    for (int slot = 0; slot < sink->input_count; slot++) {
        const Value *value = sink->inputs[slot];
        bool is_placed = varies(lowered, value) == varying;
        Storage *storage = is_placed ? lowered->outputs[slot].storage : view_slot(lowered, value)->storage;
        if (storage && storage->owner == lowering->schedule) storage->last = INT_MAX;
    }
    return true;
}

static void bind_input(Lowering *lowering, int index) {
    const Lowered *lowered = lowering->lowered;
    const Value *input = lowered->graph->inputs.items[index];
    const Node *append = lowered->appends ? lowered->appends[index] : NULL;
    Layout layout = append ? append_layout(append, &input->shape) : layout_dense(input->type, &input->shape);
    view_bind(lowering, input, (View){&lowered->inputs[index], layout});
}

bool lower_graph(Lowered *lowered, Error *error) {
    const Graph *graph = lowered->graph;
    Arena *arena = &graph->model->arena;
    Lowering lowering = {.lowered = lowered, .schedule = &lowered->steady, .error = error};
    lowered->fixed = graph_find_fixed_values(graph, arena);
    lowered->steady_values = graph_find_steady_values(graph, arena);
    lowered->views = NEW_ARRAY(arena, View *, graph->model->value_count);
    lowered->inputs = NEW_ARRAY(arena, Storage, graph->inputs.count);
    lowered->outputs = NEW_ARRAY(arena, View, graph->sink->input_count);
    for (int i = 0; i < graph->inputs.count; i++) {
        lowered->inputs[i].kind = STORAGE_GIVEN;
        bind_input(&lowering, i);
    }

    for (const Node *first = graph->first, *end; first; first = end) {
        bool reached = is_reached(lowered, first);
        end = first;
        while (end && is_reached(lowered, end) == reached) end = end->next;
        if (reached)
            leave_gap(&lowering, first, end);
        else if (!lower_nodes(&lowering, first, end))
            return false;
    }
    if (!lower_outputs(&lowering, false)) return false;
    schedule_plan_memory(&lowered->steady);

    /* What varies among the outputs may need copies, after everything else. */
    if (lowered->rebinder) leave_gap(&lowering, NULL, NULL);
    return true;
}

typedef struct {
    const Value *value;
    View place;
} Exit;

static bool fill_gap(Lowering *lowering, Gap *gap) {
    Lowered *lowered = lowering->lowered;
    LIST(Exit) exits = {0};
    for (const Node *node = gap->first; node != gap->end; node = node->next) {
        for (int slot = 0; slot < node->output_count; slot++) {
            const Value *result = node->outputs[slot];
            if (!result) continue;
            View *view = view_slot(lowered, result);
            if (leaves_gaps(lowered, result)) PUSH(&lowered->sized.arena, exits, (Exit){result, *view});
            view->storage = NULL;
        }
    }

    bool ok = lower_nodes(lowering, gap->first, gap->end);
    for (int i = 0; i < exits.count; i++) {
        const Exit *leaving = &exits.items[i];
        View *view = view_slot(lowered, leaving->value);
        ok = ok && view_copy(lowering, leaving->value->producer, *view, &leaving->place);
        *view = leaving->place;
    }
    return ok;
}

bool lower_gaps(Lowered *lowered, Error *error) {
    Schedule *schedule = &lowered->sized;
    Lowering lowering = {.lowered = lowered, .schedule = schedule, .error = error};
    for (int i = 0; i < lowered->graph->inputs.count; i++)
        if (varies(lowered, lowered->graph->inputs.items[i])) bind_input(&lowering, i);

    for (int i = 0; i < lowered->gaps.count; i++) {
        Gap *gap = lowered->gaps.items[i];
        int start = schedule->steps.count;
        if (!(gap->first ? fill_gap(&lowering, gap) : lower_outputs(&lowering, true))) return false;
        gap->steps = (Range){start, schedule->steps.count - start};
    }
    schedule_plan_memory(schedule);
    return true;
}

static size_t scratch_stride(const Lowered *lowered) {
    return thread_scratch_stride(MAX(lowered->steady.thread_scratch_size, lowered->sized.thread_scratch_size));
}

/* The buffer holds the threads' scratch, then the storages of each schedule. */
static size_t steady_offset(const Lowered *lowered) {
    return scratch_stride(lowered) * (size_t)lowered->target.threads;
}

static size_t sized_offset(const Lowered *lowered) {
    return steady_offset(lowered) + align_up(lowered->steady.buffer_size, STORAGE_ALIGNMENT);
}

size_t lowered_buffer_size(const Lowered *lowered) {
    return sized_offset(lowered) + lowered->sized.buffer_size;
}

void lowered_bind_buffer(Lowered *lowered, char *buffer) {
    char *steady_buffer = buffer + steady_offset(lowered);
    if (steady_buffer != lowered->steady_buffer) schedule_bind_buffer(&lowered->steady, steady_buffer);
    lowered->steady_buffer = steady_buffer;
    schedule_bind_buffer(&lowered->sized, buffer + sized_offset(lowered));

    /* The last run may have had them elsewhere. */
    for (int slot = 0; slot < lowered->graph->sink->input_count; slot++) {
        Storage *storage = lowered->outputs[slot].storage;
        if (storage->owner == &lowered->steady) storage->data = steady_buffer + storage->offset;
    }
}

bool lowered_run(const Lowered *lowered, char *buffer, bool profiling, Error *error) {
    return schedule_run(&lowered->steady, (ThreadScratch){buffer, scratch_stride(lowered)}, profiling, error);
}
