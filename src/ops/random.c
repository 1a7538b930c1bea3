/* The random ops. Each scales or compares what a Draw, which is ours, gives: standard normal or uniform numbers. */
#include "ops/random.h"
#include "base/random.h"
#include "ops/common.h"
#include "ops/emit.h"

#include <string.h>

static Random start_stream(const Node *node) {
    Draws *draws = node->annotations.draws;
    const char *name = node_label(node);
    uint64_t *count = table_get(&draws->counts, name);
    if (!count)
        count = *table_slot(&draws->counts, &draws->arena, arena_strdup(&draws->arena, name)) =
            NEW(&draws->arena, uint64_t);

    /* A node's own seed stands for the run's and for its name. */
    const Attribute *own = attribute_get(node, "seed", ATTRIBUTE_FLOAT);
    uint64_t key[] = {draws->seed, hash_bytes(name, strlen(name)), (*count)++};
    if (own) key[0] = key[1] = hash_bytes(own->floats, sizeof(float));
    return (Random){hash_bytes(key, sizeof key)};
}

static bool draw_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)in;
    (void)error;
    Random random = start_stream(node);
    bool normal = attribute_int(node, "normal", 0);
    float *numbers = out->data;
    /* A uniform number has 24 bits, so that none rounds up to 1. */
    for (int64_t i = 0, count = shape_count(&out->shape); i < count; i++)
        numbers[i] = normal ? (float)random_normal(&random) : (float)(random_next(&random) >> 40) * 0x1p-24F;
    return true;
}

static bool draw_infer(Node *node, Error *error) {
    return node_operand_shape(node, 0, &node->outputs[0]->shape, error);
}

const OpDef op_draw = {
    .name = "Draw",
    .traits = OP_INTERNAL | OP_RANDOM | OP_SWIFT_LOOPS,
    .shape_operands = SLOT(0),
    .types = types_fp32_by_default,
    .infer = draw_infer,
    .eval = draw_eval,
};

static Value *emit_draw(Emitter *emitter, const Node *node, Value *sizes, bool normal) {
    Node *draw = BEGIN(emitter, draw, sizes);
    attributes_copy(draw, node);
    attribute_set_int(draw, "normal", normal);
    return emit_end(emitter, draw);
}

static bool random_infer(Node *node, Error *error) {
    if (node_input(node, 0)) return infer_like_input(node, error);
    return node_attribute_shape(node, "shape", &node->outputs[0]->shape, error);
}

static Value *emit_result_sizes(Emitter *emitter, const Node *node) {
    const Shape *shape = &node->outputs[0]->shape;
    if (node_input(node, 0)) return emit_sizes(emitter, node->inputs[0], 0, MAX_RANK);
    return emit_ints(emitter, (Ints){shape->dims, shape->rank});
}

static bool distribution_expand(Emitter *emitter, Node *node) {
    bool normal = node->op == &op_random_normal || node->op == &op_random_normal_like;
    double shift = attribute_float(node, normal ? "mean" : "low", 0);
    double scale = normal ? attribute_float(node, "scale", 1) : attribute_float(node, "high", 1) - shift;

    Value *scaled = emit_scale(emitter, emit_draw(emitter, node, emit_result_sizes(emitter, node), normal), scale);
    emit_replace(emitter, node->outputs[0], EMIT(emitter, add, scaled, emit_number(emitter, scaled, shift)));
    return true;
}

static bool bernoulli_expand(Emitter *emitter, Node *node) {
    Value *uniform = emit_draw(emitter, node, emit_result_sizes(emitter, node), false);
    emit_replace(emitter, node->outputs[0],
                 EMIT(emitter, less, uniform, emit_cast(emitter, node->inputs[0], TYPE_F32)));
    return true;
}

static void multinomial_types(Node *node) {
    if (!node->outputs[0]->type) set_type(node, 0, TYPE_I32);
}

static bool multinomial_infer(Node *node, Error *error) {
    if (!node_require_rank(node, 0, 2, 2, error)) return false;
    set_shape(node, 0, SHAPE(input_shape(node, 0)->dims[0], attribute_int(node, "sample_size", 1)));
    return true;
}

/* A draw's class is the number of running totals that it has passed. It never reaches the last. */
static bool multinomial_expand(Emitter *emitter, Node *node) {
    const int64_t *dims = node->outputs[0]->shape.dims;
    Value *chances = EMIT(emitter, softmax, emit_cast(emitter, node->inputs[0], TYPE_F32));
    Value *totals = emit_unsqueeze(emitter, EMIT(emitter, cum_sum, chances, emit_ints(emitter, INTS(1))), 1U << 1);
    Value *shares = EMIT(emitter, div, totals, emit_slice(emitter, totals, 2, -1, INT64_MAX, 1));

    Value *uniform = emit_draw(emitter, node, emit_ints(emitter, INTS(dims[0], dims[1], 1)), false);
    Value *passed = emit_cast(emitter, EMIT(emitter, less_or_equal, shares, uniform), TYPE_F32);
    emit_replace(emitter, node->outputs[0],
                 emit_squeeze(emitter, emit_reduce(emitter, &op_reduce_sum, passed, 1U << 2), 1U << 2));
    return true;
}

#define RANDOM(title, how)                                                                                             \
    .name = (title), .traits = OP_RANDOM | OP_EXPANDS_ALIKE, .types = types_like_input_by_default,                     \
    .infer = random_infer, .expand = (how)

const OpDef op_random_normal = {RANDOM("RandomNormal", distribution_expand), .aliases = "gaussian_random"};
const OpDef op_random_normal_like = {RANDOM("RandomNormalLike", distribution_expand)};
const OpDef op_random_uniform = {RANDOM("RandomUniform", distribution_expand), .aliases = "uniform_random"};
const OpDef op_random_uniform_like = {RANDOM("RandomUniformLike", distribution_expand)};
const OpDef op_bernoulli = {RANDOM("Bernoulli", bernoulli_expand)};
const OpDef op_multinomial = {
    .name = "Multinomial",
    .traits = OP_RANDOM,
    .types = multinomial_types,
    .infer = multinomial_infer,
    .expand = multinomial_expand,
};
