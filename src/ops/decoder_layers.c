/* The layers that ONNX has added for decoders, beside attention: linear attention and its convolution, the products of
 * a mixture of experts, and GeGLU. */
#include "ops/define.h"
#include "ops/recurrence.h"

#include <math.h>
#include <string.h>

static void geglu_define(Emitter *emitter, const Node *node, Value **results) {
    Node *gate = BEGIN(emitter, gelu, emit_widen(emitter, node->inputs[0]));
    attributes_copy(gate, node);
    Value *opened = emit_end(emitter, gate);
    results[0] = EMIT(emitter, mul, opened, emit_widen(emitter, node->inputs[1]));
}

const OpDef op_ge_glu = {
    .name = "GeGLU", .amp = AMP_GRAY, .traits = OP_ELEMENTWISE | OP_ACTIVATES, DEFINED_BY(geglu_define)};

static int64_t history_of(const Node *node) {
    return (input_shape(node, 1)->dims[2] - 1) * attribute_int(node, "dilation", 1);
}

static bool causal_conv_infer(Node *node, Error *error) {
    if (!node_require_rank(node, 0, 3, 3, error) || !node_require_rank(node, 1, 3, 3, error)) return false;
    const int64_t *in = input_shape(node, 0)->dims, taps = input_shape(node, 1)->dims[2],
                  dilation = attribute_int(node, "dilation", 1);
    if (taps < 1 || dilation < 1 || (taps > 1 && dilation > MAX_ELEMENTS / taps))
        return FAIL(error, "its window is out of range");
    Shape state = SHAPE(in[0], in[1], history_of(node));
    set_shape(node, 1, state);
    if (node_input(node, 3) && !shape_equal(input_shape(node, 3), &state))
        return FAIL(error, "its state must have shape %s", shape_text(&state).text);
    return infer_like_input(node, error);
}

static double causal_conv_work(const Node *node) {
    return (double)shape_count(input_shape(node, 0)) * (double)input_shape(node, 1)->dims[2];
}

/* It has a few taps, so the sum is one elementwise program. */
static bool causal_conv_expand(Emitter *emitter, Node *node) {
    Value *x = node->inputs[0], *filters = emit_widen(emitter, node->inputs[1]);
    const int64_t *dims = x->shape.dims, history = history_of(node);
    Value *past = node_input(node, 3) ? node->inputs[3] : emit_zeros(emitter, x, SHAPE(dims[0], dims[1], history));
    Value *whole = emit_concat(emitter, (Value *[]){past, x}, 2, 2), *wide = emit_widen(emitter, whole);

    Value *sum = node_input(node, 2) ? emit_along(emitter, emit_widen(emitter, node->inputs[2]), 1, 3)
                                     : emit_number(emitter, wide, 0);
    for (int64_t tap = 0; tap < input_shape(node, 1)->dims[2]; tap++) {
        int64_t start = tap * attribute_int(node, "dilation", 1);
        Value *weights = emit_along(emitter, emit_slice_symbolic(emitter, filters, 2, tap, tap + 1), 1, 3);
        sum = EMIT(emitter, add, sum,
                   EMIT(emitter, mul, emit_slice_symbolic(emitter, wide, 2, start, start + dims[2]), weights));
    }
    emit_replace(emitter, node->outputs[0],
                 attribute_is(node, "activation", "none", "none") ? sum : EMIT(emitter, swish, sum));
    emit_replace(emitter, node_output(node, 1), emit_slice_symbolic(emitter, whole, 2, dims[2], dims[2] + history));
    return true;
}

const OpDef op_causal_conv_with_state = {
    .name = "CausalConvWithState",
    .amp = AMP_GRAY,
    .traits = OP_WINDOWED,
    .infer = causal_conv_infer,
    .work = causal_conv_work,
    .expand = causal_conv_expand,
};

enum { QUERY, KEY, VALUE, PAST, DECAY, BETA };

/* The heads form `groups`, which share a key. Either the queries or the states of a group are several. */
typedef struct {
    int64_t batch, steps, groups, queries, states, key_size, value_size;
    double scale;
    bool gives_states;
} Heads;

static bool read_heads(const Node *node, Heads *heads, Error *error) {
    for (int slot = QUERY; slot <= BETA; slot++)
        if (slot != PAST && node_input(node, slot) && !node_require_rank(node, slot, 3, 3, error)) return false;
    const int64_t *q = input_shape(node, QUERY)->dims, *v = input_shape(node, VALUE)->dims;
    int64_t queries = attribute_int(node, "q_num_heads", 0), keys = attribute_int(node, "kv_num_heads", 0),
            values = attribute_int(node, "v_num_heads", 0);
    if (!values) values = keys;
    if (MIN(queries, MIN(keys, values)) < 1 || queries % keys || values % keys || (queries > keys && values > keys) ||
        q[2] % queries || v[2] % values || !q[2] || !v[2])
        return FAIL(error, "its numbers of heads do not fit each other and its operands");

    const char *rule = attribute_string(node, "update_rule", "gated_delta");
    if (!strstr(rule, "gated") != !node_input(node, DECAY) || !strstr(rule, "delta") != !node_input(node, BETA))
        return FAIL(error, "its decay and beta do not fit the rule \"%s\"", rule);
    *heads = (Heads){
        .batch = q[0],
        .steps = q[1],
        .groups = keys,
        .queries = queries / keys,
        .states = values / keys,
        .key_size = q[2] / queries,
        .value_size = v[2] / values,
        .scale = attribute_float(node, "scale", 0),
        .gives_states = node_output(node, 2),
    };
    if (!heads->scale) heads->scale = 1 / sqrt((double)heads->key_size);
    return true;
}

static void linear_attention_types(Node *node) {
    for (int slot = 1; slot <= 2; slot++)
        set_type(node, slot, node->inputs[node_input(node, PAST) ? PAST : QUERY]->type);
}

static bool linear_attention_infer(Node *node, Error *error) {
    Heads h;
    if (!read_heads(node, &h, error)) return false;
    set_shape(node, 0, SHAPE(h.batch, h.steps, h.groups * h.queries * h.states * h.value_size));
    set_shape(node, 1, SHAPE(h.batch, h.groups * h.states, h.key_size, h.value_size));
    set_shape(node, 2, SHAPE(h.batch, h.steps, h.groups * h.states, h.key_size, h.value_size));
    return true;
}

static double linear_attention_work(const Node *node) {
    Heads h;
    if (!read_heads(node, &h, &(Error){0})) return 0;
    return (double)shape_count(input_shape(node, VALUE)) * (double)h.key_size *
           (double)(h.queries + (node_input(node, BETA) ? 2 : 1));
}

/* The state is [batch, groups, states, key size, value size]. The items are a query, a key, a value, a decay and a
 * beta. */
static void linear_attention_step(Emitter *emitter, const void *context, Value **states, Value *const *items,
                                  Value **given) {
    const Heads *heads = context;
    Value *query = items[0], *key = items[1], *update = items[2], *decay = items[3], *beta = items[4];
    Value *state = decay ? EMIT(emitter, mul, states[0], decay) : states[0];
    if (beta) update = EMIT(emitter, mul, beta, EMIT(emitter, sub, update, EMIT(emitter, matmul, key, state)));
    states[0] = EMIT(emitter, add, state, EMIT(emitter, mul, emit_swap_last_two(emitter, key), update));
    given[0] = EMIT(emitter, matmul, query, states[0]);
    if (heads->gives_states) given[1] = states[0];
}

/* An operand in fp32, as [steps, batch, groups, states, rows, columns]; NULL if it is left out. */
static Value *emit_by_steps(Emitter *emitter, const Node *node, int slot, Shape each) {
    Value *operand = node_input(node, slot);
    if (!operand) return NULL;
    Shape shape =
        SHAPE(operand->shape.dims[0], operand->shape.dims[1], each.dims[0], each.dims[1], each.dims[2], each.dims[3]);
    return emit_move_axis(emitter, emit_reshape(emitter, emit_cast(emitter, operand, TYPE_F32), shape), 1, 0);
}

static bool linear_attention_expand(Emitter *emitter, Node *node) {
    Heads h;
    if (!read_heads(node, &h, emitter->error)) return false;
    Shape state = SHAPE(h.batch, h.groups, h.states, h.key_size, h.value_size),
          per_head = SHAPE(h.groups, h.states, 1, 1), per_row = per_head;
    if (node_input(node, DECAY)) per_row.dims[2] = input_shape(node, DECAY)->dims[2] / (h.groups * h.states);
    if (node_input(node, BETA) && input_shape(node, BETA)->dims[2] == 1) per_head = SHAPE(1, 1, 1, 1);
    Value *decay = emit_by_steps(emitter, node, DECAY, per_row);

    Recurrence recurrence = {
        .sequences =
            {
                emit_by_steps(emitter, node, QUERY, SHAPE(h.groups, 1, h.queries, h.key_size)),
                emit_by_steps(emitter, node, KEY, SHAPE(h.groups, 1, 1, h.key_size)),
                emit_by_steps(emitter, node, VALUE, SHAPE(h.groups, h.states, 1, h.value_size)),
                decay ? EMIT(emitter, exp, decay) : NULL,
                emit_by_steps(emitter, node, BETA, per_head),
            },
        .step = linear_attention_step,
        .context = &h,
    };
    recurrence.states[0] = node_input(node, PAST)
                               ? emit_reshape(emitter, emit_cast(emitter, node->inputs[PAST], TYPE_F32), state)
                               : emit_zeros(emitter, recurrence.sequences[0], state);
    emit_recurrence(emitter, &recurrence);

    Value *results[] = {emit_scale(emitter, emit_move_axis(emitter, recurrence.collected[0], 1, 0), h.scale),
                        recurrence.states[0], NULL};
    if (h.gives_states) results[2] = emit_move_axis(emitter, recurrence.collected[1], 1, 0);
    for (int slot = 0; slot < COUNT_OF(results); slot++)
        if (node_output(node, slot))
            emit_replace(emitter, node->outputs[slot],
                         emit_reshape(emitter, results[slot], node->outputs[slot]->shape));
    return true;
}

/* The standard has it compute in fp32 whatever its operands are, so bf16 only saves their casts. */
const OpDef op_linear_attention = {
    .name = "LinearAttention",
    .amp = AMP_GRAY,
    .precise_operands = SLOT(PAST),
    .state_operands = SLOT(PAST),
    .types = linear_attention_types,
    .infer = linear_attention_infer,
    .work = linear_attention_work,
    .expand = linear_attention_expand,
};

static bool grouped_infer(Node *node, Error *error) {
    if (!node_require_rank(node, 0, 2, 2, error) || !node_require_rank(node, 1, 3, 3, error) ||
        !node_require_rank(node, 2, 2, 2, error))
        return false;
    const int64_t *rows = input_shape(node, 0)->dims, *weights = input_shape(node, 1)->dims,
                  *chosen = input_shape(node, 2)->dims;
    bool turned = attribute_int(node, "transB", 0);
    if (rows[1] != weights[turned ? 2 : 1] || rows[0] != chosen[0])
        return FAIL(error, "its rows do not fit its weights and its indices");
    set_shape(node, 0, SHAPE(rows[0], chosen[1], weights[turned ? 1 : 2]));
    return true;
}

static double grouped_work(const Node *node) {
    return (double)shape_count(&node->outputs[0]->shape) * (double)input_shape(node, 0)->dims[1];
}

static Value *emit_expert(Emitter *emitter, const Node *node, Value *weights) {
    return attribute_int(node, "transB", 0) ? emit_swap_last_two(emitter, weights) : weights;
}

/* Every row by every expert, from packed weights; of which the chosen results are kept. */
static Value *emit_all_experts(Emitter *emitter, const Node *node) {
    int64_t experts = input_shape(node, 1)->dims[0], depth = input_shape(node, 0)->dims[1],
            width = node->outputs[0]->shape.dims[2];
    Value *side_by_side =
        emit_reshape(emitter, emit_move_axis(emitter, emit_expert(emitter, node, node->inputs[1]), 0, 1),
                     SHAPE(depth, experts * width));
    Value *all = emit_reshape(emitter, emit_product(emitter, node->inputs[0], side_by_side),
                              SHAPE(input_shape(node, 0)->dims[0], experts, width));
    Node *pick = BEGIN(emitter, gather_nd, all, emit_unsqueeze(emitter, node->inputs[2], 1U << 2));
    attribute_set_int(pick, "batch_dims", 1);
    return emit_end(emitter, pick);
}

/* Few rows read only the weights that they choose. */
static bool grouped_expand(Emitter *emitter, Node *node) {
    Value *chosen = node->inputs[2], *sums;
    if (shape_count(&chosen->shape) < input_shape(node, 1)->dims[0]) {
        Value *weights = emit_expert(emitter, node, emit_gather(emitter, node->inputs[1], chosen, 0));
        sums = emit_squeeze(emitter,
                            emit_product(emitter, emit_unsqueeze(emitter, node->inputs[0], 1U << 1 | 1U << 2), weights),
                            1U << 2);
    } else {
        sums = emit_all_experts(emitter, node);
    }

    if (node_input(node, 3))
        sums = EMIT(emitter, add, sums, emit_gather(emitter, emit_widen(emitter, node->inputs[3]), chosen, 0));
    emit_replace(emitter, node->outputs[0], sums);
    return true;
}

const OpDef op_grouped_matmul = {
    .name = "GroupedMatMul",
    .amp = AMP_LOW,
    .traits = OP_MATMUL_OR_CONV,
    .addend_operands = SLOT(3),
    .infer = grouped_infer,
    .work = grouped_work,
    .expand = grouped_expand,
};
