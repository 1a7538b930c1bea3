/* The fusions, and what they use to read patterns. */
#pragma once

#include "ops/common.h"
#include "passes/execution.h"

typedef struct {
    Graph *graph;
    const bool *fixed; /* by id */
    int value_count;   /* values from this id on are newer than `fixed` */
    Arena scratch;
} Fuser;

/* Each looks at one node and, if its pattern is anchored there, emits the fused form. */
typedef void Fusion(const Fuser *fuser, Emitter *emitter, Node *node);
Fusion fuse_biases, fuse_wide_cache, fuse_norm, fuse_attention, fuse_padding, fuse_rotary, fuse_projections,
    fuse_hoist_strides, fuse_sink_reshape;

/* These two come first. The former tells whether it found any fp16. */
bool fuse_widen_fp16(Fuser *fuser, Error *error);
void fuse_narrow_weights(const Fuser *fuser, Error *error);
/* Computes the masks of fused attention without their squares, where it can. */
bool fuse_masks(Fuser *fuser, Error *error);
/* Gathers elementwise nodes into Map nodes. */
void fuse_maps(Fuser *fuser);
/* Lets kernels take in the Maps after them, and one another. */
void fuse_into_kernels(const Fuser *fuser);
/* Replaces spelled-out activations in a program by single instructions, and removes what is then unused. */
void map_simplify(MapProgram *program);

bool fuser_is_fixed(const Fuser *fuser, const Value *value);
/* Looks through a cast from bf16 to fp32, which changes nothing. */
Value *match_before_widening(Value *value);
/* The fixed 16-bit value of which this one is a cast to fp32; else NULL. */
Value *match_narrow_weight(const Fuser *fuser, const Value *value);
/* The value's producer if it has this op, looking through such a cast; else NULL. */
Node *match_producer(Value *value, const OpDef *op);
/* The value's sole reader if it has this op; else NULL. */
Node *match_sole_reader(const Value *value, const OpDef *op);
/* The result of the value's sole reader, if that casts between bf16 and fp32; else the value. */
Value *match_after_cast(Value *value);
/* Of a node with two operands, the one that is not `operand`. */
Value *match_other_operand(const Node *node, const Value *operand);
/* If one operand of a commutative node is a known number that does not widen its shape: the other. Else NULL. */
Value *match_number_operand(const Node *node, double *number);
/* Whether the value has one entry for each index of an axis of `shape`, to which it broadcasts. */
bool match_vector_along(const Value *value, const Shape *shape, int axis);
/* A node that runs `spec`, with a result of the type and shape of `like`. */
Value *fuse_emit(Emitter *emitter, const OpDef *op, const KernelSpec *spec, Value *const *operands, int count,
                 const Value *like);

/* Looks through a multiplication or division by a positive number, which it takes into `scale`. */
Value *match_before_scaling(Value *value, double *scale);

typedef struct {
    bool grouped;   /* one head may stand for several neighbouring ones */
    bool unrounded; /* fp32 may stand for bf16 */
} HeadsWanted;

/* An operand of attention, of rank 4, as a mere transpose of the earliest value that it can be. Unless `scale` is NULL,
 * that takes in the numbers by which it was multiplied since. */
Value *fuse_emit_heads(Emitter *emitter, Value *operand, HeadsWanted wanted, double *scale);

/* `back` is 1 for the last axis. An axis that the value lacks has size 1, as in a broadcast. */
static inline int64_t size_from_end(const Value *value, int back) {
    return value->shape.rank < back ? 1 : value->shape.dims[value->shape.rank - back];
}
