/* Constants that hold one number for each channel. */
#include "passes/amp/correct.h"

float *vector_read(Value *value, int trailing_axes, int64_t count, Arena *arena) {
    const Value *weight = value ? value_source_weight(value) : NULL;
    if (!weight) return NULL;
    const Constant *constant = constant_in_fp32(weight->constant);
    if (!constant) return NULL;
    const int axis = constant->shape.rank - 1 - trailing_axes;
    if (shape_count(&constant->shape) != count || (count > 1 && (axis < 0 || constant->shape.dims[axis] != count)))
        return NULL;

    float *values = NEW_ARRAY(arena, float, count);
    constant_read(constant, values);
    return values;
}

Value *vector_emit(const Layer *layer, const char *role, DType type, int rank, const double *values, int64_t count) {
    Graph *graph = layer->node->graph;
    Arena *arena = node_arena(layer->node);
    Tensor tensor = {
        .type = type, .shape = {rank, {count}}, .data = arena_alloc(arena, (size_t)count * dtype_size(type))};
    for (int axis = 1; axis < rank; axis++) tensor.shape.dims[axis] = 1;
    for (int64_t i = 0; i < count; i++) tensor_set(&tensor, i, values[i]);
    const char *name = model_fresh_name(graph->model, arena_printf(arena, "%s.%s", node_label(layer->node), role));
    return graph_add_initializer(graph, name, constant_of(arena, &tensor));
}
