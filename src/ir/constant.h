/* Immutable tensors of a model: weights, and tensors in attributes. */
#pragma once

#include "base/format.h"
#include "base/parallel.h"
#include "base/tensor.h"

typedef struct Constant {
    DType type;
    Shape shape;
    Bytes bytes; /* as stored, often a view of the mapped file */
    bool mapped; /* whether they are such a view */
    /* A derived constant has the bytes of its source, and is converted from that whenever it is read. */
    const struct Constant *source;
    int exponent;      /* of the power of two by which it is multiplied on the way */
    Rounding rounding; /* of that conversion */
    bool sparse;       /* `extra` holds a whole SparseTensorProto */
    const char *name;  /* of a tensor in an attribute, or NULL */
    Bytes extra;       /* ONNX fields that we do not interpret */
} Constant;

/* Views the tensor's data, which must outlive it. */
Constant *constant_of(Arena *arena, const Tensor *tensor);
/* These derive one constant from another, among fp32 and the 16-bit formats. Nothing is converted yet. */
Constant *constant_converted(Arena *arena, const Constant *constant, DType type, Rounding rounding);
Constant *constant_scaled(Arena *arena, const Constant *constant, int exponent);
/* Of one that is not derived. */
Tensor constant_stored(const Constant *constant);
/* The size when written. */
size_t constant_size(const Constant *constant);

/* Hands over the bytes as they are to be written, in pieces, so that one piece at a time is in memory. */
typedef void ConstantSink(void *context, Bytes piece);
void constant_stream(const Constant *constant, ConstantSink *sink, void *context);
/* Some elements of a float constant. It lets go of the file's pages behind it. */
void constant_read_part(const Constant *constant, Range elements, void *memory);
/* Lets go of the pages of a mapped constant that has been read. */
void constant_release(const Constant *constant);
/* Streams into memory of constant_size bytes. */
void constant_read(const Constant *constant, void *memory);
