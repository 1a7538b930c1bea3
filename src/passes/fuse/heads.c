/* Finding an operand of attention where it lies, behind what exporters do to it on its way to the product: scaling,
 * casting, transposing by way of reshapes, and repeating each head for the queries of its group. */
#include "passes/fuse/internal.h"

/* Longer than any exporter's way. */
enum { LONGEST_WAY = 16 };

/* A walk from an operand towards its source. */
typedef struct {
    Value *value;
    double scale;
    bool takes_scales;
    bool widened;   /* a cast to fp32 has been passed, so a cast to bf16 before it is the author's own rounding */
    bool is_narrow; /* the operand is bf16, so such a pair counts only if no view lies between */
    const Node *views[LONGEST_WAY]; /* those passed, the nearest to the operand first */
    int view_count, steps;
} Walk;

static bool is_reshape(const Node *node) {
    return node && node->op->view == op_reshape.view;
}

static bool pass_arithmetic(Walk *walk) {
    const Node *node = walk->value->producer;
    Value *before = walk->value;
    if (!node || walk->steps++ >= LONGEST_WAY) return false;

    if (node->op == &op_cast && dtype_is_f32_or_bf16(node->inputs[0]->type)) {
        bool narrows = walk->value->type == TYPE_BF16;
        if (!(narrows && walk->widened)) walk->value = node->inputs[0];
        walk->widened |= !narrows;
    } else if (walk->takes_scales) {
        walk->value = match_before_scaling(walk->value, &walk->scale);
    }
    return walk->value != before;
}

static bool pass_view(Walk *walk) {
    const Node *node = walk->value->producer;
    if (walk->steps > LONGEST_WAY || !node || !(is_reshape(node) || node->op == &op_transpose)) return false;
    walk->views[walk->view_count++] = node;
    walk->value = node->inputs[0];
    walk->widened &= !walk->is_narrow;
    return true;
}

/* Whether the views that the walk has passed come to a transpose, which is then in `order`. */
static bool is_transpose(const Walk *walk, int64_t *order) {
    const Layout source = layout_dense(TYPE_F32, &walk->value->shape);
    Layout seen = source;
    for (int i = walk->view_count - 1; i >= 0; i--)
        if (!walk->views[i]->op->view(walk->views[i], 0, &seen)) return false;
    if (seen.shape.rank != source.shape.rank) return false;

    unsigned taken = 0;
    for (int axis = 0; axis < seen.shape.rank; axis++) {
        int64_t dim = seen.shape.dims[axis];
        int own = 0;
        while (own < source.shape.rank && (taken >> own & 1 || source.shape.dims[own] != dim ||
                                           (dim > 1 && source.strides[own] != seen.strides[axis])))
            own++;
        if (own == source.shape.rank) return false;
        taken |= 1U << own;
        order[axis] = own;
    }
    return true;
}

/* Goes as far as the operand is still a transpose of what the walk has reached, and keeps `order` that transpose. */
static void walk_to_source(Walk *walk, int64_t *order) {
    Walk ahead = *walk;
    int64_t before[MAX_RANK], found[MAX_RANK];
    memcpy(before, order, sizeof before);
    ahead.view_count = ahead.steps = 0;
    do {
        if (!is_transpose(&ahead, found)) continue;
        *walk = ahead;
        for (int axis = 0; axis < walk->value->shape.rank; axis++) order[axis] = found[before[axis]];
    } while (pass_arithmetic(&ahead) || pass_view(&ahead));
}

static const Node *producer_behind_arithmetic(Walk *walk) {
    while (pass_arithmetic(walk)) continue;
    return walk->value->producer;
}

/* Passes the repetition of heads. With B batches, H heads, T tokens and size S, that is
 * [B, H, T, S] -> [B, H, 1, T, S] -> Expand -> [B, more heads, T, S]. */
static bool pass_repetition(Walk *walk) {
    const int64_t *all = walk->value->shape.dims;
    const Node *merge = walk->value->producer;
    if (walk->value->shape.rank != 4 || !is_reshape(merge)) return false;
    Walk ahead = *walk;
    ahead.steps = 0;
    ahead.value = merge->inputs[0];
    ahead.widened &= !ahead.is_narrow;

    const Node *expand = producer_behind_arithmetic(&ahead);
    if (!expand || expand->op != &op_expand || ahead.value->shape.rank != 5) return false;
    int64_t heads = ahead.value->shape.dims[1], group = ahead.value->shape.dims[2];
    if (!shape_equal(&ahead.value->shape, &SHAPE(all[0], heads, group, all[2], all[3])) ||
        !shape_equal(&expand->inputs[0]->shape, &SHAPE(all[0], heads, 1, all[2], all[3])))
        return false;
    ahead.value = expand->inputs[0];

    const Node *unsqueeze = producer_behind_arithmetic(&ahead);
    if (!is_reshape(unsqueeze) || !shape_equal(&unsqueeze->inputs[0]->shape, &SHAPE(all[0], heads, all[2], all[3])))
        return false;
    ahead.value = unsqueeze->inputs[0];
    *walk = ahead;
    return true;
}

Value *fuse_emit_heads(Emitter *emitter, Value *operand, HeadsWanted wanted, double *scale) {
    Walk walk = {
        .value = operand, .scale = scale ? *scale : 1, .takes_scales = scale, .is_narrow = operand->type == TYPE_BF16};
    int64_t order[MAX_RANK];
    for (int axis = 0; axis < MAX_RANK; axis++) order[axis] = axis;
    if (dtype_is_f32_or_bf16(operand->type)) {
        walk_to_source(&walk, order);
        if (wanted.grouped && order[1] == 1 && pass_repetition(&walk)) walk_to_source(&walk, order);
    }
    if (scale) *scale = walk.scale;

    Value *source = walk.value;
    if (!(wanted.unrounded && source->type == TYPE_F32)) source = emit_cast(emitter, source, operand->type);
    if (walk.value != operand) source = emit_transpose(emitter, source, (Ints){order, operand->shape.rank});
    return emit_to_rank(emitter, source, 4);
}
