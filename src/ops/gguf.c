/* DequantizePacked: the block formats of GGUF. Those that need a large codebook are not among them. */
#include "base/bf16.h"
#include "base/fp16.h"
#include "ops/common.h"

#include <inttypes.h>
#include <math.h>

static float half_at(const uint8_t *bytes) {
    return fp16_to_float((uint16_t)(bytes[0] | bytes[1] << 8));
}

/* Of 32 codes in 16 bytes: the low halves come first. */
static int nibble(const uint8_t *bytes, int i) {
    return bytes[i % 16] >> (i / 16 * 4) & 15;
}

static int bit(const uint8_t *bytes, int i) {
    return bytes[i / 8] >> (i % 8) & 1;
}

/* Of 256 codes in 64 bytes: each run of 32 bytes holds four runs of 32 codes. */
static int crumb(const uint8_t *bytes, int i) {
    return bytes[i / 128 * 32 + i % 32] >> (i / 32 % 4 * 2) & 3;
}

/* Each of these gives element i of a block. */

static float q4_0(const uint8_t *block, int i) {
    return half_at(block) * (float)(nibble(block + 2, i) - 8);
}

static float q4_1(const uint8_t *block, int i) {
    return half_at(block) * (float)nibble(block + 4, i) + half_at(block + 2);
}

static float q5_0(const uint8_t *block, int i) {
    return half_at(block) * (float)(nibble(block + 6, i) + 16 * bit(block + 2, i) - 16);
}

static float q5_1(const uint8_t *block, int i) {
    return half_at(block) * (float)(nibble(block + 8, i) + 16 * bit(block + 4, i)) + half_at(block + 2);
}

static float q8_0(const uint8_t *block, int i) {
    return half_at(block) * (float)(int8_t)block[2 + i];
}

static float iq4_nl(const uint8_t *block, int i) {
    static const float levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
    return half_at(block) * levels[nibble(block + 2, i)];
}

static float mxfp4(const uint8_t *block, int i) {
    static const float doubled[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    return ldexpf(1, block[0] - 128) * doubled[nibble(block + 1, i)];
}

static float q2_k(const uint8_t *block, int i) {
    int scale = block[i / 16] & 15, least = block[i / 16] >> 4;
    return half_at(block + 80) * (float)scale * (float)crumb(block + 16, i) - half_at(block + 82) * (float)least;
}

/* Eight runs of 32 codes, each with a scale and a minimum of six bits. */
static float scale_k(const uint8_t *block, int i, int code) {
    const uint8_t *packed = block + 4;
    int run = i / 32;
    int scale = run < 4 ? packed[run] & 63 : (packed[run + 4] & 15) | packed[run - 4] >> 6 << 4;
    int least = run < 4 ? packed[run + 4] & 63 : packed[run + 4] >> 4 | packed[run] >> 6 << 4;
    return half_at(block) * (float)scale * (float)code - half_at(block + 2) * (float)least;
}

static int nibble_k(const uint8_t *bytes, int i) {
    return bytes[i / 64 * 32 + i % 32] >> (i / 32 % 2 * 4) & 15;
}

static float q4_k(const uint8_t *block, int i) {
    return scale_k(block, i, nibble_k(block + 16, i));
}

static float q5_k(const uint8_t *block, int i) {
    return scale_k(block, i, nibble_k(block + 48, i) + 16 * (block[16 + i % 32] >> (i / 32) & 1));
}

static float q6_k(const uint8_t *block, int i) {
    int low = block[i / 128 * 64 + i % 64] >> (i / 64 % 2 * 4) & 15;
    return half_at(block + 208) * (float)(int8_t)block[192 + i / 16] * (float)(low + 16 * crumb(block + 128, i) - 32);
}

typedef struct {
    const char *name;
    int elements, bytes;
    float (*decode)(const uint8_t *block, int i);
} Format;

static const Format *block_format_of(const Node *node) {
    static const Format formats[] = {
        {"gguf:q4_0", 32, 18, q4_0},   {"gguf:q4_1", 32, 20, q4_1},   {"gguf:q5_0", 32, 22, q5_0},
        {"gguf:q5_1", 32, 24, q5_1},   {"gguf:q8_0", 32, 34, q8_0},   {"gguf:iq4_nl", 32, 18, iq4_nl},
        {"gguf:mxfp4", 32, 17, mxfp4}, {"gguf:q2_k", 256, 84, q2_k},  {"gguf:q4_k", 256, 144, q4_k},
        {"gguf:q5_k", 256, 176, q5_k}, {"gguf:q6_k", 256, 210, q6_k},
    };
    for (int i = 0; i < COUNT_OF(formats); i++)
        if (attribute_is(node, "format", "", formats[i].name)) return &formats[i];
    return NULL;
}

static bool packed_supports(const Node *node, Error *error) {
    return block_format_of(node) ||
           FAIL_UNSUPPORTED(error, "the format \"%s\" cannot be executed", attribute_string(node, "format", ""));
}

static bool packed_infer(Node *node, Error *error) {
    if (!packed_supports(node, error)) return false;
    const Format *format = block_format_of(node);
    Shape *shape = &node->outputs[0]->shape;
    if (!node_attribute_shape(node, "shape", shape, error)) return false;

    int64_t bytes = shape_count(input_shape(node, 0));
    if (shape->rank && shape->dims[shape->rank - 1] % format->elements == 0 &&
        shape_count(shape) / format->elements * format->bytes == bytes)
        return true;
    return FAIL(error, "%" PRId64 " bytes are not %s in %s", bytes, shape_text(shape).text, format->name);
}

static bool packed_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    const Format *format = block_format_of(node);
    const uint8_t *block = in->data;
    for (int64_t first = 0; first < shape_count(&out->shape); first += format->elements) {
        for (int i = 0; i < format->elements; i++) tensor_set(out, first + i, format->decode(block, i));
        block += format->bytes;
    }
    return true;
}

const OpDef op_dequantize_packed = {
    .name = "DequantizePacked",
    .types = types_fp32_by_default,
    .supports = packed_supports,
    .infer = packed_infer,
    .eval = packed_eval,
};
