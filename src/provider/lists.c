/* ONNX Runtime's lists, each of which takes one call for its length and one for its items. */
#include "provider/provider.h"

#include <search.h>

OrtStatus *list_node_values(const OrtNode *node, NodeSide side, Pool *pool, ValueList *list) {
    const struct {
        __typeof__(ort->Node_GetNumInputs) count;
        __typeof__(ort->Node_GetInputs) fill;
    } getters[] = {
        [NODE_INPUTS] = {ort->Node_GetNumInputs, ort->Node_GetInputs},
        [NODE_OUTPUTS] = {ort->Node_GetNumOutputs, ort->Node_GetOutputs},
        [NODE_CAPTURES] = {ort->Node_GetNumImplicitInputs, ort->Node_GetImplicitInputs},
    };
    TRY(getters[side].count(node, &list->count));
    list->items = POOL_ARRAY(pool, const OrtValueInfo *, list->count);
    return getters[side].fill(node, list->items, list->count);
}

OrtStatus *list_names(ValueList values, Pool *pool, const char ***names) {
    *names = POOL_ARRAY(pool, const char *, values.count + 1);
    for (size_t i = 0; i < values.count; i++) {
        (*names)[i] = "";
        if (values.items[i]) TRY(ort->GetValueInfoName(values.items[i], &(*names)[i]));
    }
    return NULL;
}

OrtStatus *first_result_of(const OrtNode *node, Pool *pool, const char **name) {
    ValueList results;
    TRY(list_node_values(node, NODE_OUTPUTS, pool, &results));
    *name = "";
    for (size_t i = 0; i < results.count; i++)
        if (results.items[i]) return ort->GetValueInfoName(results.items[i], name);
    return NULL;
}

OrtStatus *list_nodes(const OrtGraph *graph, Pool *pool, const OrtNode ***nodes, size_t *count) {
    TRY(ort->Graph_GetNumNodes(graph, count));
    *nodes = POOL_ARRAY(pool, const OrtNode *, *count);
    return ort->Graph_GetNodes(graph, *nodes, *count);
}

OrtStatus *list_bodies(const OrtNode *node, Pool *pool, const OrtGraph ***bodies, size_t *count) {
    TRY(ort->Node_GetNumSubgraphs(node, count));
    if (!*count) return NULL;
    *bodies = POOL_ARRAY(pool, const OrtGraph *, *count);
    return ort->Node_GetSubgraphs(node, *bodies, *count, NULL);
}

OrtStatus *list_outputs(const OrtGraph *graph, Pool *pool, ValueList *list) {
    TRY(ort->Graph_GetNumOutputs(graph, &list->count));
    list->items = POOL_ARRAY(pool, const OrtValueInfo *, list->count);
    return ort->Graph_GetOutputs(graph, list->items, list->count);
}

static int compare_addresses(const void *a, const void *b) {
    return (a > b) - (a < b);
}

static void leave_alone(void *item) {
    (void)item;
}

/* Adds those that are not in the tree `seen` to it, and to `sources` unless that is NULL. */
static void add_unseen(ValueList values, void **seen, ValueList *sources) {
    for (size_t i = 0; i < values.count; i++) {
        if (!values.items[i] || tfind(values.items[i], seen, compare_addresses)) continue;
        tsearch(values.items[i], seen, compare_addresses);
        if (sources) sources->items[sources->count++] = values.items[i];
    }
}

OrtStatus *list_sources(const OrtGraph *graph, Pool *pool, ValueList *list) {
    const OrtNode **nodes;
    size_t count;
    ValueList outputs;
    TRY(list_nodes(graph, pool, &nodes, &count));
    TRY(list_outputs(graph, pool, &outputs));
    ValueList *sides = POOL_ARRAY(pool, ValueList, count * NODE_SIDES);
    size_t room = outputs.count;
    for (size_t i = 0; i < count * NODE_SIDES; i++) {
        TRY(list_node_values(nodes[i / NODE_SIDES], (NodeSide)(i % NODE_SIDES), pool, &sides[i]));
        room += sides[i].count;
    }

    void *seen = NULL;
    *list = (ValueList){.items = POOL_ARRAY(pool, const OrtValueInfo *, room)};
    for (size_t i = 0; i < count * NODE_SIDES; i++)
        add_unseen(sides[i], &seen, i % NODE_SIDES == NODE_OUTPUTS ? NULL : list);
    add_unseen(outputs, &seen, list);
    tdestroy(seen, leave_alone);
    return NULL;
}

OrtStatus *element_type_of(const OrtValueInfo *value, ONNXTensorElementDataType *type) {
    const OrtTypeInfo *info = NULL;
    const OrtTensorTypeAndShapeInfo *tensor = NULL;
    ONNXType kind = ONNX_TYPE_UNKNOWN;
    *type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    TRY(ort->GetValueInfoTypeInfo(value, &info));
    if (info) TRY(ort->GetOnnxTypeFromTypeInfo(info, &kind));
    if (kind == ONNX_TYPE_TENSOR) TRY(ort->CastTypeInfoToTensorInfo(info, &tensor));
    return tensor ? ort->GetTensorElementType(tensor, type) : NULL;
}
