/* softmax(scale * q k + mask) v becomes one node, whatever the order in which the exporter scales and masks. */
#include "passes/fuse/internal.h"

enum { MOST_MASKS = 4 };

/* What lies between the first product and the softmax. */
typedef struct {
    const Node *product;
    double scale;
    struct {
        const Node *node; /* an Add or a Where */
        int scores;       /* the slot at which the scores enter it */
        double scale;     /* by which the mask is multiplied afterwards */
    } masks[MOST_MASKS];
    int mask_count;
} Scores;

/* Looks through a multiplication or division by a number, which it takes into `scale`. */
static Value *unscaled(Value *value, double *scale) {
    const Node *division = made_by(value, &op_div);
    double number;
    Value *operand = beside_number(division ? division : made_by(value, &op_mul), &number);
    if (!operand || (division && operand != division->inputs[0]) || !(number > 0 && isfinite(number))) return value;
    *scale = division ? *scale / number : *scale * number;
    return operand;
}

/* Replacing a score by a number this low is the same as adding that number to it. */
static bool swamps(const Value *value) {
    double number;
    return value_scalar(value, &number) && number < -1e30;
}

static bool trace_scores(Value *value, Scores *scores, int depth) {
    enum { DEEPEST = 10 };
    const Node *node = value->producer;
    if (!node || depth > DEEPEST || !value_sole_reader(value)) return false;
    Scores before = *scores;
    if (node->op == &op_matmul) return (scores->product = node);
    Value *inner = unwidened(value) != value ? unwidened(value) : unscaled(value, &scores->scale);
    if (inner != value) return trace_scores(inner, scores, depth + 1);
    for (int slot = node->op == &op_where; (node->op == &op_add || node->op == &op_where) && slot < node->input_count;
         slot++) {
        *scores = before;
        if (scores->mask_count == MOST_MASKS || !shape_equal(&node->inputs[slot]->shape, &value->shape) ||
            (node->op == &op_where && !swamps(node->inputs[3 - slot])))
            continue;
        scores->masks[scores->mask_count].node = node;
        scores->masks[scores->mask_count].scores = slot;
        scores->masks[scores->mask_count++].scale = scores->scale;
        if (trace_scores(node->inputs[slot], scores, depth + 1)) return true;
    }
    return false;
}

static Value *emit_mask(Emitter *emitter, const Scores *scores) {
    Value *sum = NULL;
    for (int i = 0; i < scores->mask_count; i++) {
        const Node *node = scores->masks[i].node;
        int slot = scores->masks[i].scores;
        Value *mask = emit_widen(emitter, node->inputs[node->op == &op_where ? 3 - slot : !slot]),
              *zero = emit_number(emitter, mask, 0);
        if (node->op == &op_where)
            mask = EMIT(emitter, where, node->inputs[0], slot == 1 ? zero : mask, slot == 1 ? mask : zero);
        mask = emit_scale(emitter, mask, scores->masks[i].scale);
        sum = sum ? EMIT(emitter, add, sum, mask) : mask;
    }
    return sum;
}

/* PyTorch's attention gives zeros for a query that may see no key: Where(IsNaN(p), 0, p). */
static Value *after_nan_guard(Value *weights) {
    const Node *where = NULL;
    int uses = 0;
    double zero;
    EACH_USE (use, weights) {
        uses++;
        if (use->node->op == &op_is_nan) where = read_by(use->node->outputs[0], &op_where);
    }
    return uses == 2 && where && where->inputs[2] == weights && value_scalar(where->inputs[1], &zero) && zero == 0 &&
                   shape_equal(&where->outputs[0]->shape, &weights->shape)
               ? where->outputs[0]
               : weights;
}

/* Broadcasts to the batch of the scores, and to rank 4. */
static Value *as_heads(Emitter *emitter, Value *value, const Shape *scores, bool whole) {
    Shape shape = SHAPE(1, 1, 1, 1);
    for (int axis = 1; axis <= scores->rank; axis++)
        shape.dims[4 - axis] =
            axis > 2 || whole ? scores->dims[scores->rank - axis] : value->shape.dims[value->shape.rank - axis];
    return emit_expand(emitter, value, shape);
}

static Value *query_or_key(Emitter *emitter, Value *operand, double *scale) {
    return emit_cast(emitter, unwidened(unscaled(operand, scale)), operand->type);
}

void fuse_attention(const Fuser *fuser, Emitter *emitter, Node *node) {
    (void)fuser;
    const Shape *shape = &node->outputs[0]->shape;
    Scores scores = {.scale = 1};
    if (node->op != &op_softmax || shape->rank > 4 || node_axis(node, -1) != shape->rank - 1 ||
        !trace_scores(node->inputs[0], &scores, 0))
        return;
    Value *rounded = after_cast(node->outputs[0]), *guarded = after_nan_guard(rounded),
          *weights = rounded == node->outputs[0] ? after_cast(guarded) : guarded;
    Node *second = read_by(weights, &op_matmul);
    if (!second || second->inputs[0] != weights || second->inputs[1] == weights ||
        !dtype_is_fast(scores.product->inputs[0]->type))
        return;
    Value *result = second->outputs[0];
    if (result->shape.rank != shape->rank ||
        shape_span(&result->shape, 0, shape->rank - 1) != shape_span(shape, 0, shape->rank - 1) ||
        !shape_count(&result->shape) || !shape_count(&scores.product->inputs[0]->shape))
        return;
    emitter->before = second;
    Value *q = query_or_key(emitter, scores.product->inputs[0], &scores.scale),
          *k = query_or_key(emitter, scores.product->inputs[1], &scores.scale);
    Value *mask = emit_mask(emitter, &scores);
    Value *operands[] = {as_heads(emitter, q, shape, false), as_heads(emitter, k, shape, false),
                         as_heads(emitter, second->inputs[1], shape, false),
                         mask ? as_heads(emitter, mask, shape, true) : NULL};
    Value like = {.type = result->type, .shape = operands[0]->shape};
    like.shape.dims[3] = operands[2]->shape.dims[3];
    KernelSpec spec = {KERNEL_ATTENTION, .scale = (float)scores.scale, .nan_rows_to_zero = guarded != rounded};
    emit_replace(
        emitter, result,
        emit_reshape(emitter, emit_fused(emitter, &op_fused_attention, &spec, operands, 4, &like), result->shape));
}
