/* Dense row-major arrays, and access to their elements whatever the type. */
#pragma once

#include "base/arena.h"
#include "base/dtype.h"
#include "base/shape.h"
#include "base/table.h"
#include <math.h>

/* `data` need not be aligned. A TYPE_SEQUENCE has one dimension, and its elements are Tensors. */
typedef struct {
    DType type;
    Shape shape;
    void *data;
} Tensor;

typedef struct {
    const char *name;
    Tensor tensor;
} NamedTensor;

typedef LIST(NamedTensor) Tensors;

/* Fails, saying how much was asked for, unless the machine has this many bytes of memory. */
bool memory_check(size_t size, Error *error);

size_t tensor_bytes(const Tensor *tensor);
/* Gives a tensor, whose type and shape are set, zeroed data. */
bool tensor_allocate(Tensor *tensor, Arena *arena, Error *error);
/* A deep copy, in another type if `type` differs. `copy` may be `tensor`. */
bool tensor_clone(Tensor *copy, const Tensor *tensor, DType type, Arena *arena, Error *error);

double tensor_get(const Tensor *tensor, int64_t at);
int64_t tensor_get_int(const Tensor *tensor, int64_t at);
/* Floats round to nearest; integers truncate, then wrap. */
void tensor_set(const Tensor *tensor, int64_t at, double value);
void tensor_set_int(const Tensor *tensor, int64_t at, int64_t value);
/* Copies `count` consecutive elements, converting them if the types differ. */
void tensor_copy(const Tensor *to, int64_t to_at, const Tensor *from, int64_t from_at, int64_t count);

/* Replaces each name and tensor by a copy. */
bool tensors_own(const Tensors *tensors, Arena *arena, Error *error);
/* Views of the same tensors, in which item i of a sequence is "NAME.i". */
Tensors tensors_flatten(const Tensors *tensors, Arena *arena);
const Tensor *tensors_find(const Tensors *tensors, const char *name);
/* The same for many names: a table from each to its first Tensor. */
Table tensors_index(const Tensors *tensors, Arena *arena);

/* How a float becomes an integer. */
static inline int64_t truncate_to_int(double value) {
    if (isnan(value)) return 0;
    if (value >= 0x1p63) return INT64_MAX;
    return value < -0x1p63 ? INT64_MIN : (int64_t)value;
}
