/* Passes over a whole model. The mixed-precision pass has amp.h, and those for execution have execution.h. */
#pragma once

#include "base/text.h"
#include "ops/op.h"

/* Raising stops here: it is the first opset at which convolutions may be bf16. */
enum { HIGHEST_RAISED_OPSET = 22 };
/* And it starts here. */
enum { FIRST_RAISED_OPSET = 13 };

/* Binds each node to its op record or local function, and checks it against its schema. */
bool model_resolve(Model *model, Error *error);

/* Finds types and shapes. Symbolic dimensions get typical sizes, and what follows from them is marked as guessed. */
bool model_infer(Model *model, Error *error);
/* The same with other guesses, which shows what rests on them. */
bool model_infer_larger(Model *model, int factor, Error *error);

/* The newest opset, at most `wanted`, that every node can be raised to, and the first node that stands in the way. */
int model_upgrade_limit(const Model *model, int wanted, const Node **obstacle);
/* Raises an inferred model to an opset of 13 or more, and infers it again. Fails beyond its limit. */
bool model_upgrade(Model *model, int opset, Error *error);

/* Puts standard ops in the place of those of ONNX Runtime's that cannot be bf16 as they are. It may raise the opset. */
bool model_standardize(Model *model, Error *error);

/* Cuts a model down to what lies between the tensors. They keep the types that they have in `original`, which is the
 * model itself or what it was rewritten from. */
bool model_extract(Model *model, const Model *original, const Strings *inputs, const Strings *outputs, Error *error);

/* Makes each node of that format an fp32 one between casts that round as it did. */
void model_simulate(Model *model, DType low);

/* Puts fp32 in the place of a 16-bit format, but for the model's inputs and outputs. Adds to a count of the tensors. */
bool model_widen(Model *model, DType narrow, int *count, Error *error);
/* Completes what ONNX requires to be stated of the outputs, from what inference found. */
void model_declare_outputs(Model *model);
/* Fails if the schemas do not allow some node's 16-bit operands. */
bool model_verify_formats(const Model *model, Error *error);

/* The node's scope as a path: stated, or left in its metadata or its name by one of PyTorch's exporters. */
const char *node_scope(const Node *node, Arena *arena);

/* Gives each node the scope and the guards of the node of `other` that makes the same tensor. */
void model_borrow_scopes(Model *model, const Model *other);
