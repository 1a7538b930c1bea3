/* Attention and RotaryEmbedding. Attention is spelled out here, for gradients and for any other result that is wanted.
 * Causality, windows and lengths stay one node, a Band, which reaches the kernel as they are. */
#include "ops/common.h"
#include "ops/define.h"

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, VALID_LENGTHS };

/* An operand as [batch, heads, tokens, size], whether it comes so or as [batch, tokens, heads * size]. */
static bool heads_shape(const Node *node, int slot, const char *attribute, Shape *shape, Error *error) {
    const Shape *in = input_shape(node, slot);
    int64_t heads = attribute_int(node, attribute, 0);
    *shape = *in;
    if (!node_require_rank(node, slot, 3, 4, error)) return false;
    if (in->rank == 4) return true;
    if (heads < 1 || in->dims[2] % heads)
        return FAIL(error, "%s, %" PRId64 ", does not divide %s", attribute, heads, shape_text(in).text);
    *shape = SHAPE(in->dims[0], heads, in->dims[1], in->dims[2] / heads);
    return true;
}

/* In a Reshape, this keeps the size that the axis has. */
enum { ANY = 0 };

/* The expansions rest on the number and size of the heads, so this states both, even where that changes nothing. They
 * hold for any batch and any number of tokens. */
static Value *split_heads(Emitter *emitter, const Node *node, int slot, const char *attribute) {
    Shape shape;
    Value *value = node->inputs[slot];
    if (!heads_shape(node, slot, attribute, &shape, emitter->error)) return value;
    int64_t heads = shape.dims[1], size = shape.dims[3];
    if (value->shape.rank == 4) return EMIT(emitter, reshape, value, emit_ints(emitter, INTS(ANY, heads, ANY, size)));
    return emit_split_heads(emitter, value, heads, size);
}

static Value *join_heads(Emitter *emitter, const Node *node, Value *value) {
    const Shape *shape = &node->outputs[0]->shape;
    return shape->rank == 4 ? value : emit_join_heads(emitter, value, shape->dims[2]);
}

/* Keys and values include the past. */
static bool attention_shapes(const Node *node, Shape *shapes, Error *error) {
    for (int slot = QUERY; slot <= VALUE; slot++) {
        if (!heads_shape(node, slot, slot ? "kv_num_heads" : "q_num_heads", &shapes[slot], error)) return false;
        if (slot == QUERY || !node_input(node, slot - KEY + PAST_KEY)) continue;
        if (!node_require_rank(node, slot - KEY + PAST_KEY, 4, 4, error)) return false;
        shapes[slot].dims[2] += input_shape(node, slot - KEY + PAST_KEY)->dims[2];
    }
    const int64_t *q = shapes[QUERY].dims, *k = shapes[KEY].dims, *v = shapes[VALUE].dims;
    return (k[0] == q[0] && v[0] == q[0] && k[1] && q[1] % k[1] == 0 && v[1] == k[1] && v[2] == k[2] && k[3] == q[3]) ||
           FAIL(error, "queries %s, keys %s and values %s do not fit", shape_text(&shapes[QUERY]).text,
                shape_text(&shapes[KEY]).text, shape_text(&shapes[VALUE]).text);
}

static bool attention_infer(Node *node, Error *error) {
    Shape shapes[3];
    if (!attention_shapes(node, shapes, error) ||
        (node_input(node, MASK) && !node_require_rank(node, MASK, 1, 4, error)))
        return false;

    const int64_t *q = shapes[QUERY].dims, size = shapes[VALUE].dims[3];
    if (!shape_check(&SHAPE(q[1], size), error)) return false;
    set_shape(node, 0,
              input_shape(node, QUERY)->rank == 4 ? SHAPE(q[0], q[1], q[2], size) : SHAPE(q[0], q[2], q[1] * size));
    set_shape(node, 1, shapes[KEY]);
    set_shape(node, 2, shapes[VALUE]);
    set_shape(node, 3, SHAPE(q[0], q[1], q[2], shapes[KEY].dims[2]));
    return true;
}

static double attention_work(const Node *node) {
    Shape shapes[3];
    if (!attention_shapes(node, shapes, &(Error){0})) return 0;
    return (double)shape_span(&shapes[QUERY], 0, 3) * (double)shapes[KEY].dims[2] *
           (double)(shapes[KEY].dims[3] + shapes[VALUE].dims[3]);
}

/* Gives the present keys or values, and returns them with one copy for each head of the queries. */
static Value *with_past(Emitter *emitter, Node *node, int slot, int64_t heads) {
    Value *value = split_heads(emitter, node, slot, "kv_num_heads"), *past = node_input(node, slot - KEY + PAST_KEY);
    if (past) value = emit_concat(emitter, (Value *[]){past, value}, 2, 2);
    emit_replace(emitter, node_output(node, slot), value);
    const int64_t *dims = value->shape.dims;
    if (dims[1] == heads || emitter->failed) return value;

    Value *repeated = EMIT(emitter, expand, emit_unsqueeze(emitter, value, 1U << 2),
                           emit_ints(emitter, INTS(1, 1, heads / dims[1], 1, 1)));
    Value *sizes[] = {emit_sizes(emitter, value, 0, 1), emit_ints(emitter, INTS(heads)),
                      emit_sizes(emitter, value, 2, 4)};
    Node *merge = BEGIN(emitter, reshape, repeated, emit_concat(emitter, sizes, COUNT_OF(sizes), 0));
    attribute_set_int(merge, "allowzero", 1);
    return emit_end(emitter, merge);
}

/* The keys past the end of a short mask are hidden. */
static Value *mask_as_bias(Emitter *emitter, const Node *node, Value *scores) {
    Value *mask = node->inputs[MASK], *hidden = emit_number(emitter, scores, -INFINITY);
    Value *bias = mask->type == TYPE_BOOL ? EMIT(emitter, where, mask, emit_number(emitter, scores, 0), hidden)
                                          : emit_cast(emitter, mask, scores->type);
    /* A plan holds for other sizes only while the mask is as long as the keys, or as much too short. */
    Value *missing = EMIT(emitter, sub, emit_sizes(emitter, scores, 3, 4),
                          emit_sizes(emitter, mask, mask->shape.rank - 1, mask->shape.rank));
    Value *zero = emit_ints(emitter, INTS(0));
    if (emit_decide(emitter, EMIT(emitter, less_or_equal, missing, zero))) return bias;
    return EMIT(emitter, pad, bias, emit_concat(emitter, (Value *[]){zero, missing}, 2, 0), hidden,
                emit_ints(emitter, INTS(-1)));
}

/* NULL if it would hide nothing. The queries come after the past, or are the last of the valid keys. */
static Value *band_of(Emitter *emitter, const Node *node, Value *queries, Value *keys) {
    KeyWindow window = {
        .behind = attribute_int(node, "left_window_size", OPEN),
        .ahead = attribute_int(node, "is_causal", 0) ? 0 : attribute_int(node, "right_window_size", OPEN),
    };
    Value *past = node_input(node, PAST_KEY), *lengths = node_input(node, VALID_LENGTHS);
    if (window.behind < 0 && window.ahead < 0 && !lengths) return NULL;

    Value *starts = past ? emit_sizes(emitter, past, 2, 3) : emit_ints(emitter, INTS(0));
    if (!past && lengths) starts = EMIT(emitter, sub, lengths, emit_sizes(emitter, queries, 2, 3));
    return emit_band(emitter, queries, keys, starts, lengths, window);
}

static Value *emit_masked(Emitter *emitter, const Node *node, Value *scores, Value *band) {
    if (node_input(node, MASK)) scores = EMIT(emitter, add, scores, mask_as_bias(emitter, node, scores));
    return band ? EMIT(emitter, add, scores, emit_cast(emitter, band, scores->type)) : scores;
}

/* Causality alone always leaves the first key. */
static bool may_hide_all(const Node *node) {
    return node_input(node, MASK) || node_input(node, VALID_LENGTHS) ||
           attribute_int(node, "left_window_size", OPEN) >= 0;
}

static bool attention_expand(Emitter *emitter, Node *node) {
    Value *q = split_heads(emitter, node, QUERY, "q_num_heads"), *k = with_past(emitter, node, KEY, q->shape.dims[1]),
          *v = with_past(emitter, node, VALUE, q->shape.dims[1]);
    double scale = attribute_float(node, "scale", 1 / sqrtf((float)q->shape.dims[3])),
           cap = attribute_float(node, "softcap", 0);
    Value *scores = emit_scale(emitter, emit_product(emitter, q, emit_swap_last_two(emitter, k)), scale);
    if (emitter->failed) return true;
    Value *capped =
        cap > 0 ? emit_scale(emitter, EMIT(emitter, tanh, emit_scale(emitter, scores, 1 / cap)), cap) : scores;

    Value *masked = emit_masked(emitter, node, capped, band_of(emitter, node, q, k));
    Node *softmax = BEGIN(emitter, softmax, masked);
    attribute_set_int(softmax, HIDDEN_ROWS_TO_ZERO, may_hide_all(node));
    Value *weights = emit_end(emitter, softmax);
    Value *result = EMIT(emitter, matmul, emit_cast(emitter, weights, v->type), v);
    emit_replace(emitter, node->outputs[0], join_heads(emitter, node, result));

    Value *stages[] = {scores, capped, masked, weights};
    emit_replace(emitter, node_output(node, 3), stages[attribute_int(node, "qk_matmul_output_mode", 0) & 3]);
    return true;
}

const OpDef op_attention = {
    .name = "Attention",
    .amp = AMP_LOW,
    .traits = OP_MATMUL_OR_CONV | OP_EXPANDS_ALIKE,
    .precise_operands = SLOT(MASK),
    .infer = attention_infer,
    .work = attention_work,
    .expand = attention_expand,
};

static int64_t rotated_size(const Node *node, const Shape *heads) {
    return attribute_int(node, "rotary_embedding_dim", 0) ? attribute_int(node, "rotary_embedding_dim", 0)
                                                          : heads->dims[3];
}

static bool rotary_infer(Node *node, Error *error) {
    Shape heads;
    int table_rank = node_input(node, 3) ? 2 : 3;
    if (!heads_shape(node, 0, "num_heads", &heads, error) ||
        !node_require_rank(node, 1, table_rank, table_rank, error) ||
        !node_require_rank(node, 2, table_rank, table_rank, error) ||
        (node_input(node, 3) && !node_require_rank(node, 3, 2, 2, error)))
        return false;
    int64_t size = rotated_size(node, &heads);
    return (size >= 0 && size % 2 == 0 && size <= heads.dims[3] && infer_like_input(node, error)) ||
           FAIL(error, "cannot rotate %" PRId64 " of %" PRId64 " features", size, heads.dims[3]);
}

/* The cosines or sines of each token, shaped to broadcast over the heads. */
static Value *rotary_table(Emitter *emitter, const Node *node, int slot, int64_t half) {
    Value *table =
        node_input(node, 3) ? emit_gather(emitter, node->inputs[slot], node->inputs[3], 0) : node->inputs[slot];
    table = emit_slice(emitter, emit_widen(emitter, table), 2, 0, half, 1);
    return emit_unsqueeze(emitter, table, 1U << 1);
}

static bool rotary_expand(Emitter *emitter, Node *node) {
    Value *x = emit_widen(emitter, split_heads(emitter, node, 0, "num_heads"));
    const int64_t *dims = x->shape.dims, size = rotated_size(node, &x->shape), half = size / 2;
    bool interleaved = attribute_int(node, "interleaved", 0);
    Value *cosine = rotary_table(emitter, node, 1, half), *sine = rotary_table(emitter, node, 2, half);
    Value *real = interleaved ? emit_slice(emitter, x, 3, 0, size, 2) : emit_slice(emitter, x, 3, 0, half, 1);
    Value *imaginary = interleaved ? emit_slice(emitter, x, 3, 1, size, 2) : emit_slice(emitter, x, 3, half, size, 1);
    Value *turned[] = {EMIT(emitter, sub, EMIT(emitter, mul, cosine, real), EMIT(emitter, mul, sine, imaginary)),
                       EMIT(emitter, add, EMIT(emitter, mul, sine, real), EMIT(emitter, mul, cosine, imaginary))};
    if (interleaved)
        for (int i = 0; i < 2; i++) turned[i] = emit_unsqueeze(emitter, turned[i], 1U << 4);
    Value *parts[] = {
        EMIT(emitter, reshape, emit_concat(emitter, turned, 2, -1), emit_ints(emitter, INTS(ANY, ANY, ANY, size))),
        emit_slice(emitter, x, 3, size, dims[3], 1)};
    emit_replace(emitter, node->outputs[0],
                 join_heads(emitter, node, emit_concat(emitter, parts, size < dims[3] ? 2 : 1, 3)));
    return true;
}

const OpDef op_rotary_embedding = {.name = "RotaryEmbedding",
                                   .amp = AMP_GRAY,
                                   .traits = OP_EXPANDS_ALIKE,
                                   .infer = rotary_infer,
                                   .expand = rotary_expand};
