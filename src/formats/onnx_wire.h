/* What stands between ONNX's bytes and protobuf-c. */
#pragma once

#include "ir/graph.h"
#include "onnx.pb-c.h"

/* Parses a message of a flat type, or NULL. */
void *wire_unpack(const ProtobufCMessageDescriptor *type, Bytes bytes, Arena *arena);
/* Parses a message that may nest and hold weights. Each raw_data then holds a Bytes that views the weight. */
void *wire_unpack_without_weights(const ProtobufCMessageDescriptor *type, Bytes bytes, bool mapped, Arena *arena,
                                  Error *error);
Bytes wire_pack(const void *message, Arena *arena);

/* A message's unknown fields in wire format. */
Bytes wire_extra(const void *message, Arena *arena);
/* An empty message with those unknown fields. */
void *wire_message(const ProtobufCMessageDescriptor *type, Bytes extra, Arena *arena);

/* Decodes a tensor from wire_unpack_without_weights. `model`, which finds side files, may be NULL. */
bool wire_constant(const Pb__Tensor *tensor, Model *model, Arena *arena, Constant *constant, Error *error);
