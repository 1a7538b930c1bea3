/* The arithmetic on a constant that rounds to infinity stays fp32. In bf16 only the largest numbers do. */
#include "passes/amp/hazards.h"
#include "passes/amp/weight_sizes.h"

#include <math.h>

static bool overflows(const Hazards *hazards, const Constant *constant) {
    const WeightSizes *sizes = weight_sizes_of(hazards->pass, constant);
    return sizes && isinf(format_round(hazards->pass->rewrite->format, (float)sizes->peak));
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
        if (fill && overflows(hazards, fill->tensor)) {
            hazards_protect(hazards, maker, maker);
            flood_add(&flood, value, maker);
        }
        if (!value->constant) continue;
        /* Weights that only feed products are most of the file, and need not be read. */
        EACH_USE (use, value)
            if (carries_overflow(use->node, use->slot)) reader = use->node;
        if (reader && overflows(hazards, value->constant)) flood_add(&flood, value, reader);
    }
    flood_forward(&flood, protect_overflowing, hazards);
}
