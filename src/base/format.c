/* The records. */
#include "base/format.h"

#include "base/arena.h"
#include "base/fp16.h"

static const FloatFormat formats[] = {
    {
        .type = TYPE_BF16,
        .name = "bf16",
        .precision = 8,
        .largest = 0x1.FEp127,
        .smallest_normal = 0x1p-126,
        .first_opset = 13,
        .from_floats = bf16_from_floats,
        .to_floats = bf16_to_floats,
    },
    {
        .type = TYPE_F16,
        .name = "fp16",
        .precision = 11,
        .largest = 65504,
        .smallest_normal = 0x1p-14,
        .first_opset = 6,
        .from_floats = fp16_from_floats,
        .to_floats = fp16_to_floats,
    },
};

const FloatFormat *format_of(DType type) {
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (formats[i].type == type) return &formats[i];
    return NULL;
}

const char *format_name(DType type) {
    if (format_of(type)) return format_of(type)->name;
    return type == TYPE_F32 ? "fp32" : dtype_name(type);
}

float format_round(const FloatFormat *format, float value) {
    uint16_t half;
    format->from_floats(&half, &value, 1, ROUND_NEAREST);
    format->to_floats(&value, &half, 1);
    return value;
}
