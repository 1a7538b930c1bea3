/* The ONNX format. */
#pragma once

#include "formats/side_file.h"

/* The metadata of a node under which scopes and guards travel. */
#define ONNX_SCOPE_KEY "bf16rewrite.scope"
#define ONNX_GUARDS_KEY "bf16rewrite.guards"

/* Constants view `bytes`. */
bool onnx_read(Model *model, Bytes bytes, Error *error);
/* Reads one TensorProto, as in ONNX's test data. The tensor may view `bytes`. */
bool onnx_read_tensor(Bytes bytes, Arena *arena, Tensor *tensor, Error *error);
/* Fills a declaration's type, shape and symbols from a TypeProto. */
bool onnx_read_type(Bytes bytes, Arena *arena, Declaration *declared, Error *error);

bool onnx_fits_one_file(const Model *model);
bool onnx_write(const Model *model, const SideFile *side, FILE *stream, Error *error);
