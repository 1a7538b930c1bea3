/* What lies behind the public header's opaque types. */
#pragma once

#include "bf16rewrite.h"
#include "passes/amp.h"
#include "runtime/runtime.h"
#include "session/report.h"
#include "session/samples.h"

#include <pthread.h>
#include <stdatomic.h>

struct bf16r_model {
    atomic_int references;
    bf16r_model *source; /* NULL, or the model that this is a copy of, and shares names and weights with */
    Model *model;
    bool is_rewritten;
    Rewrite rewrite;
    pthread_mutex_t lock;
    Executable *executable; /* made for the first context */
    Nodes nodes;            /* of the main graph, listed when first asked for */
    const char **obstacles; /* of those */
    Arena arena;
};

struct bf16r_policy {
    Policy policy;
};

struct bf16r_arrays {
    Tensors tensors;
    Arena arena;
};

struct bf16r_samples {
    SampleSource source; /* but for its seed */
    LIST(bf16r_arrays *) in_memory;
    bf16r_sample_reader *reader;
    void *argument;
    Arena arena;
};

struct bf16r_report {
    Report report;
};

/* NULL if `ok`, else a copy of the error for the caller. */
bf16r_error *api_outcome(bool ok, const Error *error);
/* Zeroed. */
void *api_allocate(size_t size) __attribute__((returns_nonnull));

bf16r_model *api_retain(const bf16r_model *model);
bf16r_model *api_adopt_model(Model *model);
/* Of a list that ends with NULL, or is NULL. */
Strings api_list_names(const char *const *names, Arena *arena);
/* The handle is to be freed even if this fails. */
bool api_copy_model(const bf16r_model *model, bf16r_model **copy, Error *error);
/* The caller's tensor, once its shape is checked. */
bool api_take_tensor(bf16r_type type, int rank, const int64_t *dims, const void *data, Tensor *tensor, Error *error);
/* Each output may be NULL. */
void api_give_tensor(const Tensor *tensor, bf16r_type *type, int *rank, const int64_t **dims, const void **data);
