/* Models to and from files, in either format. */
#pragma once

#include "ir/graph.h"

#include <stdio.h>

/* The XML form spells attributes without their kinds, which only the ops' schemas know. This gives the kind, or
 * ATTRIBUTE_NONE if the op is unknown; it fails if the op is known and has no such attribute. */
typedef bool AttributeTyper(const char *op, int opset, const char *name, AttributeKind *kind, Error *error);

/* Fills an empty model from the file at its path. The format is told by the contents. */
bool model_read_file(Model *model, AttributeTyper *typer, Error *error);
/* The same from memory, which must outlive the model. Such a model cannot have side files. */
bool model_read_memory(Model *model, Bytes bytes, AttributeTyper *typer, Error *error);
/* The same from another model, which it then needs no longer. Its weights lie in a file without a name, in `folder` or,
 * if that is NULL, in memory. */
bool model_read_through_file(Model *model, const Model *source, const char *folder, Error *error);
/* XXH128 of all that a model was read from: its file or its bytes, and then its side files. A copy has none of these.
 */
const char *model_digest(const Model *model, Arena *arena);

/* Fails unless `path` ends in .onnx or .xml and is none of the model's own files. */
bool model_check_destination(const Model *model, const char *path, Error *error);
/* Whenever it stops, the files at `path` are a whole model: the old one or the new. */
bool model_write_file(const Model *model, const char *path, AttributeTyper *typer, Error *error);
/* As ONNX, with its weights inside. */
bool model_write_stream(const Model *model, FILE *stream, Error *error);
