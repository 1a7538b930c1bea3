/* Ops that are defined by other ops. Their shapes and their work are those of their definitions. */
#pragma once

#include "ops/common.h"
#include "ops/emit.h"

bool supports_by_definition(const Node *node, Error *error);
bool infer_by_definition(Node *node, Error *error);
double work_by_definition(const Node *node);
/* The node's results, with an entry for each slot of its schema. */
Value **emit_definition(Emitter *emitter, const Node *node);

/* Formulas that definitions share. None looks at its operand's shape. */
/* 0, 1, and so on, along an axis of the value. */
Value *emit_indices(Emitter *emitter, Value *value, int axis);
/* From [batch, tokens, heads * size] to [batch, heads, tokens, size], and back. UNKNOWN takes the size that is left. */
Value *emit_split_heads(Emitter *emitter, Value *value, int64_t heads, int64_t size);
Value *emit_join_heads(Emitter *emitter, Value *value, int64_t width);

/* The bias that hides keys from queries, both [batch, heads, tokens, size]. `starts` has the position of the first
 * query among the keys, and `lengths`, which may be NULL, how many keys count. Both are int64, for each sequence or for
 * all. */
Value *emit_band(Emitter *emitter, Value *queries, Value *keys, Value *starts, Value *lengths, KeyWindow window);
enum { BAND_SIZES, BAND_STARTS, BAND_LENGTHS };
KeyWindow band_window(const Node *node);

#define DEFINED_BY(definition) .define = (definition), .supports = supports_by_definition, .infer = infer_by_definition
#define PRODUCT_DEFINED_BY(definition) DEFINED_BY(definition), .work = work_by_definition
#define MICROSOFT(title) .domain = "com.microsoft", .name = (title)
