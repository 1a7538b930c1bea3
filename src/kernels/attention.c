/* Heads and masks. */
#include "kernels/attention.h"

char *attention_row(const Kernel *kernel, const Layout *layout, const void *memory, int64_t head, int64_t row) {
    const int64_t *dims = layout->shape.dims, heads = kernel->results[0].shape.dims[1];
    int64_t at = head % heads / (heads / dims[1]) * layout->strides[1];
    if (dims[0] > 1) at += head / heads * layout->strides[0];
    if (dims[2] > 1) at += row * layout->strides[2];
    return element_at(memory, layout->type, at);
}

static void load_mask(const Call *call, AttentionOperand operand, int64_t head, int64_t query, Range keys, float *row) {
    const Layout *layout = &call->kernel->operands[operand];
    int64_t stride = layout->shape.dims[3] > 1 ? layout->strides[3] : 0;
    const char *start = attention_row(call->kernel, layout, call->operands[operand], head, query);
    routines_for_cpu()->load(row, 1, element_at(start, layout->type, keys.first * stride), layout->type, stride,
                             keys.count);
}

static int64_t entry_for(const Call *call, AttentionOperand operand, int64_t head) {
    const Kernel *kernel = call->kernel;
    int64_t batch = kernel->operands[operand].shape.dims[0] > 1 ? head / kernel->results[0].shape.dims[1] : 0, entry;
    memcpy(&entry, (const char *)call->operands[operand] + batch * (int64_t)sizeof entry, sizeof entry);
    return entry;
}

Range attention_band(const Call *call, int64_t head, int64_t query) {
    const Kernel *kernel = call->kernel;
    int64_t length = kernel->operands[ATTENTION_KEYS].shape.dims[3];
    if (!kernel->operands[ATTENTION_STARTS].type) return (Range){0, length};
    if (kernel->operands[ATTENTION_LENGTHS].type) length = MIN(length, entry_for(call, ATTENTION_LENGTHS, head));
    return window_keys(kernel->spec->key_window, entry_for(call, ATTENTION_STARTS, head), query, length);
}

/* It is added, so a NaN stays. */
static void hide(float *scores, int64_t first, int64_t end) {
#pragma omp simd
    for (int64_t i = first; i < end; i++) scores[i] += -INFINITY;
}

void attention_apply_band(const Call *call, int64_t head, int64_t query, Range keys, float *scores) {
    Range seen = attention_band(call, head, query);
    hide(scores, 0, MIN(seen.first - keys.first, keys.count));
    hide(scores, MAX(range_end(seen) - keys.first, 0), keys.count);
}

static void apply_bias(const Call *call, int64_t head, int64_t query, Range keys, float *scores, float *scratch) {
    const Routines *routines = routines_for_cpu();
    float *bias = scratch, *other = scratch + padded(keys.count);
    if (!call->kernel->operands[ATTENTION_BIAS].type) return;
    load_mask(call, ATTENTION_BIAS, head, query, keys, bias);
    if (call->kernel->operands[ATTENTION_CEILING].type) {
        load_mask(call, ATTENTION_CEILING, head, query, keys, other);
        routines->apply(&(MapInstruction){.op = MAP_MIN}, bias, (const float *[]){bias, other, NULL}, keys.count);
    }
    routines->apply(&(MapInstruction){.op = MAP_ADD}, scores, (const float *[]){scores, bias, NULL}, keys.count);

    if (!call->kernel->operands[ATTENTION_VISIBLE].type) return;
    load_mask(call, ATTENTION_VISIBLE, head, query, keys, other);
    routines->apply(&(MapInstruction){.op = MAP_SELECT}, scores, (const float *[]){other, scores, bias}, keys.count);
}

void attention_mask(const Call *call, int64_t head, int64_t query, Range keys, float *scores, float *scratch) {
    apply_bias(call, head, query, keys, scores, scratch);
    attention_apply_band(call, head, query, keys, scores);
}

bool attention_may_lower_bias(const Call *call, int64_t head, Range keys, float *scratch) {
    const Layout *ceiling = &call->kernel->operands[ATTENTION_CEILING];
    if (!ceiling->type) return false;
    if (ceiling->shape.dims[2] > 1) return true; /* only at sizes that it was not fused for */
    load_mask(call, ATTENTION_CEILING, head, 0, keys, scratch);
    return routines_for_cpu()->fold(REDUCE_MIN, scratch, keys.count) < 0;
}

bool attention_take_masks(Kernel *kernel) {
    for (int i = ATTENTION_STARTS; i <= ATTENTION_LENGTHS; i++) {
        Layout *vector = &kernel->operands[i];
        if (vector->type) *vector = layout_dense(TYPE_I64, &vector->shape);
    }
    DType bias = kernel->operands[ATTENTION_BIAS].type;
    return !bias || is_vector_type(bias);
}

Layout attention_result_layout(const KernelRequest *request, DType type) {
    const Shape *shape = &request->results[0].shape;
    Layout layout = layout_following(type, shape, &request->operands[ATTENTION_QUERIES].layout);
    return layout.strides[3] == 1 ? layout : layout_dense(type, shape);
}
