/* x cos + [-x2, x1] sin, where x1 and x2 are the halves of each head. Once the halves have an axis of their own, to
 * swap them is a view, and the whole is one elementwise program. */
#include "passes/fuse/internal.h"

/* The value of which this is one half along the last axis; else NULL. */
static Value *whole_of(Value *half, bool is_second) {
    const Node *slice = match_producer(half, &op_slice);
    if (!slice) return NULL;
    for (int slot = 1; slot < slice->input_count; slot++)
        if (slice->inputs[slot] && !value_is_constant(slice->inputs[slot])) return NULL;

    Value *whole = slice->inputs[0];
    const int last = whole->shape.rank - 1;
    Layout part = layout_dense(whole->type, &whole->shape), wanted = part;
    slice->op->view(slice, 0, &part);
    wanted.shape.dims[last] /= 2;
    wanted.offset = is_second ? wanted.shape.dims[last] : 0;
    bool is_half = whole->shape.dims[last] % 2 == 0 && shape_equal(&part.shape, &wanted.shape) &&
                   part.offset == wanted.offset && layout_same_strides(&part, &wanted);
    return is_half ? match_before_widening(whole) : NULL;
}

/* x, if the node joins -x2 and x1; else NULL. */
static Value *match_turned(const Node *concat) {
    if (concat->op != &op_concat || concat->input_count != 2 ||
        node_axis(concat, 0) != concat->outputs[0]->shape.rank - 1)
        return NULL;
    const Node *negation = match_producer(concat->inputs[0], &op_neg);
    Value *x = negation ? whole_of(negation->inputs[0], true) : NULL;
    return x && x == whole_of(concat->inputs[1], false) ? x : NULL;
}

static bool is_table_for(const Value *table, const Value *x) {
    const int rank = x->shape.rank;
    return table->shape.rank == rank && table->shape.dims[rank - 1] == x->shape.dims[rank - 1];
}

/* Keeps the leading axes, whatever their sizes. */
static Value *emit_last_axes(Emitter *emitter, Value *value, int leading, Ints sizes) {
    int64_t dims[MAX_RANK] = {0};
    memcpy(dims + leading, sizes.items, (size_t)sizes.count * sizeof *dims);
    return emit_reshape_symbolic(emitter, value, (Ints){dims, leading + sizes.count});
}

static Value *emit_halves(Emitter *emitter, Value *value) {
    const int last = value->shape.rank - 1;
    return emit_last_axes(emitter, value, last, INTS(2, value->shape.dims[last] / 2));
}

static Value *emit_rotation(Emitter *emitter, Value *x, Value *cosines, Value *sines) {
    Tensor signs;
    Value *signing = emit_constant(emitter, TYPE_F32, SHAPE(2, 1), &signs), *halves = emit_halves(emitter, x);
    if (emitter->failed) return x;
    tensor_set(&signs, 0, -1);
    tensor_set(&signs, 1, 1);

    Value *swapped = emit_slice(emitter, halves, x->shape.rank - 1, 1, INT64_MIN, -1);
    Value *signed_sines = EMIT(emitter, mul, emit_widen(emitter, emit_halves(emitter, sines)), signing);
    Value *kept = EMIT(emitter, mul, emit_widen(emitter, halves), emit_widen(emitter, emit_halves(emitter, cosines)));
    return EMIT(emitter, add, kept, EMIT(emitter, mul, emit_widen(emitter, swapped), signed_sines));
}

void fuse_rotary(const Fuser *fuser, Emitter *emitter, Node *node) {
    (void)fuser;
    Value *x = match_turned(node);
    if (!x || x->shape.rank == MAX_RANK) return;
    Value *turned = match_after_cast(node->outputs[0]);
    const Node *turning = match_sole_reader(turned, &op_mul);
    Node *sum = turning ? match_sole_reader(turning->outputs[0], &op_add) : NULL;
    const Node *keeping = sum ? match_producer(match_other_operand(sum, turning->outputs[0]), &op_mul) : NULL;
    if (!keeping || !shape_equal(&sum->outputs[0]->shape, &x->shape)) return;

    const int own = match_before_widening(keeping->inputs[0]) == x ? 0 : 1;
    Value *cosines = keeping->inputs[1 - own], *sines = match_other_operand(turning, turned);
    if (match_before_widening(keeping->inputs[own]) != x || !is_table_for(cosines, x) || !is_table_for(sines, x))
        return;

    emitter->before = sum;
    Value *result = match_after_cast(sum->outputs[0]);
    if (result->type != TYPE_BF16) result = sum->outputs[0];
    const int last = x->shape.rank - 1;
    Value *rotated = emit_cast(emitter, emit_rotation(emitter, x, cosines, sines), result->type);
    emit_replace(emitter, result, emit_last_axes(emitter, rotated, last, INTS(x->shape.dims[last])));
}
