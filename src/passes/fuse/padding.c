/* A decoder's mask joins causality with padding, and has no compact form. Each of the two has one, and
 *
 *     Where(And(a, b), 0, low)  =  Min(Where(a, 0, low), Where(b, 0, low))
 *
 * so attention is given them apart, as its bias and its ceiling. */
#include "passes/fuse/internal.h"

enum { LONGEST_WAY = 8 };

/* The nodes between the And and the bias, from the last to the first. */
typedef struct {
    const Node *steps[LONGEST_WAY];
    int count;
} Way;

static bool is_view(const Node *node) {
    return node->op == &op_unsqueeze || node->op == &op_expand || node->op == &op_slice;
}

/* Whether the view leaves the axis of the queries alone, and so fits a mask that has one row for all. */
static bool spares_rows(const Node *node) {
    const Value *operand = node->inputs[0], *result = node->outputs[0];
    double axis;
    if (node->op == &op_expand) return operand->shape.rank == result->shape.rank;
    if (node->op == &op_unsqueeze) return size_from_end(result, 1) > 1 && size_from_end(result, 2) > 1;
    return node_input(node, 3) && value_scalar(node->inputs[3], &axis) &&
           (axis == -1 || axis == result->shape.rank - 1);
}

static bool turns_truth_into_bias(const Node *node) {
    double shown, hidden;
    return node->op == &op_where && value_scalar(node->inputs[1], &shown) && value_scalar(node->inputs[2], &hidden) &&
           shown == 0 && hidden < 0 && node->inputs[1]->shape.rank <= 1 && node->inputs[2]->shape.rank <= 1;
}

static bool keeps_order(const Node *node) {
    if (node->op != &op_cast) return false;
    const DType from = node->inputs[0]->type, to = node->outputs[0]->type;
    return from == to || (dtype_is_float(from) && (to == TYPE_F32 || dtype_is_narrow(to)));
}

/* The And, or NULL if the bias is made in another way. */
static const Node *trace_way(const Value *bias, Way *way) {
    const Node *node = bias->producer;
    while (node && way->count < LONGEST_WAY) {
        if (is_view(node) ? !spares_rows(node) : !turns_truth_into_bias(node) && !keeps_order(node)) break;
        way->steps[way->count++] = node;
        node = node->inputs[0]->producer;
    }
    return node && node->op == &op_and ? node : NULL;
}

static Node *begin_on(Emitter *emitter, const Node *step, Value *operand) {
    Node *copy = emit_begin(emitter, step->op, step->input_count, step->inputs);
    node_set_input(copy, 0, operand);
    attributes_copy(copy, step);
    copy->annotations.implied = step->annotations.implied;
    return copy;
}

/* Where a cut ends may vary, and so not be known here. */
static Value *emit_cut(Emitter *emitter, const Node *slice, Value *value) {
    Value *cut = begin_on(emitter, slice, value)->outputs[0];
    cut->type = value->type;
    cut->shape = value->shape;
    cut->shape.dims[cut->shape.rank - 1] = size_from_end(slice->outputs[0], 1);
    return cut;
}

/* The arithmetic comes first, while the mask is compact. Attention broadcasts by itself, so nothing is repeated. */
static Value *emit_way(Emitter *emitter, const Way *way, Value *value) {
    for (int i = way->count - 1; i >= 0; i--)
        if (!is_view(way->steps[i])) value = emit_end(emitter, begin_on(emitter, way->steps[i], value));
    for (int i = way->count - 1; i >= 0; i--) {
        const Node *step = way->steps[i];
        if (step->op == &op_unsqueeze) value = emit_end(emitter, begin_on(emitter, step, value));
        if (step->op == &op_slice) value = emit_cut(emitter, step, value);
    }
    return value;
}

void fuse_padding(const Fuser *fuser, Emitter *emitter, Node *node) {
    (void)fuser;
    Way way = {0};
    if (node->op != &op_fused_attention || !node_input(node, ATTENTION_BIAS)) return;
    const Node *both = trace_way(node->inputs[ATTENTION_BIAS], &way);
    if (!both) return;
    const int slot = size_from_end(both->inputs[0], 2) == 1 ? 0 : 1, rank = both->outputs[0]->shape.rank;
    Value *padding = both->inputs[slot], *square = both->inputs[1 - slot];
    if (size_from_end(padding, 2) > 1 || size_from_end(square, 2) == 1 || size_from_end(square, 1) == 1 ||
        size_from_end(padding, 1) != size_from_end(square, 1))
        return;

    node_set_input(node, ATTENTION_BIAS, emit_way(emitter, &way, emit_to_rank(emitter, square, rank)));
    node_set_input(node, ATTENTION_CEILING, emit_way(emitter, &way, emit_to_rank(emitter, padding, rank)));
}
