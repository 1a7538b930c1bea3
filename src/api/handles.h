/* What lies behind the public header's opaque types. */
#pragma once

#include "bf16rewrite.h"
#include "passes/amp.h"
#include "runtime/runtime.h"

#include <pthread.h>
#include <stdatomic.h>

struct bf16r_model {
    atomic_int references;
    bf16r_model *source; /* whose names and weights a rewritten model shares */
    Model *model;
    Rewrite rewrite;
    pthread_mutex_t lock;
    Executable *executable; /* made for the first context */
};

/* NULL if `ok`, else a copy of the error for the caller. */
bf16r_error *api_outcome(bool ok, const Error *error);
bf16r_model *api_retain(const bf16r_model *model);
/* Zeroed. */
void *api_allocate(size_t size) __attribute__((returns_nonnull));
