/* softmax(scale * q k + mask) v becomes one node, whatever the order in which the exporter scales and masks. */
#include "ops/define.h"
#include "passes/fuse/internal.h"

enum { MOST_MASKS = 4 };

typedef struct {
    Value *term;      /* added to the scores, or put in their place */
    Value *condition; /* NULL if it is added */
    bool hides_where_true;
    double scale;        /* by which the scores are multiplied afterwards */
    const Shape *spread; /* NULL, or the shape that the scores have meanwhile, to which it broadcasts */
} Mask;

/* What lies between the first product and the softmax. */
typedef struct {
    const Node *product;
    double scale;
    Mask masks[MOST_MASKS]; /* from the softmax backwards */
    int mask_count;
} Scores;

static bool trace_scores(Value *value, Scores *scores, int depth);

/* Tries one of a node's two operands as the scores, and the other as a mask. */
static bool trace_past_mask(Value *candidate, const Value *result, Mask mask, Scores *scores, int depth) {
    if (scores->mask_count == MOST_MASKS || !shape_equal(&candidate->shape, &result->shape)) return false;
    Scores further = *scores;
    mask.scale = scores->scale;
    further.masks[further.mask_count++] = mask;
    if (!trace_scores(candidate, &further, depth + 1)) return false;
    *scores = further;
    return true;
}

/* Shifted windows get their mask between two reshapes, which give the windows an axis of their own. */
static bool trace_past_reshapes(const Node *back, Scores *scores, int depth) {
    const Node *add = value_sole_reader(back->inputs[0]) ? match_producer(back->inputs[0], &op_add) : NULL;
    for (int slot = 0; add && slot < 2; slot++) {
        const Node *there =
            value_sole_reader(add->inputs[slot]) ? match_producer(add->inputs[slot], &op_reshape) : NULL;
        if (!there || !shape_equal(&there->outputs[0]->shape, &add->outputs[0]->shape)) continue;
        Mask mask = {.term = add->inputs[1 - slot], .spread = &add->outputs[0]->shape};
        if (trace_past_mask(there->inputs[0], back->outputs[0], mask, scores, depth)) return true;
    }
    return false;
}

static bool trace_scores(Value *value, Scores *scores, int depth) {
    /* Each mask may come with a cast, and the product and a scale with two. */
    enum { DEEPEST = 2 * MOST_MASKS + 4 };
    const Node *node = value->producer;
    if (!node || depth > DEEPEST || !value_sole_reader(value)) return false;
    if (node->op == &op_matmul) {
        scores->product = node;
        return true;
    }
    Value *inner = match_before_widening(value) != value ? match_before_widening(value)
                                                         : match_before_scaling(value, &scores->scale);
    if (inner == value && node->op == &op_cast && node->annotations.implied) inner = node->inputs[0];
    if (inner != value) return trace_scores(inner, scores, depth + 1);

    Value *const *in = node->inputs;
    if (node->op == &op_add)
        return trace_past_mask(in[0], value, (Mask){.term = in[1]}, scores, depth) ||
               trace_past_mask(in[1], value, (Mask){.term = in[0]}, scores, depth);
    if (node->op == &op_reshape) return trace_past_reshapes(node, scores, depth);
    if (node->op != &op_where) return false;
    Mask keeping = {.term = in[2], .condition = in[0]};
    Mask hiding = {.term = in[1], .condition = in[0], .hides_where_true = true};
    return trace_past_mask(in[1], value, keeping, scores, depth) ||
           trace_past_mask(in[2], value, hiding, scores, depth);
}

/* Takes a band out of the masks, if nothing but sums follows it. */
static void take_band(Emitter *emitter, Scores *scores, KernelSpec *spec, Value **operands) {
    for (int i = 0; i < scores->mask_count && !scores->masks[i].condition; i++) {
        const Node *band = scores->masks[i].term->producer;
        if (!band || band->op != &op_band || scores->masks[i].spread) continue;
        spec->key_window = band_window(band);
        operands[ATTENTION_STARTS] = emit_reshape_symbolic(emitter, band->inputs[BAND_STARTS], INTS(-1));
        if (node_input(band, BAND_LENGTHS))
            operands[ATTENTION_LENGTHS] = emit_reshape_symbolic(emitter, band->inputs[BAND_LENGTHS], INTS(-1));
        memmove(&scores->masks[i], &scores->masks[i + 1], (size_t)(--scores->mask_count - i) * sizeof(Mask));
        return;
    }
}

/* The bias is what the masks make of scores of zero. A score is visible if no mask replaces it. */
static void emit_masks(Emitter *emitter, const Scores *scores, Value **operands) {
    Value *bias = NULL, *visible = NULL;
    for (int i = scores->mask_count - 1; i >= 0; i--) {
        const Mask *mask = &scores->masks[i];
        Value *term = emit_scale(emitter, emit_widen(emitter, mask->term), mask->scale);
        if (mask->spread)
            term = emit_reshape(emitter, emit_expand(emitter, term, *mask->spread), scores->product->outputs[0]->shape);
        if (!mask->condition) {
            bias = bias ? EMIT(emitter, add, bias, term) : term;
            continue;
        }
        Value *kept = mask->hides_where_true ? EMIT(emitter, not, mask->condition) : mask->condition;
        bias = EMIT(emitter, where, kept, bias ? bias : emit_number(emitter, term, 0), term);
        visible = visible ? EMIT(emitter, and, visible, kept) : kept;
    }
    if (bias) operands[ATTENTION_BIAS] = emit_to_rank(emitter, bias, 4);
    if (visible) operands[ATTENTION_VISIBLE] = emit_to_rank(emitter, visible, 4);
}

/* PyTorch's attention gives zeros for a query that may see no key: Where(IsNaN(p), 0, p). */
static Value *after_nan_guard(Value *weights) {
    const Node *where = NULL;
    int uses = 0;
    double zero;
    EACH_USE (use, weights) {
        uses++;
        if (use->node->op == &op_is_nan) where = match_sole_reader(use->node->outputs[0], &op_where);
    }
    if (uses != 2 || !where || where->inputs[2] != weights) return weights;
    bool gives_zero = value_scalar(where->inputs[1], &zero) && zero == 0;
    return gives_zero && shape_equal(&where->outputs[0]->shape, &weights->shape) ? where->outputs[0] : weights;
}

/* The product of the softmax's result with the values, if it keeps the leading axes; else NULL. */
static Node *find_second_product(const Node *softmax, bool *nan_rows_to_zero) {
    Value *rounded = match_after_cast(softmax->outputs[0]);
    Value *guarded = after_nan_guard(rounded);
    Value *weights = rounded == softmax->outputs[0] ? match_after_cast(guarded) : guarded;
    *nan_rows_to_zero = guarded != rounded;

    Node *second = match_sole_reader(weights, &op_matmul);
    if (!second || second->inputs[0] != weights || second->inputs[1] == weights) return NULL;
    const Shape *scores = &softmax->outputs[0]->shape, *result = &second->outputs[0]->shape;
    if (result->rank != scores->rank || !shape_count(result)) return NULL;
    return shape_span(result, 0, scores->rank - 1) == shape_span(scores, 0, scores->rank - 1) ? second : NULL;
}

void fuse_attention(const Fuser *fuser, Emitter *emitter, Node *node) {
    (void)fuser;
    const Shape *shape = &node->outputs[0]->shape;
    Scores scores = {.scale = 1};
    if (node->op != &op_softmax || shape->rank > 4 || node_axis(node, -1) != shape->rank - 1 ||
        !trace_scores(node->inputs[0], &scores, 0))
        return;
    const Value *first_factor = scores.product->inputs[0];
    if (!dtype_is_f32_or_bf16(first_factor->type) || !shape_count(&first_factor->shape)) return;
    KernelSpec spec = {.kind = KERNEL_ATTENTION, .hidden_rows_to_zero = attribute_int(node, HIDDEN_ROWS_TO_ZERO, 0)};
    Node *second = find_second_product(node, &spec.nan_rows_to_zero);
    if (!second) return;

    emitter->before = second;
    Value *const *factors = scores.product->inputs;
    Value *operands[ATTENTION_OPERANDS] = {fuse_emit_heads(emitter, factors[0], (HeadsWanted){0}, &scores.scale)};
    const int64_t *queries = operands[ATTENTION_QUERIES]->shape.dims;
    HeadsWanted cache = {.grouped = shape->rank == 4 && queries[1] == shape->dims[1],
                         .unrounded = queries[2] <= FEW_QUERIES};
    operands[ATTENTION_KEYS] = fuse_emit_heads(emitter, factors[1], cache, &scores.scale);
    operands[ATTENTION_VALUES] = fuse_emit_heads(emitter, second->inputs[1], cache, NULL);
    take_band(emitter, &scores, &spec, operands);
    emit_masks(emitter, &scores, operands);
    if (emitter->failed) return;

    spec.scale = (float)scores.scale;
    Value *result = second->outputs[0];
    Value *fused = fuse_emit(emitter, &op_fused_attention, &spec, operands, ATTENTION_OPERANDS, result);
    /* The same inputs must be rounded alike, whichever sizes the plan was made for. */
    if (first_factor->type != TYPE_F32) attribute_set_int(fused->producer, "few_queries", cache.unrounded);
    for (int i = 0; i < scores.mask_count; i++)
        fused->producer->annotations.sizes_pinned |= scores.masks[i].spread != NULL;
    op_fused_attention.infer(fused->producer, emitter->error);
    emit_replace(emitter, result, emit_to_rank(emitter, fused, shape->rank));
}
