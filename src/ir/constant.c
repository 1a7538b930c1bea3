/* Reading constants without holding them in memory. */
#include "ir/constant.h"

#include "base/file.h"

Constant *constant_of(Arena *arena, const Tensor *tensor) {
    Constant *constant = NEW(arena, Constant);
    *constant = (Constant){.type = tensor->type, .shape = tensor->shape, .bytes = {tensor->data, tensor_bytes(tensor)}};
    return constant;
}

Constant *constant_rounded(Arena *arena, const Constant *constant, DType type, Rounding rounding) {
    Constant *clone = arena_copy(arena, constant, sizeof *constant);
    clone->type = type;
    clone->from_f32 = true;
    clone->rounding = rounding;
    return clone;
}

Tensor constant_stored(const Constant *constant) {
    return (Tensor){constant->from_f32 ? TYPE_F32 : constant->type, constant->shape, (void *)constant->bytes.data};
}

size_t constant_size(const Constant *constant) {
    return constant->from_f32 ? constant->bytes.size / 2 : constant->bytes.size;
}

void constant_stream(const Constant *constant, ConstantSink *sink, void *context) {
    enum { PIECE = 128 * 1024, RELEASE_EVERY = 32 * PIECE };
    uint8_t rounded[PIECE / 2];
    Bytes bytes = constant->bytes;
    for (size_t done = 0, released = 0; done < bytes.size;) {
        Bytes piece = {bytes.data + done, MIN(bytes.size - done, PIECE)};
        done += piece.size;
        if (constant->from_f32) {
            format_of(constant->type)->from_floats(rounded, piece.data, piece.size / 4, constant->rounding);
            piece = (Bytes){rounded, piece.size / 2};
        }
        sink(context, piece);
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
