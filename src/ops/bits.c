/* Ops on the bits of integers, and Pack and Unpack, which put small codes end to end. */
#include "ops/common.h"

#include <inttypes.h>

/* A shift by the width or more, or by less than nothing, leaves only the sign's fill. */
static int64_t shift(const Node *node, DType type, int64_t bits, int64_t by) {
    bool in_range = by >= 0 && by < dtype_bits(type);
    if (attribute_is(node, "direction", "", "LEFT")) return in_range ? (int64_t)((uint64_t)bits << by) : 0;
    if (dtype_is_unsigned(type)) return in_range ? (int64_t)((uint64_t)bits >> by) : 0;
    return bits >> (in_range ? by : 63);
}

static int64_t combine_bits(const Node *node, DType type, int64_t a, int64_t b) {
    if (node->op == &op_bitwise_and) return a & b;
    if (node->op == &op_bitwise_or) return a | b;
    if (node->op == &op_bitwise_xor) return a ^ b;
    return node->op == &op_bitwise_not ? ~a : shift(node, type, a, b);
}

static bool bitwise_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    const Tensor *last = &in[node->input_count - 1];
    EACH_INDEX (index, &out->shape) {
        int64_t a = tensor_get_int(in, shape_offset(&in->shape, index.at, out->shape.rank));
        int64_t b = tensor_get_int(last, shape_offset(&last->shape, index.at, out->shape.rank));
        tensor_set_int(out, index.flat, combine_bits(node, in->type, a, b));
    }
    return true;
}

#define BITWISE(title) .name = (title), .traits = OP_ELEMENTWISE, .infer = infer_broadcast, .eval = bitwise_eval
const OpDef op_bitwise_and = {BITWISE("BitwiseAnd")};
const OpDef op_bitwise_or = {BITWISE("BitwiseOr")};
const OpDef op_bitwise_xor = {BITWISE("BitwiseXor")};
const OpDef op_bitwise_not = {BITWISE("BitwiseNot")};
const OpDef op_bit_shift = {BITWISE("BitShift")};

static void bit_cast_types(Node *node) {
    op_cast.types(node);
}

static bool bit_cast_infer(Node *node, Error *error) {
    DType from = node->inputs[0]->type, to = node->outputs[0]->type;
    if (dtype_size(from) != dtype_size(to))
        return FAIL(error, "%s and %s differ in width", dtype_name(from), dtype_name(to));
    return infer_like_input(node, error);
}

static bool bit_cast_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)node;
    (void)error;
    tensor_copy(&(Tensor){.type = in->type, .data = out->data}, 0, in, 0, shape_count(&in->shape));
    return true;
}

const OpDef op_bit_cast = {
    .name = "BitCast",
    .precise_operands = SLOT(0),
    .coordinate_operands = SLOT(0),
    .types = bit_cast_types,
    .infer = bit_cast_infer,
    .eval = bit_cast_eval,
};

/* Each group of codes is one number in the radix, the first code its lowest digit, and takes `width` bits. */
typedef struct {
    int64_t radix, group;
    int width, word_bits;
} Coding;

static bool read_coding(const Node *node, DType words, Coding *coding, Error *error) {
    int64_t bits = attribute_int(node, "bits", 0);
    *coding = (Coding){.radix = attribute_int(node, "radix", 0),
                       .group = attribute_int(node, "group_size", 0),
                       .word_bits = dtype_bits(words)};
    if (bits >= 1 && bits <= 8 && !coding->radix && !coding->group) {
        coding->radix = 1 << bits;
        coding->group = 1;
    } else if (bits || coding->radix < 2 || coding->radix > 256 || coding->group < 1) {
        return FAIL(error, "it needs bits from 1 to 8, or a radix from 2 to 256 and a group_size");
    }
    if (words != TYPE_U8 && words != TYPE_U32) return FAIL(error, "its words must be u8 or u32");

    int64_t numbers = 1;
    for (int64_t i = 0; i < coding->group; i++)
        if (__builtin_mul_overflow(numbers, coding->radix, &numbers))
            return FAIL(error, "a group does not fit 63 bits");
    coding->width = 64 - __builtin_clzll((uint64_t)numbers - 1);
    return node_check_axis(node, -1, error);
}

static int64_t words_for(const Coding *coding, int64_t codes) {
    return divide_up(divide_up(codes, coding->group) * coding->width, coding->word_bits);
}

static void pack_types(Node *node) {
    set_type(node, 0, attribute_int(node, "output_type", TYPE_U8) == TYPE_U32 ? TYPE_U32 : TYPE_U8);
}

static bool pack_infer(Node *node, Error *error) {
    Coding coding;
    if (!read_coding(node, node->outputs[0]->type, &coding, error)) return false;
    Shape shape = *input_shape(node, 0);
    shape.dims[node_axis(node, -1)] = words_for(&coding, shape.dims[node_axis(node, -1)]);
    set_shape(node, 0, shape);
    return true;
}

static bool unpack_infer(Node *node, Error *error) {
    Coding coding;
    if (!read_coding(node, node->inputs[0]->type, &coding, error) || !node_require_scalars(node, SLOT(1), error))
        return false;
    Shape shape = *input_shape(node, 0);
    int64_t count = tensor_get_int(node->inputs[1]->known, 0), *size = &shape.dims[node_axis(node, -1)];
    if (count < 0 || count > MAX_ELEMENTS || words_for(&coding, count) != *size)
        return FAIL(error, "%" PRId64 " words do not hold %" PRId64 " codes", *size, count);
    *size = count;
    set_shape(node, 0, shape);
    return true;
}

/* One line of words, as a stream of bits, the lowest first. */
typedef struct {
    const Tensor *words;
    int64_t at, step;
    unsigned __int128 held;
    int count; /* of the bits that are held */
} Stream;

static void pack_line(const Coding *coding, const uint8_t *codes, const Lines *lines, Stream stream) {
    for (int64_t first = 0; first < lines->length; first += coding->group) {
        uint64_t number = 0;
        for (int64_t i = MIN(first + coding->group, lines->length) - 1; i >= first; i--)
            number = number * (uint64_t)coding->radix + codes[i * lines->step];
        stream.held |= (unsigned __int128)number << stream.count;
        stream.count += coding->width;

        int kept = first + coding->group < lines->length ? coding->word_bits - 1 : 0;
        for (; stream.count > kept; stream.count -= coding->word_bits) {
            tensor_set_int(stream.words, stream.at, (int64_t)stream.held);
            stream.held >>= coding->word_bits;
            stream.at += stream.step;
        }
    }
}

static void unpack_line(const Coding *coding, uint8_t *codes, const Lines *lines, Stream stream) {
    for (int64_t first = 0; first < lines->length; first += coding->group) {
        for (; stream.count < coding->width; stream.count += coding->word_bits) {
            stream.held |= (unsigned __int128)tensor_get_int(stream.words, stream.at) << stream.count;
            stream.at += stream.step;
        }
        uint64_t number = (uint64_t)stream.held & (((uint64_t)1 << coding->width) - 1);
        stream.held >>= coding->width;
        stream.count -= coding->width;

        if (coding->group == 1)
            codes[first * lines->step] = (uint8_t)number;
        else
            for (int64_t i = first; i < MIN(first + coding->group, lines->length); i++) {
                codes[i * lines->step] = (uint8_t)(number % (uint64_t)coding->radix);
                number /= (uint64_t)coding->radix;
            }
    }
}

static bool packing_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    bool packs = node->op == &op_pack;
    const Tensor *codes = packs ? in : out, *words = packs ? out : in;
    Coding coding;
    if (!read_coding(node, words->type, &coding, error)) return false;
    if (!shape_count(&codes->shape)) return true;

    Lines of_codes = lines_along(&codes->shape, node_axis(node, -1)),
          of_words = lines_along(&words->shape, node_axis(node, -1));
    for (int64_t line = 0; line < of_codes.count; line++) {
        uint8_t *first = (uint8_t *)codes->data + line_element(&of_codes, line, 0);
        Stream stream = {.words = words, .at = line_element(&of_words, line, 0), .step = of_words.step};
        if (packs)
            pack_line(&coding, first, &of_codes, stream);
        else
            unpack_line(&coding, first, &of_codes, stream);
    }
    return true;
}

const OpDef op_pack = {.name = "Pack", .types = pack_types, .infer = pack_infer, .eval = packing_eval};
const OpDef op_unpack = {.name = "Unpack", .shape_operands = SLOT(1), .infer = unpack_infer, .eval = packing_eval};
