/* ONNX Runtime's Attention and MultiHeadAttention, spelled out as an exporter would, so that a file can hold them. */
#include "ops/define.h"

#include <float.h>

/* The operands of Attention, and of MultiHeadAttention. Both have the bias of the scores in the same slot. */
enum { INPUT, WEIGHTS, BIAS, MASK_INDEX, PAST };
enum { QUERY, KEY, VALUE, PROJECTION_BIAS, PADDING_MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, INDIRECTION };

/* Queries, keys and values are [batch, heads, tokens, size]. Those after them may be NULL. */
typedef struct {
    Value *queries, *keys, *values;
    Value *past_length, *mask, *bias;
} Operands;

static float filter_of(const Node *node) {
    return attribute_float(node, "mask_filter_value", -10000);
}

/* A vector holds where each sequence ends and then, if it is twice as long as the batch, where each starts. */
static Value *emit_within_bounds(Emitter *emitter, const Operands *operands) {
    Value *bounds = emit_cast(emitter, operands->mask, TYPE_I64), *batch = emit_sizes(emitter, operands->queries, 0, 1);
    Value *twice = EMIT(emitter, add, batch, batch), *zero = emit_ints(emitter, INTS(0));
    Value *ends = EMIT(emitter, slice, bounds, zero, batch);
    Value *last = EMIT(emitter, slice, bounds, EMIT(emitter, neg, batch), emit_ints(emitter, INTS(INT64_MAX)));
    Value *starts = EMIT(emitter, where, EMIT(emitter, equal, emit_sizes(emitter, bounds, 0, 1), twice), last, zero);

    Value *key = emit_indices(emitter, operands->keys, 2);
    Value *begun = EMIT(emitter, less_or_equal, emit_reshape_symbolic(emitter, starts, INTS(-1, 1, 1, 1)), key);
    return EMIT(emitter, and, begun, EMIT(emitter, less, key, emit_reshape_symbolic(emitter, ends, INTS(-1, 1, 1, 1))));
}

static Value *emit_unmasked(Emitter *emitter, const Operands *operands) {
    Value *mask = operands->mask;
    if (mask->shape.rank == 1) return emit_within_bounds(emitter, operands);
    if (mask->shape.rank != 2 && mask->shape.rank != 3)
        return emit_refuse(emitter, mask, "a mask whose rank is not 1, 2 or 3");

    Value *unmasked = EMIT(emitter, greater, mask, emit_number(emitter, mask, 0));
    if (mask->shape.rank == 3) return emit_unsqueeze(emitter, unmasked, 1U << 1);
    /* A single column hides nothing. */
    Value *is_column = EMIT(emitter, equal, emit_sizes(emitter, mask, 1, 2), emit_ints(emitter, INTS(1)));
    return emit_unsqueeze(emitter, EMIT(emitter, or, unmasked, is_column), 1U << 1 | 1U << 2);
}

/* A single query sees every key, even those of another sequence. */
static Value *emit_not_ahead(Emitter *emitter, const Operands *operands) {
    Value *query = emit_unsqueeze(emitter, emit_indices(emitter, operands->queries, 2), 1U << 1);
    if (operands->past_length) query = EMIT(emitter, add, query, operands->past_length);
    Value *is_single = EMIT(emitter, equal, emit_sizes(emitter, operands->queries, 2, 3), emit_ints(emitter, INTS(1)));
    return EMIT(emitter, or, EMIT(emitter, less_or_equal, emit_indices(emitter, operands->keys, 2), query), is_single);
}

/* What is added to the scores, or NULL. */
static Value *emit_score_bias(Emitter *emitter, const Node *node, const Operands *operands, const Value *scores) {
    Value *bias = NULL;
    if (operands->mask)
        bias = EMIT(emitter, where, emit_unmasked(emitter, operands), emit_number(emitter, scores, 0),
                    emit_number(emitter, scores, filter_of(node)));
    if (attribute_int(node, "unidirectional", 0))
        bias = EMIT(emitter, where, emit_not_ahead(emitter, operands), bias ? bias : emit_number(emitter, scores, 0),
                    emit_number(emitter, scores, -FLT_MAX));
    if (!operands->bias) return bias;
    Value *given = emit_widen(emitter, operands->bias);
    return bias ? EMIT(emitter, add, bias, given) : given;
}

static Value *emit_scaled(Emitter *emitter, const Node *node, Value *scores, Value *queries) {
    float scale = attribute_float(node, "scale", 0);
    if (scale) return emit_scale(emitter, scores, scale);
    Value *root = EMIT(emitter, sqrt, emit_cast(emitter, emit_sizes(emitter, queries, 3, 4), scores->type));
    return EMIT(emitter, div, scores, root);
}

static Value *emit_attention(Emitter *emitter, const Node *node, const Operands *operands) {
    Value *keys = emit_transpose(emitter, operands->keys, INTS(0, 1, 3, 2));
    Value *scores = emit_scaled(emitter, node, emit_product(emitter, operands->queries, keys), operands->queries);
    Value *bias = emit_score_bias(emitter, node, operands, scores);
    Value *weights = EMIT(emitter, softmax, bias ? EMIT(emitter, add, scores, bias) : scores);
    return emit_join_heads(
        emitter, EMIT(emitter, matmul, emit_cast(emitter, weights, operands->values->type), operands->values), UNKNOWN);
}

/* A mask that is a number of the op's own type, or is added in that type, must survive rounding. */
static const char *mask_may_overflow(const Node *node) {
    bool masks = node_input(node, node->op == &op_ms_attention ? MASK_INDEX : PADDING_MASK);
    if (masks && isinf(bf16_round(filter_of(node)))) return "the value of its mask would round to infinity in bf16";
    return node_input(node, SCORE_BIAS) ? "the bias of its scores would have to be bf16 too" : NULL;
}

/* Of a vector or a matrix. A weight is cut now, so that the file holds plain products. */
static Value *emit_columns(Emitter *emitter, Value *value, int64_t start, int64_t end) {
    int last = value->shape.rank - 1;
    if (!emitter->for_file || !value_is_constant(value) || last < 0 || start > end || end > value->shape.dims[last])
        return emit_slice_symbolic(emitter, value, -1, start, end);

    Arena scratch = {0};
    char *whole = arena_alloc(&scratch, constant_size(value->constant));
    constant_read(value->constant, whole);
    Layout from = layout_dense(value->type, &value->shape);
    from.shape.dims[last] = end - start;
    Tensor part;
    Value *columns = emit_constant(emitter, value->type, from.shape, &part);
    Layout to = layout_dense(value->type, &part.shape);
    if (!emitter->failed) layout_copy(part.data, &to, whole + (size_t)start * dtype_size(value->type), &from);
    arena_free(&scratch);
    return columns;
}

static void attention_define(Emitter *emitter, const Node *node, Value **results) {
    Value *weights = node->inputs[WEIGHTS], *past = node_input(node, PAST);
    if (attribute_int(node, "do_rotary", 0) || attribute_int(node, "past_present_share_buffer", 0))
        emit_refuse(emitter, weights, "do_rotary or past_present_share_buffer");
    if (weights->shape.rank != 2 || weights->guessed)
        emit_refuse(emitter, weights, "weights that are no matrix of a fixed shape");

    Ints widths = attribute_ints(node, "qkv_hidden_sizes");
    Value *parts[3];
    int64_t start = 0;
    for (int i = 0; i < COUNT_OF(parts); i++) {
        int64_t end = start + (widths.count == COUNT_OF(parts) ? MIN(widths.items[i], MAX_ELEMENTS)
                                                               : weights->shape.dims[1] / COUNT_OF(parts));
        parts[i] = EMIT(emitter, matmul, node->inputs[INPUT], emit_columns(emitter, weights, start, end));
        if (node_input(node, BIAS))
            parts[i] = EMIT(emitter, add, parts[i], emit_columns(emitter, node->inputs[BIAS], start, end));
        parts[i] = emit_split_heads(emitter, parts[i], attribute_int(node, "num_heads", 0), UNKNOWN);
        start = end;
    }

    Operands operands = {.queries = parts[0],
                         .keys = parts[1],
                         .values = parts[2],
                         .mask = node_input(node, MASK_INDEX),
                         .bias = node_input(node, SCORE_BIAS)};
    if (past || node_output(node, 1))
        results[1] = emit_concat(
            emitter, (Value *[]){emit_unsqueeze(emitter, parts[1], 1), emit_unsqueeze(emitter, parts[2], 1)}, 2, 0);
    if (past) {
        results[1] = emit_concat(emitter, (Value *[]){past, results[1]}, 2, 3);
        operands.keys = emit_squeeze(emitter, emit_slice_symbolic(emitter, results[1], 0, 0, 1), 1);
        operands.values = emit_squeeze(emitter, emit_slice_symbolic(emitter, results[1], 0, 1, 2), 1);
        operands.past_length = emit_sizes(emitter, past, 3, 4);
    }
    results[0] = emit_attention(emitter, node, &operands);
}

/* The queries, keys or values as [batch, tokens, width], out of [batch, tokens, heads, 2 or 3, size] if need be. */
static Value *emit_unpacked(Emitter *emitter, const Node *node, int slot) {
    int holder = slot;
    while (holder && !node_input(node, holder)) holder--;
    Value *operand = node->inputs[holder];
    if (operand->shape.rank == 5)
        return emit_reshape_symbolic(
            emitter, emit_slice_symbolic(emitter, operand, 3, slot - holder, slot - holder + 1), INTS(0, 0, -1));
    return holder == slot && operand->shape.rank != UNKNOWN
               ? operand
               : emit_refuse(emitter, operand, "its form of queries, keys and values");
}

static void multi_head_define(Emitter *emitter, const Node *node, Value **results) {
    Value *parts[3], *bias = node_input(node, PROJECTION_BIAS), *start = emit_ints(emitter, INTS(0));
    for (int slot = QUERY; slot <= VALUE; slot++) {
        parts[slot] = emit_unpacked(emitter, node, slot);
        /* The cache of cross-attention has its bias and its heads already. */
        if (parts[slot]->shape.rank == 4) continue;
        if (bias) {
            Value *end = EMIT(emitter, add, start, emit_sizes(emitter, parts[slot], 2, 3));
            parts[slot] = EMIT(emitter, add, parts[slot], EMIT(emitter, slice, bias, start, end));
            start = end;
        }
        parts[slot] = emit_split_heads(emitter, parts[slot], attribute_int(node, "num_heads", 0), UNKNOWN);
    }
    if (node_input(node, PAST_LENGTH) || node_input(node, INDIRECTION))
        emit_refuse(emitter, start, "a cache in a shared buffer");

    Operands operands = {.queries = parts[QUERY],
                         .keys = parts[KEY],
                         .values = parts[VALUE],
                         .mask = node_input(node, PADDING_MASK),
                         .bias = node_input(node, SCORE_BIAS)};
    if (node_input(node, PAST_KEY) && node_input(node, PAST_VALUE)) {
        operands.keys = emit_concat(emitter, (Value *[]){node->inputs[PAST_KEY], parts[KEY]}, 2, 2);
        operands.values = emit_concat(emitter, (Value *[]){node->inputs[PAST_VALUE], parts[VALUE]}, 2, 2);
        operands.past_length = emit_sizes(emitter, node->inputs[PAST_KEY], 2, 3);
    }
    results[0] = emit_attention(emitter, node, &operands);
    results[KEY] = operands.keys;
    results[VALUE] = operands.values;
}

#define ATTENTION(definition)                                                                                          \
    .amp = AMP_LOW, .traits = OP_MATMUL_OR_CONV, .addend_operands = SLOT(SCORE_BIAS),                                  \
    .why_replaced = mask_may_overflow, PRODUCT_DEFINED_BY(definition)
const OpDef op_ms_attention = {MICROSOFT("Attention"), ATTENTION(attention_define)};
const OpDef op_ms_multi_head_attention = {MICROSOFT("MultiHeadAttention"), ATTENTION(multi_head_define)};
