/* Attention and RotaryEmbedding. Attention is spelled out here, and fused again like any exporter's spelling. */
#include "ops/common.h"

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
    return emit_move_axis(emitter, EMIT(emitter, reshape, value, emit_ints(emitter, INTS(ANY, ANY, heads, size))), 2,
                          1);
}

static Value *join_heads(Emitter *emitter, const Node *node, Value *value) {
    const Shape *shape = &node->outputs[0]->shape;
    if (shape->rank == 4) return value;
    return EMIT(emitter, reshape, emit_move_axis(emitter, value, 1, 2),
                emit_ints(emitter, INTS(ANY, ANY, shape->dims[2])));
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

/* The positions along an axis of the scores, counted from `first`. */
static Value *emit_positions(Emitter *emitter, Value *scores, int axis, Value *first) {
    Value *end = EMIT(emitter, add, first, emit_sizes(emitter, scores, axis, axis + 1));
    return EMIT(emitter, range, first, end, emit_ints(emitter, INTS(1)));
}

static Value *emit_valid_lengths(Emitter *emitter, const Node *node) {
    return EMIT(emitter, reshape, node->inputs[VALID_LENGTHS], emit_ints(emitter, INTS(-1, 1, 1, 1)));
}

/* Where each query stands among the keys: the queries come after the past, or are the last of the valid keys. */
static Value *query_positions(Emitter *emitter, const Node *node, Value *scores) {
    Value *past = node_input(node, PAST_KEY);
    Value *first = past ? emit_sizes(emitter, past, 2, 3) : emit_ints(emitter, INTS(0));
    Value *positions = emit_unsqueeze(emitter, emit_positions(emitter, scores, 2, first), 1U << 1);
    if (past || !node_input(node, VALID_LENGTHS)) return positions;
    return EMIT(emitter, add, positions,
                EMIT(emitter, sub, emit_valid_lengths(emitter, node), emit_sizes(emitter, scores, 2, 3)));
}

/* `bias` may be NULL. */
static Value *hide_unless(Emitter *emitter, Value *visible, Value *bias, const Value *scores) {
    return EMIT(emitter, where, visible, bias ? bias : emit_number(emitter, scores, 0),
                emit_number(emitter, scores, -INFINITY));
}

/* The keys past the end of a short mask are hidden. */
static Value *mask_as_bias(Emitter *emitter, const Node *node, Value *scores) {
    Value *mask = node->inputs[MASK];
    Value *bias =
        mask->type == TYPE_BOOL ? hide_unless(emitter, mask, NULL, scores) : emit_cast(emitter, mask, scores->type);
    int64_t missing = scores->shape.dims[3] - mask->shape.dims[mask->shape.rank - 1];
    if (missing <= 0) return bias;
    return EMIT(emitter, pad, bias, emit_ints(emitter, INTS(0, missing)), emit_number(emitter, scores, -INFINITY),
                emit_ints(emitter, INTS(-1)));
}

/* What is added to the scores: 0 where a key is visible and -inf where it is not. NULL if all are. */
static Value *attention_bias(Emitter *emitter, const Node *node, Value *scores) {
    Value *bias = node_input(node, MASK) ? mask_as_bias(emitter, node, scores) : NULL;
    Value *key = emit_positions(emitter, scores, 3, emit_ints(emitter, INTS(0)));
    Value *query = query_positions(emitter, node, scores);

    /* A negative size leaves that side of the window open. */
    int64_t left = attribute_int(node, "left_window_size", -1);
    int64_t right = attribute_int(node, "is_causal", 0) ? 0 : attribute_int(node, "right_window_size", -1);
    if (left >= 0) {
        Value *behind = EMIT(emitter, sub, query, key);
        bias = hide_unless(emitter, EMIT(emitter, less_or_equal, behind, emit_ints(emitter, INTS(left))), bias, scores);
    }
    if (right >= 0) {
        Value *earliest = right ? EMIT(emitter, sub, key, emit_ints(emitter, INTS(right))) : key;
        bias = hide_unless(emitter, EMIT(emitter, less_or_equal, earliest, query), bias, scores);
    }
    if (node_input(node, VALID_LENGTHS))
        bias = hide_unless(emitter, EMIT(emitter, less, key, emit_valid_lengths(emitter, node)), bias, scores);
    return bias;
}

/* The queries that see no key. NULL where there can be none: causality alone always leaves the first key. */
static Value *blind_queries(Emitter *emitter, const Node *node, Value *bias) {
    if (!node_input(node, MASK) && !node_input(node, VALID_LENGTHS) && attribute_int(node, "left_window_size", -1) < 0)
        return NULL;
    if (emitter->failed) return NULL;
    Value *largest = emit_reduce(emitter, &op_reduce_max, bias, 1U << (bias->shape.rank - 1));
    return EMIT(emitter, equal, largest, emit_number(emitter, largest, -INFINITY));
}

/* `rows` may be NULL. */
static Value *zero_rows(Emitter *emitter, Value *rows, Value *value) {
    return rows ? EMIT(emitter, where, rows, emit_number(emitter, value, 0), value) : value;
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

    /* A blind query attends to all, so that no NaN arises, forward or backward; then its result is zeroed. */
    Value *bias = attention_bias(emitter, node, scores), *blind = blind_queries(emitter, node, bias);
    Value *weights =
        EMIT(emitter, softmax, bias ? EMIT(emitter, add, capped, zero_rows(emitter, blind, bias)) : capped);
    Value *result = EMIT(emitter, matmul, emit_cast(emitter, weights, v->type), v);
    emit_replace(emitter, node->outputs[0], join_heads(emitter, node, zero_rows(emitter, blind, result)));
    if (!node_output(node, 3)) return true;

    Value *stages[] = {scores, capped, bias ? EMIT(emitter, add, capped, bias) : capped,
                       zero_rows(emitter, blind, weights)};
    emit_replace(emitter, node->outputs[3], stages[attribute_int(node, "qk_matmul_output_mode", 0) & 3]);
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
