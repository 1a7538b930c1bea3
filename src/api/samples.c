/* The public functions for arrays and samples. */
#include "api/handles.h"
#include "formats/arrays.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

bf16r_arrays *bf16r_arrays_new(void) {
    return api_allocate(sizeof(bf16r_arrays));
}

static bool add_array(bf16r_arrays *arrays, const char *name, Tensor tensor, Error *error) {
    if (!dtype_size(tensor.type))
        return FAIL_UNSUPPORTED(error, "its type, %s, is not one that we compute on", dtype_name(tensor.type));
    if (!tensor_clone(&tensor, &tensor, tensor.type, &arrays->arena, error)) return false;
    PUSH(&arrays->arena, arrays->tensors, (NamedTensor){arena_strdup(&arrays->arena, name), tensor});
    return true;
}

bf16r_error *bf16r_arrays_add(bf16r_arrays *arrays, const char *name, bf16r_type type, int rank, const int64_t *dims,
                              const void *data) {
    Error error;
    Tensor tensor;
    bool ok = api_take_tensor(type, rank, dims, data, &tensor, &error) && add_array(arrays, name, tensor, &error);
    return api_outcome(ok || FAIL_IN(&error, "array \"%s\"", name), &error);
}

const char *bf16r_arrays_get(const bf16r_arrays *arrays, size_t index, bf16r_type *type, int *rank,
                             const int64_t **dims, const void **data) {
    if (index >= (size_t)arrays->tensors.count) return NULL;
    api_give_tensor(&arrays->tensors.items[index].tensor, type, rank, dims, data);
    return arrays->tensors.items[index].name;
}

bf16r_error *bf16r_arrays_load(const char *path, bf16r_arrays **arrays) {
    Error error;
    bf16r_arrays *loaded = bf16r_arrays_new();
    bool ok = npz_read_file(path, &loaded->arena, &loaded->tensors, &error);
    if (!ok) bf16r_arrays_free(loaded);
    *arrays = ok ? loaded : NULL;
    return api_outcome(ok, &error);
}

bf16r_error *bf16r_arrays_save(const bf16r_arrays *arrays, const char *path) {
    Error error;
    return api_outcome(npz_write_file(path, &arrays->tensors, &error), &error);
}

void bf16r_arrays_free(bf16r_arrays *arrays) {
    if (arrays) arena_free(&arrays->arena);
    free(arrays);
}

bf16r_samples *bf16r_samples_new(void) {
    return api_allocate(sizeof(bf16r_samples));
}

bf16r_error *bf16r_samples_set(bf16r_samples *samples, const char *option, const char *value) {
    Error error;
    SampleSource *source = &samples->source;
    const char *copy = arena_strdup(&samples->arena, value);
    if (!strcmp(option, "inputs"))
        source->path = copy;
    else if (!strcmp(option, "input"))
        PUSH(&samples->arena, source->arrays, copy);
    else if (!strcmp(option, "shape"))
        PUSH(&samples->arena, source->shapes, copy);
    else
        return api_outcome(FAIL_USAGE(&error, "samples have the options inputs, input and shape, not \"%s\"", option),
                           &error);
    return NULL;
}

static bool read_from_memory(void *argument, int index, Arena *arena, Tensors *arrays, Error *error) {
    (void)error;
    const bf16r_samples *samples = argument;
    const Tensors *given = &samples->in_memory.items[index]->tensors;
    for (int i = 0; i < given->count; i++) PUSH(arena, *arrays, given->items[i]);
    return true;
}

void bf16r_samples_add(bf16r_samples *samples, bf16r_arrays *arrays) {
    PUSH(&samples->arena, samples->in_memory, arrays);
    samples->source.read = read_from_memory;
    samples->source.argument = samples;
    samples->source.count = samples->in_memory.count;
}

/* The reader adds to arrays that borrow the sample's list and arena. */
static bool read_from_caller(void *argument, int index, Arena *arena, Tensors *arrays, Error *error) {
    const bf16r_samples *samples = argument;
    bf16r_arrays lent = {.tensors = *arrays, .arena = *arena};
    int cancels = samples->reader(samples->argument, (size_t)index, &lent);
    *arrays = lent.tensors;
    *arena = lent.arena;
    return !cancels || FAIL_CANCELLED(error);
}

void bf16r_samples_set_reader(bf16r_samples *samples, size_t count, bf16r_sample_reader *reader, void *argument) {
    samples->reader = reader;
    samples->argument = argument;
    samples->source.read = read_from_caller;
    samples->source.argument = samples;
    samples->source.count = (int)MIN(count, INT_MAX);
}

void bf16r_samples_free(bf16r_samples *samples) {
    if (!samples) return;
    for (int i = 0; i < samples->in_memory.count; i++) bf16r_arrays_free(samples->in_memory.items[i]);
    arena_free(&samples->arena);
    free(samples);
}
