/* Models from files, ready for the passes, and back to files, verified. */
#pragma once

#include "ir/graph.h"

/* The model comes resolved and inferred; on failure it is NULL. */
bool load_model(const char *path, Model **model, Error *error);
/* Copies the bytes. `name` stands for a path in messages. */
bool load_model_from_memory(const char *name, Bytes bytes, Model **model, Error *error);
/* A copy that is ready for the passes. The source must outlive it. */
bool copy_model(const Model *model, Model **copy, Error *error);

/* `rewritten` adds the check that ONNX allows every bf16 operand, which a file as it came need not pass. */
bool save_model(const Model *model, const char *path, bool rewritten, Error *error);
