/* Finding weights. */
#include "train/weights.h"

#include "ops/infer.h"

static bool is_statistic(const Value *value) {
    EACH_USE (use, value) {
        const Node *node = use->node;
        if (node->op && (slots_have(node->op->statistic_operands, use->slot) ||
                         (op_has(node, OP_PASSES) && is_statistic(node->outputs[0]))))
            return true;
    }
    return false;
}

Values find_weights(const Model *model, bool trainable, Arena *arena) {
    bool *shapes_depend = NEW_ARRAY(arena, bool, model->value_count);
    EACH_NODE_REVERSED (node, model->graph) {
        bool onward = false;
        for (int slot = 0; slot < node->output_count && !op_has(node, OP_READS_SHAPE); slot++)
            onward |= node->outputs[slot] && shapes_depend[node->outputs[slot]->id];
        for (int slot = 0; slot < node->input_count; slot++)
            if (node->inputs[slot])
                shapes_depend[node->inputs[slot]->id] |=
                    onward || (node->op && slots_have(node->op->shape_operands, slot));
    }
    Values weights = {0};
    for (int i = 0; i < model->graph->initializers.count; i++) {
        Value *value = model->graph->initializers.items[i];
        if (!dtype_is_float(value->type) || shapes_depend[value->id]) continue;
        if (!trainable || (value->type == TYPE_F32 && value->shape.rank && value->uses && !is_statistic(value)))
            PUSH(arena, weights, value);
    }
    return weights;
}

int expose_weight(Value *weight) {
    const Values *inputs = &weight->graph->inputs;
    weight->known = NULL;
    if (!weight->is_input) graph_add_input(weight->graph, weight);
    int place = inputs->count - 1;
    while (inputs->items[place] != weight) place--;
    return place;
}

bool read_weight(const Value *weight, Arena *arena, Tensor *tensor, Error *error) {
    *tensor = (Tensor){weight->type, weight->shape, NULL};
    if (!tensor_allocate(tensor, arena, error)) return false;
    constant_read(weight->constant, tensor->data);
    return true;
}
