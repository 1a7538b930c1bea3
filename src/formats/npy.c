/* NumPy's .npy format. */
#include "base/file.h"
#include "base/layout.h"
#include "formats/arrays.h"
#include "formats/onnx.h"

#include <inttypes.h>
#include <stdlib.h>

static const char magic[] = "\x93NUMPY";
enum { MAGIC_SIZE = sizeof magic - 1 };

/* V2 is how arrays of ml_dtypes.bfloat16 are saved. */
static const char *const codes[] = {
    [TYPE_F32] = "f4", [TYPE_U8] = "u1",  [TYPE_I8] = "i1",   [TYPE_U16] = "u2", [TYPE_I16] = "i2",
    [TYPE_I32] = "i4", [TYPE_I64] = "i8", [TYPE_BOOL] = "b1", [TYPE_F16] = "f2", [TYPE_F64] = "f8",
    [TYPE_U32] = "u4", [TYPE_U64] = "u8", [TYPE_BF16] = "V2",
};

typedef struct {
    bool big_endian, fortran_order;
} Storage;

/* The text of a key's value in the header, which is a Python dict. */
static const char *find_value(const char *header, const char *key) {
    const char *at = strstr(header, key);
    at = at ? strchr(at, ':') : NULL;
    return at ? at + 1 + strspn(at + 1, " ") : "";
}

static bool parse_header(const char *header, Tensor *tensor, Storage *storage, Error *error) {
    const char *descr = find_value(header, "descr"), *at = find_value(header, "shape");
    if (strlen(descr) < 5 || *at != '(') return FAIL(error, "the .npy header lacks a type or a shape");
    *storage = (Storage){descr[1] == '>', *find_value(header, "fortran_order") == 'T'};
    *tensor = (Tensor){0};
    for (int type = 0; type < COUNT_OF(codes); type++)
        if (codes[type] && !strncmp(descr + 2, codes[type], 2) && descr[4] == descr[0]) tensor->type = (DType)type;
    if (!tensor->type) {
        tensor->type = TYPE_OPAQUE;
        return FAIL_UNSUPPORTED(error, "the array has type %.*s; save plain numbers, without objects, text or records",
                                (int)MIN(strcspn(descr, ","), 20), descr);
    }

    for (at++; *(at += strspn(at, " ,L")) != ')';) {
        char *end;
        int64_t dim = strtoll(at, &end, 10);
        if (end == at) return FAIL(error, "the .npy header has a malformed shape");
        if (!shape_append(&tensor->shape, dim, error)) return false;
        at = end;
    }
    return shape_check(&tensor->shape, error);
}

static void swap_bytes(const Tensor *tensor) {
    size_t size = dtype_size(tensor->type);
    uint8_t *element = tensor->data;
    for (const uint8_t *end = element + tensor_bytes(tensor); element < end; element += size) {
        for (size_t i = 0; i < size / 2; i++) {
            uint8_t byte = element[i];
            element[i] = element[size - 1 - i];
            element[size - 1 - i] = byte;
        }
    }
}

/* Copies through a layout that walks the axes, and the bytes of each element, in the order of the file. */
static bool normalise(Tensor *tensor, Storage storage, Arena *arena, Error *error) {
    const void *stored = tensor->data;
    if (!tensor_allocate(tensor, arena, error)) return false;
    Layout to = layout_dense(tensor->type, &tensor->shape), from = to;
    if (storage.fortran_order)
        for (int axis = 0; axis < to.shape.rank; axis++) from.strides[axis] = shape_span(&to.shape, 0, axis);
    layout_copy(tensor->data, &to, stored, &from);
    if (storage.big_endian) swap_bytes(tensor);
    return true;
}

static bool has_magic(Bytes bytes) {
    return bytes.size >= MAGIC_SIZE + 6 && !memcmp(bytes.data, magic, MAGIC_SIZE);
}

bool npy_parse(Bytes bytes, Arena *arena, Tensor *tensor, Error *error) {
    if (!has_magic(bytes)) return FAIL(error, "not a .npy array: it does not start as one");
    int version = bytes.data[MAGIC_SIZE];
    if (version < 1 || version > 3)
        return FAIL_UNSUPPORTED(error, ".npy format version %d is not supported; save the array with numpy.save",
                                version);
    size_t length_size = version == 1 ? 2 : 4, start = MAGIC_SIZE + 2 + length_size, length = 0;
    memcpy(&length, bytes.data + MAGIC_SIZE + 2, length_size);
    if (length > bytes.size - start) return FAIL(error, "the .npy header runs past the end; the file may be truncated");

    Storage storage;
    if (!parse_header(arena_strndup(arena, (const char *)bytes.data + start, length), tensor, &storage, error))
        return false;

    start += length;
    if (tensor_bytes(tensor) > bytes.size - start)
        return FAIL(error, "%s%s takes %zu bytes, and only %zu follow the header; the file may be truncated",
                    dtype_name(tensor->type), shape_text(&tensor->shape).text, tensor_bytes(tensor),
                    bytes.size - start);
    tensor->data = (void *)(bytes.data + start);
    return !(storage.big_endian || storage.fortran_order) || normalise(tensor, storage, arena, error);
}

bool npy_format(const Tensor *tensor, Arena *arena, Bytes *bytes, Error *error) {
    enum { PREAMBLE = MAGIC_SIZE + 4, ALIGNMENT = 64 };
    Tensor saved = {tensor->type == TYPE_BF16 ? TYPE_F32 : tensor->type, tensor->shape, NULL};
    const char *dims = "";
    for (int axis = 0; axis < saved.shape.rank; axis++)
        dims = arena_printf(arena, "%s%" PRId64 ", ", dims, saved.shape.dims[axis]);
    const char *header =
        arena_printf(arena, "{'descr': '<%s', 'fortran_order': False, 'shape': (%s), }", codes[saved.type], dims);
    int start = (PREAMBLE + (int)strlen(header) + ALIGNMENT) / ALIGNMENT * ALIGNMENT, length = start - PREAMBLE;
    Tensor file = {TYPE_U8, SHAPE(start + (int64_t)tensor_bytes(&saved) + 1), NULL};
    if (!tensor_allocate(&file, arena, error)) return false;

    sprintf(file.data, "%s%c%c%c%c%-*s\n", magic, 1, 0, length & 255, length >> 8, length - 1, header);
    saved.data = (char *)file.data + start;
    tensor_copy(&saved, 0, tensor, 0, shape_count(&saved.shape));
    *bytes = (Bytes){file.data, (size_t)start + tensor_bytes(&saved)};
    return true;
}

bool array_read_file(const char *path, Arena *arena, Tensor *tensor, Error *error) {
    if (path_has_suffix(path, ".npz")) return FAIL_USAGE(error, "%s holds named arrays; pass it with --inputs", path);
    Bytes bytes;
    if (!file_map(path, &bytes, error)) return false;
    bool protobuf = !has_magic(bytes) && path_has_suffix(path, ".pb");
    bool ok = (protobuf ? onnx_read_tensor : npy_parse)(bytes, arena, tensor, error) &&
              tensor_clone(tensor, tensor, tensor->type, arena, error);
    file_unmap(bytes);
    return ok || FAIL_IN(error, "%s", path);
}
