/* Models from files, ready for the passes, and back to files, verified. */
#pragma once

#include "ir/graph.h"

#include <stdio.h>

/* The model comes resolved and inferred; on failure it is NULL. */
bool model_load(const char *path, Model **model, Error *error);
/* Copies the bytes. `name` stands for a path in messages. */
bool model_load_memory(const char *name, Bytes bytes, Model **model, Error *error);
/* The same for ONNX whose external data stays in the lender's memory. */
bool model_load_borrowing(const char *name, Bytes bytes, const Lender *lender, Model **model, Error *error);
/* A copy that needs nothing of its source. Its weights lie in a nameless file in `folder`, or in memory for NULL. */
bool model_detach(const Model *model, const char *folder, Model **copy, Error *error);
/* A copy that is ready for the passes. The source must outlive it. */
bool model_copy(const Model *model, Model **copy, Error *error);

/* `rewritten` adds the check that ONNX allows every 16-bit operand, which a file as it came need not pass. */
bool model_save(const Model *model, const char *path, bool rewritten, Error *error);
bool model_save_stream(const Model *model, bool rewritten, FILE *stream, Error *error);

/* As the user asks for it: to between 13 and 22, and never down. */
bool model_raise_opset(Model *model, int opset, Error *error);
