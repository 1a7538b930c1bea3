/* The library as an execution provider of ONNX Runtime. docs/python.md says what it does, and architecture.md how. */
#pragma once

#include "bf16rewrite.h"

#include <onnxruntime_c_api.h>
#include <stdbool.h>

#define PROVIDER_NAME "Bf16RewriteExecutionProvider"

/* Set when the library is registered. */
extern const OrtApi *ort;

/* Passes a failure on to the caller. */
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        OrtStatus *failure = (call);                                                                                   \
        if (failure) return failure;                                                                                   \
    } while (0)

/* ---- support.c ---- */

OrtStatus *status_printf(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Frees the error. NULL gives NULL. */
OrtStatus *status_from(bf16r_error *error);
void log_printf(const OrtLogger *logger, OrtLoggingLevel level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Memory that is freed all at once. A zeroed Pool is empty. */
typedef struct {
    struct Block *last;
} Pool;

/* Zeroed. */
void *pool_allocate(Pool *pool, size_t count, size_t size) __attribute__((returns_nonnull));
char *pool_printf(Pool *pool, const char *format, ...) __attribute__((format(printf, 2, 3)));
void pool_free(Pool *pool);
#define POOL_ARRAY(pool, type, count) ((type *)pool_allocate(pool, count, sizeof(type)))

/* An entry is NULL where an optional operand is left out. */
typedef struct {
    const OrtValueInfo **items;
    size_t count;
} ValueList;

typedef enum { NODE_INPUTS, NODE_OUTPUTS, NODE_CAPTURES, NODE_SIDES } NodeSide;

OrtStatus *list_node_values(const OrtNode *node, NodeSide side, Pool *pool, ValueList *list);
/* "" for a value that is left out. NULL follows the last. */
OrtStatus *list_names(ValueList values, Pool *pool, const char ***names);
OrtStatus *list_nodes(const OrtGraph *graph, Pool *pool, const OrtNode ***nodes, size_t *count);
/* ONNX's number for the type of a tensor's elements, or 0 if the value is no tensor. */
OrtStatus *element_type_of(const OrtValueInfo *value, ONNXTensorElementDataType *type);

/* ---- settings.c ---- */

typedef struct {
    bf16r_policy *policy;
    bool has_policy; /* the user gave some of it */
    bool rewrites;
    int threads;
} Settings;

/* The policy is to be freed either way. */
OrtStatus *settings_read(const OrtSessionOptions *options, Settings *settings);

/* ---- import.c ---- */

/* The graph as a model, whose nodes are in the graph's order. It keeps none of ONNX Runtime's memory. */
OrtStatus *import_graph(const OrtGraph *graph, bf16r_model **model);

/* ---- stages.c ---- */

/* The nodes are all those of a graph, in its order. */
OrtStatus *claim_in_stages(OrtEpGraphSupportInfo *support, const OrtNode **nodes, const bool *claimed, size_t count,
                           Pool *pool);

/* ---- partition.c ---- */

OrtEp *provider_create(const OrtSessionOptions *options, const OrtLogger *logger);
void provider_free(OrtEp *base);

/* ---- compute.c ---- */

/* Takes over the part, whose inputs and outputs are those of its fused node. */
OrtStatus *computation_create(bf16r_model *part, int threads, const OrtLogger *logger, OrtNodeComputeInfo **made);
void computation_free(OrtNodeComputeInfo *info);
