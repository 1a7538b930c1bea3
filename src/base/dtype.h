/* Element types, numbered as in ONNX. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    TYPE_UNKNOWN,
    TYPE_F32,
    TYPE_U8,
    TYPE_I8,
    TYPE_U16,
    TYPE_I16,
    TYPE_I32,
    TYPE_I64,
    TYPE_STRING,
    TYPE_BOOL,
    TYPE_F16,
    TYPE_F64,
    TYPE_U32,
    TYPE_U64,
    TYPE_BF16 = 16,
    TYPE_SEQUENCE = 62, /* ours: a list of tensors */
    TYPE_OPAQUE,        /* ours: a map, an optional, or a type newer than we know */
} DType;

const char *dtype_name(DType type);
/* Takes our names and NumPy's, in any letter case. TYPE_UNKNOWN if there is no such type. */
DType dtype_parse(const char *name);
/* 0 where elements have no fixed size. */
int dtype_bits(DType type);
/* Bytes per element of a type that we compute on, else 0. */
size_t dtype_size(DType type);

static inline bool dtype_is_float(DType type) {
    return type == TYPE_F32 || type == TYPE_BF16 || type == TYPE_F16 || type == TYPE_F64;
}

/* One of the 16-bit formats, which base/format.h describes. */
static inline bool dtype_is_narrow(DType type) {
    return type == TYPE_BF16 || type == TYPE_F16;
}

static inline bool dtype_is_unsigned(DType type) {
    return type == TYPE_U8 || type == TYPE_U16 || type == TYPE_U32 || type == TYPE_U64;
}

/* The two types that products and fused programs read and write. */
static inline bool dtype_is_f32_or_bf16(DType type) {
    return type == TYPE_F32 || type == TYPE_BF16;
}
