/* ONNX Runtime's GroupQueryAttention and RotaryEmbedding, on the standard's ops of those names. */
#include "ops/define.h"

/* Of [batch, heads, tokens, size]. The tables are the cosines and the sines, and `positions` broadcasts to
 * [batch, tokens]. */
static Value *emit_rotated(Emitter *emitter, Value *heads, Value *const *tables, Value *positions, bool interleaved) {
    Value *sizes[] = {emit_sizes(emitter, heads, 0, 1), emit_sizes(emitter, heads, 2, 3)};
    Value *each = EMIT(emitter, expand, positions, emit_concat(emitter, sizes, 2, 0));
    Node *rotary = BEGIN(emitter, rotary_embedding, heads, tables[0], tables[1], each);
    attribute_set_int(rotary, "interleaved", interleaved);
    attribute_set_int(rotary, "rotary_embedding_dim", 2 * tables[0]->shape.dims[1]);
    return emit_end(emitter, rotary);
}

static void rotary_define(Emitter *emitter, const Node *node, Value **results) {
    Value *x = node->inputs[0], *positions = node->inputs[1], *tables[] = {node->inputs[2], node->inputs[3]};
    if (attribute_int(node, "is_packed_batching", 0) || attribute_float(node, "scale", 1) != 1)
        emit_refuse(emitter, x, "is_packed_batching or scale");
    int64_t rotated = attribute_int(node, "rotary_embedding_dim", 0), heads = attribute_int(node, "num_heads", 0);
    if (rotated)
        for (int i = 0; i < COUNT_OF(tables); i++)
            tables[i] = emit_slice_symbolic(emitter, tables[i], 1, 0, rotated / 2);

    bool is_flat = x->shape.rank == 3;
    if (is_flat && heads)
        x = emit_split_heads(emitter, x, heads, UNKNOWN);
    else if (is_flat)
        x = emit_move_axis(emitter, emit_reshape_symbolic(emitter, x, INTS(0, 0, -1, 2 * tables[0]->shape.dims[1])), 2,
                           1);
    /* A single number is the position of the first token. */
    if (positions->shape.rank < 2) positions = EMIT(emitter, add, positions, emit_indices(emitter, x, 2));

    x = emit_rotated(emitter, x, tables, positions, attribute_int(node, "interleaved", 0));
    results[0] = is_flat ? emit_join_heads(emitter, x, UNKNOWN) : x;
}

const OpDef op_ms_rotary_embedding = {MICROSOFT("RotaryEmbedding"), .amp = AMP_GRAY, DEFINED_BY(rotary_define)};

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_POSITIONS,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITION_IDS,
    SCORE_BIAS,
    HEAD_SINK,
    KEY_SCALE,
    VALUE_SCALE,
    QUERY_NORM,
    KEY_NORM,
    QUERY_LENGTHS
};

typedef struct {
    Value *heads[3];  /* the new queries, keys and values, as [batch, heads, tokens, size] */
    bool borrows;     /* there are no new keys and values: the past is another layer's whole cache */
    Value *tokens;    /* how many are new; like the next two, a vector of one */
    Value *capacity;  /* of the past */
    Value *total;     /* the length of the longest sequence, with its new tokens */
    Value *is_prompt; /* all tokens are new */
    Value *lengths;   /* [batch, 1]: of each sequence, with its new tokens */
    Value *starts;    /* [batch, 1]: where its new tokens go */
} Step;

static void refuse_variants(Emitter *emitter, const Node *node) {
    if (node_input(node, HEAD_SINK) || attribute_int(node, "smooth_softmax", 0) > 0)
        emit_refuse(emitter, NULL, "a smoothed softmax");
    if (node_input(node, KEY_SCALE) || node_input(node, VALUE_SCALE) || attribute_int(node, "sliding_window_cache", 0))
        emit_refuse(emitter, NULL, "a quantised or sliding cache");
    if (node_input(node, QUERY_LENGTHS)) emit_refuse(emitter, NULL, "query_seqlens");
    if (attribute_int(node, "do_rotary", 0) && !(node_input(node, COSINES) && node_input(node, SINES)))
        emit_refuse(emitter, NULL, "do_rotary without its tables");
}

/* Of the keys or the values; NULL if it is left out. */
static Value *past_of(const Node *node, int slot) {
    return node_input(node, slot - KEY + PAST_KEY);
}

static bool decide_to_borrow(Emitter *emitter, const Node *node) {
    if (!past_of(node, KEY) || !past_of(node, VALUE)) return false;
    Value *new_keys = emit_sizes(emitter, node->inputs[KEY], 1, 2);
    return emit_decide(emitter, EMIT(emitter, equal, new_keys, emit_ints(emitter, INTS(0))));
}

static void emit_heads(Emitter *emitter, const Node *node, Step *step) {
    int64_t queries = MIN(attribute_int(node, "num_heads", 0), MAX_ELEMENTS),
            keys = MIN(attribute_int(node, "kv_num_heads", 0), MAX_ELEMENTS);
    Value *packed = node_input(node, KEY) && node_input(node, VALUE)
                        ? NULL
                        : emit_split_heads(emitter, node->inputs[QUERY], queries + 2 * keys, UNKNOWN);
    step->borrows = !packed && decide_to_borrow(emitter, node);

    int64_t first = 0;
    for (int slot = QUERY; slot <= VALUE; slot++) {
        int64_t count = slot == QUERY ? queries : keys;
        if (packed)
            step->heads[slot] = emit_slice_symbolic(emitter, packed, 1, first, first + count);
        else if (step->borrows && slot != QUERY)
            step->heads[slot] = emit_slice_symbolic(emitter, past_of(node, slot), 2, 0, 0);
        else
            step->heads[slot] = emit_split_heads(emitter, node->inputs[slot], count, UNKNOWN);
        first += count;
    }
}

static void emit_lengths(Emitter *emitter, const Node *node, Step *step) {
    Value *zero = emit_ints(emitter, INTS(0)), *last = emit_cast(emitter, node->inputs[LAST_POSITIONS], TYPE_I64);
    step->tokens = emit_sizes(emitter, node->inputs[QUERY], 1, 2);
    step->capacity = node_input(node, PAST_KEY) ? emit_sizes(emitter, node->inputs[PAST_KEY], 2, 3) : zero;
    step->total = emit_reshape_symbolic(emitter, emit_cast(emitter, node->inputs[TOTAL_LENGTH], TYPE_I64), INTS(1));
    step->lengths = EMIT(emitter, add, emit_reshape_symbolic(emitter, last, INTS(-1, 1)), emit_ints(emitter, INTS(1)));
    /* A prompt starts at 0, and may be padded on the right. */
    step->is_prompt = EMIT(emitter, equal, step->tokens, step->total);
    step->starts = EMIT(emitter, where, step->is_prompt, zero, EMIT(emitter, sub, step->lengths, step->tokens));
}

/* A prompt counts on from the first of them. */
static Value *emit_given_positions(Emitter *emitter, const Node *node, const Step *step) {
    Value *given = node->inputs[POSITION_IDS],
          *first = emit_slice_symbolic(emitter, emit_reshape_symbolic(emitter, given, INTS(-1)), 0, 0, 1);
    Value *counted = EMIT(emitter, add, first, emit_indices(emitter, node->inputs[QUERY], 1));
    return EMIT(emitter, where, step->is_prompt, counted, given);
}

static void emit_norms_and_rotation(Emitter *emitter, const Node *node, Step *step, Value *positions) {
    for (int slot = QUERY; slot <= (step->borrows ? QUERY : KEY); slot++) {
        Value **heads = &step->heads[slot];
        if (node_input(node, QUERY_NORM + slot)) {
            Node *norm = BEGIN(emitter, rms_normalization, *heads, node->inputs[QUERY_NORM + slot]);
            float shared = attribute_float(node, "qk_norm_epsilon", 1e-6F);
            attribute_set_float(norm, "epsilon",
                                attribute_float(node, slot == KEY ? "k_norm_epsilon" : "q_norm_epsilon", shared));
            *heads = emit_end(emitter, norm);
        }
        if (attribute_int(node, "do_rotary", 0) && !emitter->failed)
            *heads = emit_rotated(emitter, *heads, &node->inputs[COSINES], positions,
                                  attribute_int(node, "rotary_interleaved", 0));
    }
}

static Node *begin_attention(Emitter *emitter, const Node *node, int count, Value *const *operands, int result_count) {
    Node *attention = emit_begin_with_results(emitter, &op_attention, count, operands, result_count);
    if (attribute_float(node, "scale", 0)) attribute_set_float(attention, "scale", attribute_float(node, "scale", 0));
    attribute_set_float(attention, "softcap", attribute_float(node, "softcap", 0));
    return attention;
}

/* Whether the longest sequence ends with the new tokens, right after the past. */
static Value *emit_fills(Emitter *emitter, const Step *step) {
    return EMIT(emitter, equal, EMIT(emitter, add, step->capacity, step->tokens), step->total);
}

/* Whether to join the new tokens to the past by a Concat, which can grow in place and has a gradient. It cannot serve
 * a sequence that is shorter than it is said to be, so it is chosen only for those gains. */
static bool decide_to_append(Emitter *emitter, const Node *node, const Step *step) {
    const Model *model = emitter->graph->model;
    if (!(model->carries_state || model->needs_gradients) || step->borrows || !attribute_int(node, "causal", 1))
        return false;
    Value *fills = emit_fills(emitter, step);
    Value *is_alone = EMIT(emitter, equal, emit_sizes(emitter, node->inputs[QUERY], 0, 1), emit_ints(emitter, INTS(1)));
    return emit_decide(emitter, EMIT(emitter, and, fills, EMIT(emitter, or, is_alone, step->is_prompt)));
}

static void emit_appending(Emitter *emitter, const Node *node, const Step *step, Value **results) {
    Value *operands[] = {step->heads[QUERY],           step->heads[KEY],           step->heads[VALUE],
                         node_input(node, SCORE_BIAS), node_input(node, PAST_KEY), node_input(node, PAST_VALUE)};
    operands[QUERY] = emit_require(emitter, operands[QUERY], EMIT(emitter, equal, step->starts, step->capacity),
                                   "seqlens_k of a single sequence must be total_sequence_length - 1");
    Node *attention = begin_attention(emitter, node, COUNT_OF(operands), operands, 3);
    attribute_set_int(attention, "is_causal", 1);
    int64_t window = attribute_int(node, "local_window_size", -1);
    if (window > 0) attribute_set_int(attention, "left_window_size", window - 1);
    emit_end(emitter, attention);
    for (int slot = QUERY; slot <= VALUE; slot++) results[slot] = attention->outputs[slot];
}

/* With room for the longest sequence. */
static Value *emit_roomy(Emitter *emitter, const Step *step, Value *past) {
    if (emit_decide(emitter, EMIT(emitter, less_or_equal, step->total, step->capacity))) return past;
    Value *missing = EMIT(emitter, sub, EMIT(emitter, max, step->total, step->capacity), step->capacity);
    Value *pads = emit_concat(emitter, (Value *[]){emit_ints(emitter, INTS(0)), missing}, 2, 0);
    return EMIT(emitter, pad, past, pads, emit_number(emitter, past, 0), emit_ints(emitter, INTS(2)));
}

/* The past of each sequence, then its new tokens, then zeros. */
static Value *emit_present(Emitter *emitter, const Node *node, const Step *step, int slot) {
    Value *fresh = step->heads[slot], *past = past_of(node, slot);
    if (!past) past = emit_slice_symbolic(emitter, fresh, 2, 0, 0);
    bool grows = !step->borrows && emit_decide(emitter, emit_fills(emitter, step));

    Node *write = BEGIN(emitter, cache_write, grows ? past : emit_roomy(emitter, step, past), fresh,
                        step->borrows ? step->lengths : step->starts);
    attribute_set_int(write, "grows", grows);
    return emit_end(emitter, write);
}

static void emit_scattering(Emitter *emitter, const Node *node, const Step *step, Value **results) {
    Value *operands[4] = {step->heads[QUERY]};
    for (int slot = KEY; slot <= VALUE; slot++) {
        results[slot] = emit_present(emitter, node, step, slot);
        Value *cache = step->borrows ? past_of(node, slot) : results[slot];
        operands[slot] =
            EMIT(emitter, slice, cache, emit_ints(emitter, INTS(0)), step->total, emit_ints(emitter, INTS(2)));
    }

    int64_t size = attribute_int(node, "local_window_size", 0);
    KeyWindow window = {.behind = size > 0 ? size - 1 : OPEN, .ahead = attribute_int(node, "causal", 1) ? 0 : OPEN};
    Value *band = emit_band(emitter, operands[QUERY], operands[KEY], step->starts, step->lengths, window);
    Value *bias = node_input(node, SCORE_BIAS);
    operands[3] = bias ? EMIT(emitter, add, emit_cast(emitter, bias, TYPE_F32), band) : band;
    results[0] = emit_end(emitter, begin_attention(emitter, node, COUNT_OF(operands), operands, 1));
}

static void group_query_define(Emitter *emitter, const Node *node, Value **results) {
    Step step;
    refuse_variants(emitter, node);
    emit_heads(emitter, node, &step);
    emit_lengths(emitter, node, &step);
    bool appends = decide_to_append(emitter, node, &step);

    Value *positions =
        EMIT(emitter, add, appends ? step.capacity : step.starts, emit_indices(emitter, node->inputs[QUERY], 1));
    emit_norms_and_rotation(emitter, node, &step,
                            node_input(node, POSITION_IDS) ? emit_given_positions(emitter, node, &step) : positions);
    if (appends)
        emit_appending(emitter, node, &step, results);
    else
        emit_scattering(emitter, node, &step, results);
    results[0] = emit_join_heads(emitter, results[0], UNKNOWN);
}

const OpDef op_ms_group_query_attention = {
    MICROSOFT("GroupQueryAttention"),    .amp = AMP_LOW,
    .traits = OP_MATMUL_OR_CONV,         .shape_operands = SLOT(TOTAL_LENGTH),
    .addend_operands = SLOT(SCORE_BIAS), PRODUCT_DEFINED_BY(group_query_define),
};
