/* The public functions for errors, memory, numbers and text. */
#include "api/handles.h"
#include "kernels/cpu.h"

#include <stdlib.h>
#include <string.h>

struct bf16r_error {
    Error error;
};

void *api_allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) abort();
    return memory;
}

bf16r_error *api_outcome(bool ok, const Error *error) {
    return ok ? NULL : memcpy(api_allocate(sizeof(bf16r_error)), error, sizeof *error);
}

const char *bf16r_version(void) {
    return VERSION;
}

const char *bf16r_error_message(const bf16r_error *error) {
    return error->error.message;
}

void bf16r_error_free(bf16r_error *error) {
    free(error);
}

void bf16r_from_float(uint16_t *to, const float *from, size_t count, bf16r_rounding rounding) {
    bf16_from_floats(to, from, count, rounding == BF16R_TRUNCATE ? ROUND_TRUNCATE : ROUND_NEAREST);
}

void bf16r_to_float(float *to, const uint16_t *from, size_t count) {
    bf16_to_floats(to, from, count);
}

bf16r_cause bf16r_error_cause(const bf16r_error *error) {
    static const bf16r_cause causes[] = {
        [ERROR_INVALID] = BF16R_INVALID,
        [ERROR_UNSUPPORTED] = BF16R_UNSUPPORTED,
        [ERROR_USAGE] = BF16R_USAGE,
        [ERROR_CANCELLED] = BF16R_CANCELLED,
    };
    return causes[error->error.kind];
}

void bf16r_free(void *memory) {
    free(memory);
}

int bf16r_has_native_bf16(void) {
    return cpu_has_bf16();
}

char *bf16r_printable(const char *text) {
    Arena arena = {0};
    const char *printable = text_printable(&arena, text);
    size_t size = strlen(printable) + 1;
    char *copy = memcpy(api_allocate(size), printable, size);
    arena_free(&arena);
    return copy;
}

const char *bf16r_nearest(const char *word, const char *const *words, size_t count) {
    Nearest nearest = {.wanted = word};
    for (size_t i = 0; i < count; i++) nearest_offer(&nearest, words[i]);
    return nearest.best;
}

bool api_take_tensor(bf16r_type type, int rank, const int64_t *dims, const void *data, Tensor *tensor, Error *error) {
    *tensor = (Tensor){(DType)type, SCALAR_SHAPE, (void *)data};
    for (int axis = 0; axis < rank; axis++)
        if (!shape_append(&tensor->shape, dims[axis], error)) return false;
    return shape_check(&tensor->shape, error);
}

void api_give_tensor(const Tensor *tensor, bf16r_type *type, int *rank, const int64_t **dims, const void **data) {
    if (type) *type = (bf16r_type)tensor->type;
    if (rank) *rank = tensor->shape.rank;
    if (dims) *dims = tensor->shape.dims;
    if (data) *data = tensor->data;
}
