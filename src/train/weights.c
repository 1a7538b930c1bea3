/* Finding weights. */
#include "train/weights.h"

#include "ops/infer.h"

#include <string.h>

static bool is_statistic(const Value *value) {
    EACH_USE (use, value) {
        const Node *node = use->node;
        if (node->op && (slots_have(node->op->statistic_operands, use->slot) ||
                         (op_has(node, OP_IDENTITY) && is_statistic(node->outputs[0]))))
            return true;
    }
    return false;
}

/* By value id. */
static const bool *find_what_decides_shapes(const Model *model, Arena *arena) {
    bool *decides = NEW_ARRAY(arena, bool, model->value_count);
    EACH_NODE_REVERSED (node, model->graph) {
        bool onward = false;
        for (int slot = 0; slot < node->output_count; slot++)
            onward |= node->outputs[slot] && decides[node->outputs[slot]->id];
        if (op_has(node, OP_READS_SHAPE)) onward = false;

        for (int slot = 0; slot < node->input_count; slot++) {
            bool is_shape = node->op && slots_have(node->op->shape_operands, slot);
            if (node->inputs[slot] && (onward || is_shape)) decides[node->inputs[slot]->id] = true;
        }
    }
    return decides;
}

static bool is_trainable(const Value *value) {
    return value->type == TYPE_F32 && value->shape.rank && value->uses && !is_statistic(value);
}

Values model_find_weights(const Model *model, bool trainable, Arena *arena) {
    const bool *decides_shapes = find_what_decides_shapes(model, arena);
    Values weights = {0};
    for (int i = 0; i < model->graph->initializers.count; i++) {
        Value *value = model->graph->initializers.items[i];
        if (!dtype_is_float(value->type) || decides_shapes[value->id]) continue;
        if (!trainable || is_trainable(value)) PUSH(arena, weights, value);
    }
    return weights;
}

int weight_expose(Value *weight) {
    const Values *inputs = &weight->graph->inputs;
    weight->known = NULL;
    if (!weight->is_input) graph_add_input(weight->graph, weight);
    int place = inputs->count - 1;
    while (inputs->items[place] != weight) place--;
    return place;
}

bool weight_read(const Value *weight, Arena *arena, Tensor *tensor, Error *error) {
    *tensor = (Tensor){weight->type, weight->shape, NULL};
    if (!tensor_allocate(tensor, arena, error)) return false;
    constant_read(weight->constant, tensor->data);
    return true;
}

void weight_reinitialize(const Value *value, const Tensor *weight, Random *random) {
    enum { BIAS_SLOT = 2 };
    const Node *node = value->uses->node;
    const Shape *shape = &weight->shape;
    bool is_bias = op_has(node, OP_MATMUL_OR_CONV) ? value->uses->slot == BIAS_SLOT : node->op == &op_add;
    if (is_bias) memset(weight->data, 0, tensor_bytes(weight));
    if (is_bias || shape->rank < 2) return;

    bool by_rows = node->op == &op_matmul || (node->op == &op_gemm && !attribute_int(node, "transB", 0));
    int64_t fan_in = by_rows ? shape->dims[shape->rank - 2] : shape_span(shape, 1, shape->rank);
    for (int64_t i = 0, count = shape_count(shape); i < count; i++)
        tensor_set(weight, i, random_normal(random) * sqrt(2 / (double)fan_in));
}
