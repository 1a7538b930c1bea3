/* Reading constants without holding them in memory. */
#include "ir/constant.h"

#include "base/file.h"

#include <math.h>

Constant *constant_of(Arena *arena, const Tensor *tensor) {
    Constant *constant = NEW(arena, Constant);
    *constant = (Constant){.type = tensor->type, .shape = tensor->shape, .bytes = {tensor->data, tensor_bytes(tensor)}};
    return constant;
}

Constant *constant_converted(Arena *arena, const Constant *constant, DType type, Rounding rounding) {
    Constant *derived = arena_copy(arena, constant, sizeof *constant);
    derived->type = type;
    derived->source = constant;
    derived->exponent = 0;
    derived->rounding = rounding;
    return derived;
}

Constant *constant_scaled(Arena *arena, const Constant *constant, int exponent) {
    Constant *derived = constant_converted(arena, constant, constant->type, ROUND_NEAREST);
    derived->exponent = exponent;
    return derived;
}

Tensor constant_stored(const Constant *constant) {
    return (Tensor){constant->type, constant->shape, (void *)constant->bytes.data};
}

size_t constant_size(const Constant *constant) {
    if (!constant->source) return constant->bytes.size;
    return (size_t)shape_count(&constant->shape) * dtype_size(constant->type);
}

/* So many floats stay in the first level of the cache between the steps of a conversion. */
enum { CONVERTED_AT_ONCE = 2048 };

static void convert(const Constant *constant, Range elements, void *memory);

/* The source's elements in fp32, scaled: where they lie if they can be read there, else in `floats`. */
static const void *source_floats(const Constant *constant, Range elements, float *floats) {
    const Constant *source = constant->source;
    const FloatFormat *format = format_of(source->type);
    if (!format && !source->source && !constant->exponent) return source->bytes.data + elements.first * 4;

    uint16_t halves[CONVERTED_AT_ONCE];
    convert(source, elements, format ? (void *)halves : floats);
    if (format) format->to_floats(floats, halves, (size_t)elements.count);
    const float factor = ldexpf(1, constant->exponent);
#pragma omp simd
    for (int64_t i = 0; i < elements.count; i++) floats[i] *= factor;
    return floats;
}

static void convert(const Constant *constant, Range elements, void *memory) {
    size_t count = (size_t)elements.count, size = dtype_size(constant->type);
    if (!constant->source) {
        memcpy(memory, constant->bytes.data + (size_t)elements.first * size, count * size);
        return;
    }
    float room[CONVERTED_AT_ONCE];
    const void *floats = source_floats(constant, elements, room);
    if (format_of(constant->type))
        format_of(constant->type)->from_floats(memory, floats, count, constant->rounding);
    else
        memcpy(memory, floats, count * size);
}

static void convert_all(const Constant *constant, Range elements, char *memory) {
    for (int64_t done = 0; done < elements.count; done += CONVERTED_AT_ONCE)
        convert(constant, (Range){elements.first + done, MIN(CONVERTED_AT_ONCE, elements.count - done)},
                memory + (size_t)done * dtype_size(constant->type));
}

/* The bytes of one element as it is stored. */
static size_t stored_size(const Constant *constant) {
    while (constant->source) constant = constant->source;
    return dtype_size(constant->type);
}

void constant_read_part(const Constant *constant, Range elements, void *memory) {
    enum { PIECE = 1 << 20 };
    const size_t stored = stored_size(constant);
    for (int64_t done = 0; done < elements.count; done += PIECE) {
        Range piece = {elements.first + done, MIN(PIECE, elements.count - done)};
        convert_all(constant, piece, (char *)memory + (size_t)done * dtype_size(constant->type));
        if (constant->mapped && piece.count == PIECE)
            file_release(constant->bytes.data + (size_t)piece.first * stored, PIECE * stored);
    }
}

void constant_stream(const Constant *constant, ConstantSink *sink, void *context) {
    enum { PIECE = 64 * 1024, RELEASE_EVERY = 64 * PIECE };
    char converted[2 * PIECE];
    Bytes bytes = constant->bytes;
    for (size_t done = 0, released = 0; done < bytes.size;) {
        Bytes piece = {bytes.data + done, MIN(bytes.size - done, PIECE)};
        size_t end = done + piece.size;
        if (constant->source) {
            Range elements = {(int64_t)(done / stored_size(constant)), (int64_t)(piece.size / stored_size(constant))};
            convert_all(constant, elements, converted);
            piece = (Bytes){(uint8_t *)converted, (size_t)elements.count * dtype_size(constant->type)};
        }
        sink(context, piece);
        done = end;
        if (constant->mapped && bytes.size >= PIECE && (done - released >= RELEASE_EVERY || done == bytes.size)) {
            file_release(bytes.data + released, done - released);
            released = done;
        }
    }
}

void constant_release(const Constant *constant) {
    if (constant && constant->mapped) file_release(constant->bytes.data, constant->bytes.size);
}

static void append(void *end, Bytes piece) {
    *(void **)end = mempcpy(*(void **)end, piece.data, piece.size);
}

void constant_read(const Constant *constant, void *memory) {
    constant_stream(constant, append, &memory);
}
