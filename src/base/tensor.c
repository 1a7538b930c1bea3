/* Element access and allocation. */
#include "base/tensor.h"

#include "base/cgroup.h"
#include "base/format.h"
#include "base/fp16.h"

#include <math.h>
#include <unistd.h>

typedef union {
    float f32;
    double f64;
    uint16_t half;
    int8_t i8;
    int16_t i16;
    int32_t i32;
    int64_t i64;
} Element;

bool memory_check(size_t size, Error *error) {
    if (size < (size_t)64 << 20) return true;
    double installed = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double allowed = fmin(installed, cgroup_limits().bytes);
    return (double)size <= allowed ||
           FAIL(error, "needs %.1f GB of memory, and this %s has %.1f GB", (double)size / 1e9,
                allowed < installed ? "container" : "machine", allowed / 1e9);
}

size_t tensor_bytes(const Tensor *tensor) {
    size_t count = (size_t)shape_count(&tensor->shape);
    return tensor->type == TYPE_SEQUENCE ? count * sizeof(Tensor) : (count * (size_t)dtype_bits(tensor->type) + 7) / 8;
}

bool tensor_allocate(Tensor *tensor, Arena *arena, Error *error) {
    if (!shape_check(&tensor->shape, error) || !memory_check(tensor_bytes(tensor), error)) return false;
    tensor->data = arena_try_alloc(arena, tensor_bytes(tensor));
    return tensor->data || FAIL(error, "out of memory for %zu bytes", tensor_bytes(tensor));
}

bool tensor_clone(Tensor *copy, const Tensor *tensor, DType type, Arena *arena, Error *error) {
    Tensor source = *tensor;
    *copy = (Tensor){type, source.shape, NULL};
    if (!tensor_allocate(copy, arena, error)) return false;

    if (type != TYPE_SEQUENCE) {
        tensor_copy(copy, 0, &source, 0, shape_count(&source.shape));
        return true;
    }

    const Tensor *items = source.data;
    for (int64_t i = 0; i < source.shape.dims[0]; i++)
        if (!tensor_clone((Tensor *)copy->data + i, &items[i], items[i].type, arena, error)) return false;
    return true;
}

/* Sizes are spelled out so that each copy compiles to one move. */
static void move_element(void *to, const void *from, size_t size) {
    switch (size) {
    case 1: memcpy(to, from, 1); break;
    case 2: memcpy(to, from, 2); break;
    case 4: memcpy(to, from, 4); break;
    case 8: memcpy(to, from, 8); break;
    default: break;
    }
}

static Element load(const Tensor *tensor, int64_t at) {
    Element element = {.i64 = 0};
    size_t size = dtype_size(tensor->type);
    move_element(&element, (const char *)tensor->data + (size_t)at * size, size);
    return element;
}

static void store(const Tensor *tensor, int64_t at, Element element) {
    size_t size = dtype_size(tensor->type);
    move_element((char *)tensor->data + (size_t)at * size, &element, size);
}

/* The bits of a uint64. */
static int64_t truncate_to_unsigned(double value) {
    if (value >= 0x1p64) return (int64_t)UINT64_MAX;
    return value >= 0x1p63 ? (int64_t)(uint64_t)value : truncate_to_int(value);
}

double tensor_get(const Tensor *tensor, int64_t at) {
    switch (tensor->type) {
    case TYPE_F32: return load(tensor, at).f32;
    case TYPE_F64: return load(tensor, at).f64;
    case TYPE_BF16: return bf16_to_float(load(tensor, at).half);
    case TYPE_F16: return fp16_to_float(load(tensor, at).half);
    case TYPE_U64: return (double)(uint64_t)load(tensor, at).i64;
    default: return (double)tensor_get_int(tensor, at);
    }
}

int64_t tensor_get_int(const Tensor *tensor, int64_t at) {
    if (dtype_is_float(tensor->type)) return truncate_to_int(tensor_get(tensor, at));
    Element element = load(tensor, at);
    switch (tensor->type) {
    case TYPE_I8: return element.i8;
    case TYPE_I16: return element.i16;
    case TYPE_I32: return element.i32;
    case TYPE_BOOL: return element.i64 != 0;
    default: return element.i64;
    }
}

void tensor_set(const Tensor *tensor, int64_t at, double value) {
    switch (tensor->type) {
    case TYPE_F32: store(tensor, at, (Element){.f32 = (float)value}); break;
    case TYPE_F64: store(tensor, at, (Element){.f64 = value}); break;
    case TYPE_BF16: store(tensor, at, (Element){.half = bf16_from_float((float)value, ROUND_NEAREST)}); break;
    case TYPE_F16: store(tensor, at, (Element){.half = fp16_from_double(value)}); break;
    case TYPE_BOOL: tensor_set_int(tensor, at, value != 0); break;
    case TYPE_U64: tensor_set_int(tensor, at, truncate_to_unsigned(value)); break;
    default: tensor_set_int(tensor, at, truncate_to_int(value));
    }
}

void tensor_set_int(const Tensor *tensor, int64_t at, int64_t value) {
    if (dtype_is_float(tensor->type))
        tensor_set(tensor, at, (double)value);
    else
        store(tensor, at, (Element){.i64 = tensor->type == TYPE_BOOL ? value != 0 : value});
}

void tensor_copy(const Tensor *to, int64_t to_at, const Tensor *from, int64_t from_at, int64_t count) {
    if (!count) return;
    char *target = (char *)to->data + (size_t)to_at * dtype_size(to->type);
    const char *source = (const char *)from->data + (size_t)from_at * dtype_size(from->type);
    if (to->type == from->type)
        memmove(target, source, (size_t)count * dtype_size(to->type));
    else if (dtype_is_narrow(to->type) && from->type == TYPE_F32)
        format_of(to->type)->from_floats(target, source, (size_t)count, ROUND_NEAREST);
    else if (to->type == TYPE_F32 && dtype_is_narrow(from->type))
        format_of(from->type)->to_floats(target, source, (size_t)count);
    else if (dtype_is_float(from->type) || dtype_is_float(to->type))
        for (int64_t i = 0; i < count; i++) tensor_set(to, to_at + i, tensor_get(from, from_at + i));
    else
        for (int64_t i = 0; i < count; i++) tensor_set_int(to, to_at + i, tensor_get_int(from, from_at + i));
}

bool tensors_own(const Tensors *tensors, Arena *arena, Error *error) {
    for (int i = 0; i < tensors->count; i++) {
        NamedTensor *item = &tensors->items[i];
        item->name = arena_strdup(arena, item->name);
        if (!tensor_clone(&item->tensor, &item->tensor, item->tensor.type, arena, error)) return false;
    }
    return true;
}

static void push_flat(Tensors *flat, NamedTensor named, Arena *arena) {
    if (named.tensor.type != TYPE_SEQUENCE) {
        PUSH(arena, *flat, named);
        return;
    }
    const Tensor *items = named.tensor.data;
    for (int i = 0; i < named.tensor.shape.dims[0]; i++)
        push_flat(flat, (NamedTensor){arena_printf(arena, "%s.%d", named.name, i), items[i]}, arena);
}

Tensors tensors_flatten(const Tensors *tensors, Arena *arena) {
    Tensors flat = {0};
    for (int i = 0; i < tensors->count; i++) push_flat(&flat, tensors->items[i], arena);
    return flat;
}

const Tensor *tensors_find(const Tensors *tensors, const char *name) {
    for (int i = 0; i < tensors->count; i++)
        if (!strcmp(tensors->items[i].name, name)) return &tensors->items[i].tensor;
    return NULL;
}

Table tensors_index(const Tensors *tensors, Arena *arena) {
    Table index = {0};
    for (int i = tensors->count - 1; i >= 0; i--)
        *table_slot(&index, arena, tensors->items[i].name) = &tensors->items[i].tensor;
    return index;
}
