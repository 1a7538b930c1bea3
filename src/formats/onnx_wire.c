/* protobuf-c copies every byte, recurses without limit and fails without saying where. So it is given a skeleton of
 * the file: checked, of bounded depth, and with a reference in place of each weight. */
#include "formats/onnx_wire.h"

#include "base/file.h"

#include <limits.h>

enum { WIRE_VARINT = 0, WIRE_64 = 1, WIRE_BYTES = 2, WIRE_32 = 5, RAW_DATA = 9, LENGTH_SIZE = 5 };

static void *allocate(void *arena, size_t size) {
    return arena_try_alloc(arena, size);
}

static void keep(void *arena, void *memory) {
    (void)arena;
    (void)memory;
}

void *wire_unpack(const ProtobufCMessageDescriptor *type, Bytes bytes, Arena *arena) {
    return protobuf_c_message_unpack(type, &(ProtobufCAllocator){allocate, keep, arena}, bytes.size, bytes.data);
}

Bytes wire_pack(const void *message, Arena *arena) {
    uint8_t *data = arena_alloc(arena, protobuf_c_message_get_packed_size(message));
    return (Bytes){data, protobuf_c_message_pack(message, data)};
}

Bytes wire_extra(const void *message, Arena *arena) {
    ProtobufCMessage extra = *(const ProtobufCMessage *)message;
    extra.descriptor = &pb__extra__descriptor;
    return extra.n_unknown_fields ? wire_pack(&extra, arena) : (Bytes){0};
}

void *wire_message(const ProtobufCMessageDescriptor *type, Bytes extra, Arena *arena) {
    ProtobufCMessage *message = arena_alloc(arena, type->sizeof_message);
    const ProtobufCMessage *fields = extra.size ? wire_unpack(&pb__extra__descriptor, extra, arena) : NULL;
    protobuf_c_message_init(type, message);
    if (fields) {
        message->n_unknown_fields = fields->n_unknown_fields;
        message->unknown_fields = fields->unknown_fields;
    }
    return message;
}

typedef struct {
    Bytes file;
    const uint8_t *released; /* how far the pages of a mapped file have been let go; else NULL */
    uint8_t *skeleton;       /* NULL while measuring */
    size_t size;
    Error *error;
} Scanner;

static void emit(Scanner *scanner, const void *data, size_t size) {
    if (scanner->skeleton) memcpy(scanner->skeleton + scanner->size, data, size);
    scanner->size += size;
}

/* A length is padded to five bytes, so that it can be filled in after what it measures. */
static void patch_length(Scanner *scanner, size_t start) {
    size_t length = scanner->size - start - LENGTH_SIZE;
    if (!scanner->skeleton) return;
    for (int i = 0; i < LENGTH_SIZE; i++) {
        unsigned more = i + 1 < LENGTH_SIZE ? 0x80 : 0;
        scanner->skeleton[start + (size_t)i] = (uint8_t)((length >> 7 * i & 0x7F) | more);
    }
}

static bool read_varint(const uint8_t **at, const uint8_t *end, uint64_t *value) {
    *value = 0;
    for (int shift = 0; *at < end && shift < 70; shift += 7) {
        *value |= (uint64_t)(**at & 0x7F) << shift;
        if (*(*at)++ < 0x80) return true;
    }
    return false;
}

static bool corrupt(const Scanner *scanner, const uint8_t *at, const ProtobufCMessageDescriptor *type,
                    const char *cause) {
    return FAIL(scanner->error, "not valid ONNX at byte %td, in a %s: %s", at - scanner->file.data, type->short_name,
                cause);
}

static bool wire_type_fits(const ProtobufCFieldDescriptor *field, unsigned wire_type) {
    if (wire_type == WIRE_BYTES && field->label == PROTOBUF_C_LABEL_REPEATED) return true;
    switch (field->type) {
    case PROTOBUF_C_TYPE_FLOAT: return wire_type == WIRE_32;
    case PROTOBUF_C_TYPE_DOUBLE: return wire_type == WIRE_64;
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_BYTES:
    case PROTOBUF_C_TYPE_MESSAGE: return wire_type == WIRE_BYTES;
    default: return wire_type == WIRE_VARINT;
    }
}

/* The kernel maps far more than the page that is touched, so even skipping the weights would make them resident. */
static void release_behind(Scanner *scanner, const uint8_t *at) {
    if (!scanner->released || at - scanner->released < 4 << 20) return;
    file_release(scanner->released, (size_t)(at - scanner->released));
    scanner->released = at;
}

typedef struct {
    const ProtobufCFieldDescriptor *descriptor; /* NULL if we do not interpret it */
    unsigned number;
    Bytes tag, payload;
} Field;

/* Checks the field that starts at `at`, which moves past it. */
static bool read_field(const Scanner *scanner, const ProtobufCMessageDescriptor *type, const uint8_t **at,
                       const uint8_t *end, Field *field) {
    const uint8_t *start = *at;
    uint64_t tag;
    if (!read_varint(at, end, &tag) || tag < 8 || tag > UINT32_MAX)
        return corrupt(scanner, start, type, "no field starts here");
    field->number = (unsigned)(tag >> 3);
    field->descriptor = protobuf_c_message_descriptor_get_field(type, field->number);
    field->tag = (Bytes){start, (size_t)(*at - start)};

    unsigned wire_type = tag & 7;
    uint64_t size = 0;
    bool whole = true;
    switch (wire_type) {
    case WIRE_32: size = 4; break;
    case WIRE_64: size = 8; break;
    case WIRE_BYTES: whole = read_varint(at, end, &size); break;
    case WIRE_VARINT: whole = read_varint(at, end, &(uint64_t){0}); break;
    default: return corrupt(scanner, start, type, "a field has an unknown wire type");
    }
    if (field->descriptor && !wire_type_fits(field->descriptor, wire_type))
        return corrupt(scanner, start, type, "a field has the wrong wire type");
    if (!whole || size > (uint64_t)(end - *at))
        return corrupt(scanner, start, type, "a field runs past the end; the file may be truncated");
    if (field->descriptor && field->descriptor->type == PROTOBUF_C_TYPE_STRING && memchr(*at, 0, size))
        return corrupt(scanner, start, type, "a name holds a NUL byte");

    field->payload = (Bytes){*at, size};
    *at += size;
    return true;
}

static bool scan(Scanner *scanner, const ProtobufCMessageDescriptor *type, Bytes message, int depth) {
    const uint8_t *at = message.data, *end = at + message.size;
    /* Each level of subgraphs is a Graph, a Node and an Attribute. */
    if (depth > 3 * MAX_NESTING + 5)
        return FAIL_UNSUPPORTED(scanner->error, "at byte %td: graphs nest deeper than the limit of %d",
                                at - scanner->file.data, MAX_NESTING);

    while (at < end) {
        Field field;
        if (!read_field(scanner, type, &at, end, &field)) return false;
        bool is_weight = type == &pb__tensor__descriptor && field.number == RAW_DATA;
        bool is_message = field.descriptor && field.descriptor->type == PROTOBUF_C_TYPE_MESSAGE;
        if (!is_weight && !is_message) {
            emit(scanner, field.tag.data, (size_t)(at - field.tag.data));
            continue;
        }

        emit(scanner, field.tag.data, field.tag.size);
        size_t length_at = scanner->size;
        scanner->size += LENGTH_SIZE;
        if (is_weight)
            emit(scanner, &field.payload, sizeof field.payload);
        else if (!scan(scanner, field.descriptor->descriptor, field.payload, depth + 1))
            return false;
        patch_length(scanner, length_at);
        release_behind(scanner, at);
    }
    return true;
}

void *wire_unpack_without_weights(const ProtobufCMessageDescriptor *type, Bytes bytes, bool mapped, Arena *arena,
                                  Error *error) {
    Scanner measurer = {bytes, mapped ? bytes.data : NULL, .error = error}, writer = measurer;
    if (!scan(&measurer, type, bytes, 0)) return NULL;
    writer.skeleton = measurer.size <= INT_MAX ? arena_try_alloc(arena, measurer.size) : NULL;
    if (!writer.skeleton) {
        error_set(error, ERROR_UNSUPPORTED, "the graph, apart from its weights, is too large (%zu bytes)",
                  measurer.size);
        return NULL;
    }

    scan(&writer, type, bytes, 0);
    void *message = wire_unpack(type, (Bytes){writer.skeleton, writer.size}, arena);
    if (!message) error_set(error, ERROR_INVALID, "not valid ONNX: a list of numbers or a tag is malformed");
    return message;
}
