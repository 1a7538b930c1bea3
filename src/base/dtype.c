/* Names and sizes of element types. */
#include "base/dtype.h"

#include <strings.h>

static const struct {
    const char *name, *long_name;
    int bits;
    bool computed;
} types[TYPE_OPAQUE + 1] = {
    [TYPE_F32] = {"f32", "float32", 32, true},
    [TYPE_U8] = {"u8", "uint8", 8, true},
    [TYPE_I8] = {"i8", "int8", 8, true},
    [TYPE_U16] = {"u16", "uint16", 16, true},
    [TYPE_I16] = {"i16", "int16", 16, true},
    [TYPE_I32] = {"i32", "int32", 32, true},
    [TYPE_I64] = {"i64", "int64", 64, true},
    [TYPE_STRING] = {"string", "str", 0, false},
    [TYPE_BOOL] = {"bool", "boolean", 8, true},
    [TYPE_F16] = {"f16", "float16", 16, true},
    [TYPE_F64] = {"f64", "float64", 64, true},
    [TYPE_U32] = {"u32", "uint32", 32, true},
    [TYPE_U64] = {"u64", "uint64", 64, true},
    [14] = {"c64", "complex64", 64, false},
    [15] = {"c128", "complex128", 128, false},
    [TYPE_BF16] = {"bf16", "bfloat16", 16, true},
    [17] = {"f8e4m3fn", "float8e4m3fn", 8, false},
    [18] = {"f8e4m3fnuz", "float8e4m3fnuz", 8, false},
    [19] = {"f8e5m2", "float8e5m2", 8, false},
    [20] = {"f8e5m2fnuz", "float8e5m2fnuz", 8, false},
    [21] = {"u4", "uint4", 4, false},
    [22] = {"i4", "int4", 4, false},
    [23] = {"f4e2m1", "float4e2m1", 4, false},
    [24] = {"f8e8m0", "float8e8m0", 8, false},
    [25] = {"u2", "uint2", 2, false},
    [26] = {"i2", "int2", 2, false},
    [27] = {"f6e2m3", "float6e2m3", 6, false},
    [28] = {"f6e3m2", "float6e3m2", 6, false},
    [TYPE_SEQUENCE] = {"sequence", "sequence", 0, false},
    [TYPE_OPAQUE] = {"opaque", "opaque", 0, false},
};

static bool is_named(DType type) {
    return (unsigned)type <= TYPE_OPAQUE && types[type].name;
}

const char *dtype_name(DType type) {
    return is_named(type) ? types[type].name : "unknown";
}

DType dtype_parse(const char *name) {
    if (!strcasecmp(name, "fp32") || !strcasecmp(name, "float")) return TYPE_F32;
    for (DType type = TYPE_F32; type < TYPE_SEQUENCE; type++)
        if (is_named(type) && (!strcasecmp(name, types[type].name) || !strcasecmp(name, types[type].long_name)))
            return type;
    return TYPE_UNKNOWN;
}

int dtype_bits(DType type) {
    return is_named(type) ? types[type].bits : 0;
}

size_t dtype_size(DType type) {
    return is_named(type) && types[type].computed ? (size_t)types[type].bits / 8 : 0;
}
