/* A batch of large pictures goes through a chain of layers a few pictures at a time, so that what one layer writes is
 * still in the cache for the next. The chain is lowered once for each slice, with its values' batch made smaller. */
#include "runtime/lowering.h"

/* About what a few cores' second level and their share of the third hold beside the weights. */
enum { CACHED = 2 << 20, MOST_SLICES = 64, PICTURE_RANK = 4 };

typedef struct {
    Value *value;
    View whole;
    int uses; /* by the chain */
} Border;

typedef struct {
    const Node *first, *end;
    int64_t batch, rows; /* in all; in a slice */
    Values results;
    LIST(Border) entries, exits;
} Chain;

static bool is_steady(const Lowering *lowering, const Value *value) {
    return lowering->lowered->steady_values[value->id];
}

static bool is_batch(const Value *value, int64_t batch) {
    return value->shape.rank == PICTURE_RANK && value->shape.dims[0] == batch && shape_count(&value->shape);
}

static bool treats_pictures_apart(const Lowering *lowering, const Node *node, int64_t batch) {
    KernelSpec spec = {0};
    if (!node->op->lower || node->output_count != 1 || !is_batch(node->outputs[0], batch) ||
        is_steady(lowering, node->outputs[0]) || !node->op->lower(node, &spec))
        return false;
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *operand = node->inputs[slot];
        if (!operand) continue;
        bool is_weight = spec.kind == KERNEL_CONV && slot;
        bool broadcasts =
            spec.kind == KERNEL_MAP && (operand->shape.rank < PICTURE_RANK || operand->shape.dims[0] == 1);
        bool is_shared = is_weight || broadcasts || spec.kind == KERNEL_REDUCE;
        if (is_steady(lowering, operand) ? !is_shared : is_weight || !is_batch(operand, batch)) return false;
    }
    return spec.kind == KERNEL_CONV || spec.kind == KERNEL_MAP || spec.kind == KERNEL_POOL ||
           (spec.kind == KERNEL_REDUCE && !(spec.axes & 1)) || (spec.kind == KERNEL_CONCAT && spec.axis);
}

static int64_t bytes_of(const Value *value) {
    return shape_count(&value->shape) * (int64_t)dtype_size(value->type);
}

/* A layer whose weights outweigh a picture gains more from reading them once for the whole batch. */
static bool gains_from_slices(const Node *node, int64_t batch) {
    if (node->op != &op_conv) return false;
    const int64_t bytes = MAX(bytes_of(node->inputs[0]), bytes_of(node->outputs[0]));
    return bytes > CACHED && bytes / batch > bytes_of(node->inputs[1]);
}

static const Node *next_kernel(const Node *node, const Node *end) {
    do node = node->next;
    while (node != end && node->joins);
    return node;
}

/* What the nodes of one kernel say to slices. */
typedef struct {
    bool fits, gains;
    int64_t largest; /* result, in bytes */
} Verdict;

static Verdict judge_kernel(const Lowering *lowering, const Node *first, const Node *end, int64_t batch) {
    Verdict verdict = {.fits = true};
    for (const Node *node = first; node && node != end; node = node->next) {
        if (!treats_pictures_apart(lowering, node, batch)) return (Verdict){0};
        verdict.gains |= gains_from_slices(node, batch);
        verdict.largest = MAX(verdict.largest, bytes_of(node->outputs[0]));
    }
    return verdict;
}

/* It ends after the last layer that gains, if there are two. `*searched` gets the first node that is worth another
 * search. */
static Chain find_chain(const Lowering *lowering, const Node *first, const Node *end, const Node **searched) {
    const Value *result = node_output(first, 0);
    Chain chain = {.first = first, .end = first, .batch = result && result->shape.rank > 0 ? result->shape.dims[0] : 0};
    if (chain.batch < 2) return chain;

    int64_t largest = chain.batch;
    int layers = 0;
    for (const Node *start = first; start != end; start = *searched) {
        *searched = next_kernel(start, end);
        const Verdict verdict = judge_kernel(lowering, start, *searched, chain.batch);
        if (!verdict.fits) break;
        largest = MAX(largest, verdict.largest);
        if (verdict.gains && ++layers > 1) chain.end = *searched;
    }
    chain.rows = MAX(CACHED / (largest / chain.batch), divide_up(chain.batch, MOST_SLICES));
    return chain;
}

static void add_entry(Lowering *lowering, Chain *chain, Value *value, Table *places, Arena *arena) {
    void **place = table_slot_bytes(places, arena, &value->id, sizeof value->id);
    if (!*place) {
        int index = PUSH(arena, chain->entries, (Border){.value = value, .whole = view_of(lowering, value)});
        *place = arena_copy(arena, &index, sizeof index);
    }
    chain->entries.items[*(int *)*place].uses++;
}

/* False if so much leaves the chain, as for a backward pass, that copying it would cost more than the slices save. */
static bool find_borders(Lowering *lowering, Chain *chain, Arena *arena) {
    bool *inside = NEW_ARRAY(arena, bool, chain->first->graph->model->node_count);
    for (const Node *node = chain->first; node && node != chain->end; node = node->next) inside[node->id] = true;

    Table places = {0};
    int64_t made = 0, leaving = 0;
    for (const Node *node = chain->first; node && node != chain->end; node = node->next) {
        for (int slot = 0; slot < node->input_count; slot++) {
            Value *operand = node->inputs[slot];
            if (operand && !is_steady(lowering, operand) && !(operand->producer && inside[operand->producer->id]))
                add_entry(lowering, chain, operand, &places, arena);
        }
        Value *result = node->outputs[0];
        bool leaves = false;
        EACH_USE (use, result) leaves |= !inside[use->node->id];
        if (leaves) PUSH(arena, chain->exits, (Border){.value = result});
        PUSH(arena, chain->results, result);
        made += node->next && node->next->joins ? 0 : bytes_of(result);
        leaving += leaves ? bytes_of(result) : 0;
    }
    return 3 * leaving <= made;
}

static View slice_of(View whole, Range rows) {
    whole.layout.shape.dims[0] = rows.count;
    whole.layout.offset += rows.first * whole.layout.strides[0];
    return whole;
}

static void resize_chain(Lowering *lowering, const Chain *chain, Range rows) {
    for (int i = 0; i < chain->results.count; i++) chain->results.items[i]->shape.dims[0] = rows.count;
    for (int i = 0; i < chain->entries.count; i++) {
        const Border *entry = &chain->entries.items[i];
        entry->value->shape.dims[0] = rows.count;
        *view_slot(lowering->lowered, entry->value) = slice_of(entry->whole, rows);
    }
}

static void hold_entries(const Lowering *lowering, const Chain *chain, int64_t passes) {
    for (int i = 0; i < chain->entries.count; i++) {
        const Border *entry = &chain->entries.items[i];
        if (entry->whole.storage->owner == lowering->schedule)
            entry->whole.storage->readers_left += (int)passes * entry->uses;
    }
}

static bool lower_slice(Lowering *lowering, const Chain *chain, Range rows) {
    resize_chain(lowering, chain, rows);
    bool ok = lower_kernels(lowering, chain->first, chain->end);
    for (int i = 0; ok && i < chain->exits.count; i++) {
        const Border *exit = &chain->exits.items[i];
        const View place = slice_of(exit->whole, rows);
        ok = view_copy(lowering, exit->value->producer, view_of(lowering, exit->value), &place);
    }
    return ok;
}

static bool lower_chain(Lowering *lowering, const Chain *chain) {
    const int64_t slices = divide_up(chain->batch, chain->rows);
    for (int i = 0; i < chain->exits.count; i++) {
        Border *exit = &chain->exits.items[i];
        const Layout layout = layout_channels_last(exit->value->type, &exit->value->shape);
        exit->whole = view_allocate(lowering, &layout);
    }

    /* Each pass releases them once, and none may be the last reader. */
    hold_entries(lowering, chain, slices);
    bool ok = true;
    for (int64_t i = 0; ok && i < slices; i++)
        ok = lower_slice(lowering, chain, range_part((Range){0, chain->batch}, slices, i));
    hold_entries(lowering, chain, -1);

    resize_chain(lowering, chain, (Range){0, chain->batch});
    for (int i = 0; i < chain->exits.count; i++)
        view_bind(lowering, chain->exits.items[i].value, chain->exits.items[i].whole);
    return ok;
}

bool lower_nodes(Lowering *lowering, const Node *first, const Node *end) {
    if (lowering->lowered->reference) return lower_kernels(lowering, first, end);
    while (first != end) {
        const Node *searched = next_kernel(first, end);
        Arena scratch = {0};
        Chain chain = find_chain(lowering, first, end, &searched);
        const bool is_sliced =
            chain.end != first && chain.rows < chain.batch && find_borders(lowering, &chain, &scratch);
        const bool ok = is_sliced ? lower_chain(lowering, &chain) : lower_kernels(lowering, first, searched);
        arena_free(&scratch);
        if (!ok) return false;
        first = is_sliced ? chain.end : searched;
    }
    return true;
}
