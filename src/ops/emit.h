/* Building nodes: for expansions, gradients, upgrades and fusions. Each new node is inferred at once. */
#pragma once

#include "ops/infer.h"

/* A failure sticks, so that a formula can be written without a test at each step. */
struct Emitter {
    Graph *graph;
    Node *before;                   /* where nodes go; NULL for the end */
    const Node *origin;             /* lends them its name, line and scope */
    bool for_file;                  /* the nodes may be written, so their results need unique names */
    const Replacement *replacement; /* NULL, or why the nodes take the place of `origin` in the file */
    bool ignores_misfits;           /* sizes may be guesses, so a node that does not fit them only lacks shapes */
    bool failed;
    Error *error;
};

/* Emits before `node`, on its behalf. */
Emitter emitter_at(Node *node, Error *error);

/* A node with one result, to be given its attributes and then passed to emit_end. */
Node *emit_begin(Emitter *emitter, const OpDef *op, int input_count, Value *const *inputs);
Node *emit_begin_with_results(Emitter *emitter, const OpDef *op, int input_count, Value *const *inputs,
                              int output_count);
Value *emit_end(Emitter *emitter, Node *node);

#define BEGIN(emitter, op, ...)                                                                                        \
    emit_begin(emitter, &op_##op, (int)(sizeof((Value *[]){__VA_ARGS__}) / sizeof(Value *)), (Value *[]){__VA_ARGS__})
#define EMIT(emitter, op, ...) emit_end(emitter, BEGIN(emitter, op, __VA_ARGS__))

/* Makes the readers of `old`, which may be NULL, read `value` in the type of `old`. A new value takes over the name. */
void emit_replace(Emitter *emitter, Value *old, Value *value);

/* Zeroed, for the caller to fill before it emits a reader. Empty if the emitter has failed. */
Value *emit_constant(Emitter *emitter, DType type, Shape shape, Tensor *contents);
Value *emit_ints(Emitter *emitter, Ints values);
/* A scalar of the type of `like`. */
Value *emit_number(Emitter *emitter, const Value *like, double number);
Value *emit_typed_number(Emitter *emitter, DType type, double number);
/* 0, 1, and so on. */
Value *emit_count_up(Emitter *emitter, DType type, int64_t count);
/* Fails the emitter, as unsupported. It returns `any`, for the formula to go on with. */
Value *emit_refuse(Emitter *emitter, Value *any, const char *what);
/* Whether a condition on sizes is known to hold. The plan is then never rebound to sizes for which it does not. */
bool emit_decide(Emitter *emitter, Value *condition);
/* The plan is never rebound to other sizes of this value, for an expansion that has looked at them after all. */
void emit_pin_sizes(Emitter *emitter, Value *value);
/* The value; but a run in which the condition does not hold everywhere fails. */
Value *emit_require(Emitter *emitter, Value *value, Value *condition, const char *complaint);
/* A Reshape, in which 0 keeps a size and -1 takes the rest, and a Slice. Neither looks at its operand's shape. */
Value *emit_reshape_symbolic(Emitter *emitter, Value *value, Ints dims);
Value *emit_slice_symbolic(Emitter *emitter, Value *value, int axis, int64_t start, int64_t end);
Value *emit_zeros(Emitter *emitter, const Value *like, Shape shape);

/* Each of these returns its operand where there is nothing to do. */
Value *emit_cast(Emitter *emitter, Value *value, DType type);
/* To fp32 from the 16-bit types, so that a formula rounds only once. Takes NULL too. */
Value *emit_widen(Emitter *emitter, Value *value);
Value *emit_scale(Emitter *emitter, Value *value, double factor);
Value *emit_reshape(Emitter *emitter, Value *value, Shape shape);
Value *emit_expand(Emitter *emitter, Value *value, Shape shape);
/* Unlike the two before them, these name no sizes, so they hold for any. Bit i of `axes` is axis i. */
Value *emit_unsqueeze(Emitter *emitter, Value *value, unsigned axes);
Value *emit_squeeze(Emitter *emitter, Value *value, unsigned axes);
/* Adds or removes leading axes of size 1. */
Value *emit_to_rank(Emitter *emitter, Value *value, int rank);
/* The sizes of the axes in [from, to), as a vector. */
Value *emit_sizes(Emitter *emitter, Value *value, int from, int to);
/* All its sizes, but `size`, a vector of one, for that axis. */
Value *emit_sizes_with(Emitter *emitter, Value *value, int axis, Value *size);
/* A Reshape to sizes that are a value, in which 0 is a size. */
Value *emit_reshape_to(Emitter *emitter, Value *value, Value *sizes);
Value *emit_transpose(Emitter *emitter, Value *value, Ints order);
Value *emit_move_axis(Emitter *emitter, Value *value, int from, int to);
Value *emit_swap_last_two(Emitter *emitter, Value *value);
Value *emit_slice(Emitter *emitter, Value *value, int axis, int64_t start, int64_t end, int64_t step);
Value *emit_concat(Emitter *emitter, Value *const *parts, int count, int axis);
Value *emit_gather(Emitter *emitter, Value *value, Value *indices, int axis);
/* Shapes a vector so that it broadcasts along one axis of a tensor of the given rank. */
Value *emit_along(Emitter *emitter, Value *vector, int axis, int rank);

/* Ends a node whose sums are to stay fp32, though its operands may be bf16. */
Value *emit_end_wide(Emitter *emitter, Node *node);
Value *emit_product(Emitter *emitter, Value *a, Value *b);
/* Keeps the reduced axes, and widens. Bit i of `axes` is axis i. */
Value *emit_reduce(Emitter *emitter, const OpDef *op, Value *value, unsigned axes);
/* Undoes a broadcast: sums in fp32 down to `shape`. */
Value *emit_sum_to(Emitter *emitter, Value *value, Shape shape);
/* The transpose of a Gather from a tensor of `shape`. */
Value *emit_scatter_add(Emitter *emitter, Value *updates, Value *indices, int axis, Shape shape);
