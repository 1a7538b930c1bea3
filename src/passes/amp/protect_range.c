/* fp32's largest numbers round to infinity in bf16, so the arithmetic on such a constant stays fp32. */
#include "passes/amp/hazards.h"

#include <math.h>

static void search_doubles(void *found, Bytes piece) {
    Tensor doubles = {.type = TYPE_F64, .data = (void *)piece.data};
    for (size_t at = 0; at < piece.size / sizeof(double); at++) {
        double value = tensor_get(&doubles, (int64_t)at);
        if (isfinite(value) && isinf(bf16_round((float)value))) *(bool *)found = true;
    }
}

static void search_floats(void *found, Bytes piece) {
    enum { FIRST_OVERFLOWING = 0x7F7F8000, INFINITE = 0x7F800000 };
    size_t count = piece.size / sizeof(float);
    int any = 0;
#pragma omp simd reduction(| : any)
    for (size_t at = 0; at < count; at++) {
        uint32_t bits;
        memcpy(&bits, piece.data + sizeof bits * at, sizeof bits);
        any |= (bits & 0x7FFFFFFF) >= FIRST_OVERFLOWING && (bits & 0x7FFFFFFF) < INFINITE;
    }
    if (any) *(bool *)found = true;
}

static bool overflows(const Constant *constant) {
    bool found = false;
    if (constant && constant->type == TYPE_F32) constant_stream(constant, search_floats, &found);
    if (constant && constant->type == TYPE_F64) constant_stream(constant, search_doubles, &found);
    return found;
}

static bool carries_overflow(const Node *node, int slot) {
    if (op_has(node, OP_MATMUL_OR_CONV)) return slots_have(node->op->addend_operands, slot);
    return !op_has(node, OP_READS_SHAPE) && !(op_has(node, OP_CLAMPS) && slot);
}

static bool protect_overflowing(void *context, const Node *node, int slot, const Node *origin) {
    if (!carries_overflow(node, slot)) return false;
    hazards_protect(context, node, origin);
    return !op_has(node, OP_BOUNDED);
}

void protect_range(Hazards *hazards) {
    Flood flood = flood_create(&hazards->facts->flow);
    const Values *values = &hazards->pass->values;
    for (int i = 0; i < values->count; i++) {
        Value *value = values->items[i];
        const Node *maker = value->producer, *reader = NULL;
        const Attribute *fill = maker && !value->constant ? attribute_get(maker, "value", ATTRIBUTE_TENSOR) : NULL;
        if (fill && overflows(fill->tensor)) {
            hazards_protect(hazards, maker, maker);
            flood_add(&flood, value, maker);
        }
        if (!value->constant) continue;
        /* Weights that only feed products are most of the file, and need not be read. */
        EACH_USE (use, value)
            if (carries_overflow(use->node, use->slot)) reader = use->node;
        if (reader && overflows(value->constant)) flood_add(&flood, value, reader);
    }
    flood_forward(&flood, protect_overflowing, hazards);
}
