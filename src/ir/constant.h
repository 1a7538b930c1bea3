/* Immutable tensors of a model: weights, and tensors in attributes. */
#pragma once

#include "base/format.h"
#include "base/tensor.h"

typedef struct {
    DType type;
    Shape shape;
    Bytes bytes;       /* as stored, often a view of the mapped file */
    bool mapped;       /* whether they are such a view */
    bool from_f32;     /* a 16-bit weight whose bytes are still fp32: it is rounded whenever it is read */
    Rounding rounding; /* of that conversion */
    bool sparse;       /* `extra` holds a whole SparseTensorProto */
    const char *name;  /* of a tensor in an attribute, or NULL */
    Bytes extra;       /* ONNX fields that we do not interpret */
} Constant;

/* Views the tensor's data, which must outlive it. */
Constant *constant_of(Arena *arena, const Tensor *tensor);
/* The 16-bit form of an fp32 constant. Nothing is converted yet. */
Constant *constant_rounded(Arena *arena, const Constant *constant, DType type, Rounding rounding);
/* The bytes as they are stored, so in fp32 where `from_f32` is set. */
Tensor constant_stored(const Constant *constant);
/* The size when written. */
size_t constant_size(const Constant *constant);

/* Hands over the bytes as they are to be written, in pieces, so that one piece at a time is in memory. */
typedef void ConstantSink(void *context, Bytes piece);
void constant_stream(const Constant *constant, ConstantSink *sink, void *context);
/* Lets go of the pages of a mapped constant that has been read. */
void constant_release(const Constant *constant);
/* Streams into memory of constant_size bytes. */
void constant_read(const Constant *constant, void *memory);
