/* Errors, memory, and ONNX Runtime's lists. */
#include "provider/provider.h"

#include <stdarg.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

const OrtApi *ort;

struct Block {
    struct Block *previous;
    max_align_t data[];
};

void *pool_allocate(Pool *pool, size_t count, size_t size) {
    struct Block *block = calloc(1, sizeof *block + count * size);
    if (!block) abort();
    block->previous = pool->last;
    pool->last = block;
    return block->data;
}

void pool_free(Pool *pool) {
    while (pool->last) {
        struct Block *block = pool->last;
        pool->last = block->previous;
        free(block);
    }
}

__attribute__((format(printf, 2, 0))) static char *pool_vprintf(Pool *pool, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *text = pool_allocate(pool, size, 1);
    vsnprintf(text, size, format, arguments);
    return text;
}

char *pool_printf(Pool *pool, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    char *text = pool_vprintf(pool, format, arguments);
    va_end(arguments);
    return text;
}

OrtStatus *status_printf(const char *format, ...) {
    Pool pool = {0};
    va_list arguments;
    va_start(arguments, format);
    char *safe = bf16r_printable(pool_vprintf(&pool, format, arguments));
    va_end(arguments);
    OrtStatus *status = ort->CreateStatus(ORT_FAIL, safe);
    bf16r_free(safe);
    pool_free(&pool);
    return status;
}

OrtStatus *status_from(bf16r_error *error) {
    OrtStatus *status = error ? status_printf("bf16rewrite: %s", bf16r_error_message(error)) : NULL;
    bf16r_error_free(error);
    return status;
}

void log_printf(const OrtLogger *logger, OrtLoggingLevel level, const char *format, ...) {
    Pool pool = {0};
    va_list arguments;
    va_start(arguments, format);
    char *safe = bf16r_printable(pool_vprintf(&pool, format, arguments));
    va_end(arguments);
    ort->ReleaseStatus(ort->Logger_LogMessage(logger, level, safe, "provider", 0, "bf16rewrite"));
    bf16r_free(safe);
    pool_free(&pool);
}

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

OrtStatus *list_nodes(const OrtGraph *graph, Pool *pool, const OrtNode ***nodes, size_t *count) {
    TRY(ort->Graph_GetNumNodes(graph, count));
    *nodes = POOL_ARRAY(pool, const OrtNode *, *count);
    return ort->Graph_GetNodes(graph, *nodes, *count);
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
