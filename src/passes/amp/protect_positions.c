/* bf16 holds whole numbers only up to 256, so positions that become indices or angles stay fp32. */
#include "passes/amp/hazards.h"

/* Goes back through arithmetic, and no further into the features than the op that last made or squashed them. */
static bool protect_arithmetic(void *context, const Node *node, int slot, const Node *origin) {
    Hazards *hazards = context;
    bool features = flood_has(&hazards->facts->features, node->outputs[slot]);
    if (features && op_has(node, OP_MATMUL_OR_CONV) && !facts_has_few_terms(hazards->facts, node)) return false;
    hazards_protect(hazards, node, origin);
    return !(features && op_has(node, OP_BOUNDED));
}

/* Whether the float operand becomes an integer, or is a position that is compared. */
static bool ends_in_choice(const Hazards *hazards, const Node *node, int slot) {
    Value *operand = node->inputs[slot];
    bool converts = op_has(node, OP_CONVERTS);
    if (converts && slot == 0 && value_is_integer(node->outputs[0])) return true;
    bool tests = op_has(node, OP_COMPARES) || (converts && node->outputs[0]->type == TYPE_BOOL);
    return tests && facts_is_positional(hazards->facts, operand) && !value_source_weight(operand);
}

static void seed_indices(Hazards *hazards, const Node *node, Flood *flood) {
    for (int slot = 0; slot < node->input_count; slot++) {
        Value *operand = node->inputs[slot];
        if (!operand || !dtype_is_float(operand->type)) continue;
        bool is_coordinate = slots_have(node->op->coordinate_operands, slot);
        if (!is_coordinate && !ends_in_choice(hazards, node, slot)) continue;

        /* ONNX itself keeps the coordinates of a gray op, such as the scales of a Resize, apart from its data. */
        if (!is_coordinate || node->op->amp != AMP_GRAY) hazards_protect(hazards, node, node);
        flood_add(flood, operand, node);
    }
}

void protect_index(Hazards *hazards) {
    Flood flood = flood_create(&hazards->facts->flow);
    for (int i = 0; i < hazards->facts->nodes.count; i++)
        if (hazards->facts->nodes.items[i]->op) seed_indices(hazards, hazards->facts->nodes.items[i], &flood);
    flood_backward(&flood, protect_arithmetic, hazards);
}

static bool protect_angle_arithmetic(void *context, const Node *node, int slot, const Node *origin) {
    Hazards *hazards = context;
    if (!op_has(node, OP_MATMUL_OR_CONV) || flood_has(&hazards->facts->deep_features, origin->inputs[0]))
        return protect_arithmetic(context, node, slot, origin);
    hazards_protect(hazards, node, origin);
    return true;
}

void protect_angle(Hazards *hazards) {
    Flood flood = flood_create(&hazards->facts->flow);
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        if (!op_has(node, OP_PERIODIC) || !dtype_is_float(node->inputs[0]->type)) continue;
        if (flood_has(&hazards->facts->deep_features, node->inputs[0]) &&
            !facts_is_positional(hazards->facts, node->inputs[0]))
            continue;
        hazards_protect(hazards, node, node);
        flood_add_operands(&flood, node, node);
    }
    flood_backward(&flood, protect_angle_arithmetic, hazards);
}
