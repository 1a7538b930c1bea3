/* TensorProto and TypeProto: the several ways in which ONNX stores data and types. */
#include "base/text.h"
#include "formats/onnx.h"
#include "formats/onnx_wire.h"

static bool view_external(const Pb__Tensor *tensor, Model *model, int64_t size, Constant *constant, Error *error) {
    const char *location = NULL;
    int64_t offset = 0, length = size;
    for (size_t i = 0; i < tensor->n_external_data; i++) {
        const char *key = tensor->external_data[i]->key, *value = tensor->external_data[i]->value;
        if (!key || !value) continue;
        if (!strcmp(key, "location")) location = value;
        int64_t *number = NULL;
        if (!strcmp(key, "offset")) number = &offset;
        if (!strcmp(key, "length")) number = &length;
        if (number && !text_to_int(value, number)) return FAIL(error, "its %s \"%s\" is not a number", key, value);
    }

    if (!model || !location) return FAIL(error, "its external data has no location that can be used");
    if (model->lender) constant->bytes = model->lender->find(model->lender->argument, location);
    if (constant->bytes.data) return true;

    Bytes file;
    model->external_weights = true;
    return side_file_map(model, location, &file, error) && side_file_view(file, offset, length, constant, error);
}

/* Six-bit elements come one to a number, and are stored end to end, from the lowest bit up. */
static Bytes pack_six_bits(const Pb__Tensor *tensor, Arena *arena) {
    size_t size = (6 * tensor->n_int32_data + 7) / 8;
    uint8_t *data = arena_alloc(arena, size + 1);
    for (size_t i = 0; i < tensor->n_int32_data; i++) {
        unsigned placed = ((unsigned)tensor->int32_data[i] & 0x3F) << 6 * i % 8;
        data[6 * i / 8] |= (uint8_t)placed;
        data[6 * i / 8 + 1] |= (uint8_t)(placed >> 8);
    }
    return (Bytes){data, size};
}

/* Each number of a typed field holds one element, or one byte of packed ones, in its low bytes. */
static Bytes gather_typed(const Pb__Tensor *tensor, int bits, Arena *arena) {
    const struct {
        const void *items;
        size_t count, size;
    } fields[] = {
        {tensor->float_data, tensor->n_float_data, 4},   {tensor->int32_data, tensor->n_int32_data, 4},
        {tensor->int64_data, tensor->n_int64_data, 8},   {tensor->double_data, tensor->n_double_data, 8},
        {tensor->uint64_data, tensor->n_uint64_data, 8},
    };
    int f = 0;
    while (f + 1 < COUNT_OF(fields) && !fields[f].count) f++;
    size_t kept = MIN(fields[f].size, (size_t)MAX(bits / 8, 1));
    uint8_t *data = arena_alloc(arena, fields[f].count * kept);
    for (size_t i = 0; i < fields[f].count; i++)
        memcpy(data + i * kept, (const char *)fields[f].items + i * fields[f].size, kept);
    return (Bytes){data, fields[f].count * kept};
}

bool wire_constant(const Pb__Tensor *tensor, Model *model, Arena *arena, Constant *constant, Error *error) {
    if (tensor->data_type <= 0 || tensor->data_type >= TYPE_SEQUENCE)
        return FAIL(error, "its element type %d is not valid", tensor->data_type);
    *constant = (Constant){.type = (DType)tensor->data_type, .extra = wire_extra(tensor, arena)};
    for (size_t i = 0; i < tensor->n_dims; i++)
        if (!shape_append(&constant->shape, tensor->dims[i], error)) return false;
    if (!shape_check(&constant->shape, error)) return false;

    size_t size = tensor_bytes(&(Tensor){constant->type, constant->shape, NULL});
    if (tensor->data_location == 1) {
        if (!view_external(tensor, model, (int64_t)size, constant, error)) return false;
    } else if (tensor->has_raw_data) {
        memcpy(&constant->bytes, tensor->raw_data.data, sizeof constant->bytes);
        constant->mapped = model && model->files.count && !model->lender;
    } else if (dtype_bits(constant->type) == 6) {
        constant->bytes = pack_six_bits(tensor, arena);
    } else if (!dtype_bits(constant->type) && constant->type != TYPE_STRING && tensor->n_int32_data) {
        return FAIL_UNSUPPORTED(error, "its element type %d is newer than this release; store it as raw_data",
                                tensor->data_type);
    } else {
        constant->bytes = gather_typed(tensor, dtype_bits(constant->type), arena);
    }

    if (dtype_bits(constant->type) && constant->bytes.size != size)
        return FAIL(error, "%s%s takes %zu bytes, and it has %zu", dtype_name(constant->type),
                    shape_text(&constant->shape).text, size, constant->bytes.size);
    return true;
}

bool onnx_read_tensor(Bytes bytes, Arena *arena, Tensor *tensor, Error *error) {
    Constant constant;
    const Pb__Tensor *message = wire_unpack_without_weights(&pb__tensor__descriptor, bytes, false, arena, error);
    if (!message || !wire_constant(message, NULL, arena, &constant, error)) return false;
    *tensor = constant_stored(&constant);
    return dtype_size(tensor->type) ||
           FAIL_UNSUPPORTED(error, "tensors of type %s are not supported", dtype_name(tensor->type));
}

static DType element_of(const Pb__Type *type) {
    int element = type && type->tensor ? type->tensor->element : 0;
    return element > 0 && element < TYPE_SEQUENCE ? (DType)element : TYPE_UNKNOWN;
}

/* Clears `plain` if the shape says more than a declaration can. */
static bool read_shape(const Pb__Shape *shape, Arena *arena, Declaration *declared, bool *plain, Error *error) {
    declared->shape = SCALAR_SHAPE;
    *plain &= !shape->base.n_unknown_fields;
    for (size_t i = 0; i < shape->n_dims; i++) {
        const Pb__Dimension *dim = shape->dims[i];
        if (!shape_append(&declared->shape, dim->has_value && dim->value >= 0 ? dim->value : UNKNOWN, error))
            return false;
        *plain &= !dim->base.n_unknown_fields && dim->value >= 0;
        if (dim->has_value || !dim->symbol || !*dim->symbol) continue;
        if (!declared->symbols) declared->symbols = NEW_ARRAY(arena, const char *, shape->n_dims);
        declared->symbols[i] = arena_strdup(arena, dim->symbol);
    }
    return true;
}

bool onnx_read_type(Bytes bytes, Arena *arena, Declaration *declared, Error *error) {
    Arena scratch = {0};
    const Pb__Type *type = wire_unpack(&pb__type__descriptor, bytes, &scratch);
    bool ok = type || FAIL(error, "its type is malformed"), plain = false;
    *declared = (Declaration){.type = element_of(type), .shape = UNKNOWN_SHAPE};
    if (type && type->tensor) {
        plain = !type->base.n_unknown_fields && !type->tensor->base.n_unknown_fields && !type->has_sequence;
        plain &= strcmp(dtype_name(declared->type), "unknown") != 0;
        if (type->tensor->shape) ok = read_shape(type->tensor->shape, arena, declared, &plain, error);
    } else if (type && type->has_sequence) {
        const Pb__SequenceType *sequence =
            wire_unpack(&pb__sequence_type__descriptor, (Bytes){type->sequence.data, type->sequence.len}, &scratch);
        declared->element = element_of(sequence ? sequence->element : NULL);
        declared->type = declared->element ? TYPE_SEQUENCE : TYPE_OPAQUE;
    } else if (bytes.size) {
        declared->type = TYPE_OPAQUE;
    }
    if (!plain) declared->whole_type = (Bytes){arena_copy(arena, bytes.data, bytes.size), bytes.size};
    arena_free(&scratch);
    return ok;
}
