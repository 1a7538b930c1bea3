/* What the kernels share. */
#pragma once

#include "base/pages.h"
#include "kernels/cpu.h"
#include "kernels/kernel.h"
#include "kernels/vector/routines.h"

#include <omp.h>
#include <string.h>

/* Below this many elements, waking the other threads costs more than they save. */
enum { SMALLEST_PARALLEL = 1 << 14, CACHE_LINE = 64 };

typedef bool KernelCreate(Kernel *kernel);
KernelCreate map_create, concat_create, matmul_create, conv_create, conv_data_grad_create, conv_weight_grad_create,
    pool_create, pool_grad_create, softmax_create, norm_create, reduce_create, gather_create, attention_create;
/* These leave the kernel as it is if they do not fit. */
KernelCreate tiled_matmul_create, tiled_conv_create, tiled_attention_create;

/* Whether the vector routines read and write this type. */
static inline bool is_vector_type(DType type) {
    return dtype_is_fast(type) || type == TYPE_F16 || type == TYPE_BOOL;
}

static inline char *element_at(const void *memory, DType type, int64_t at) {
    return (char *)memory + at * (type == TYPE_F32 ? 4 : type == TYPE_BOOL ? 1 : 2);
}

static inline void reserve_per_thread(Kernel *kernel, size_t size) {
    kernel->scratch_size = align_up(size, CACHE_LINE) * (size_t)kernel->threads;
}

static inline void *own_scratch(const Kernel *kernel, void *scratch) {
    return (char *)scratch + kernel->scratch_size / (size_t)kernel->threads * (size_t)omp_get_thread_num();
}

/* Lets the first result take the operand's memory, if that lies the same way and is free. */
void offer_in_place(Kernel *kernel, int operand);
/* "softmax:avx2" */
void name_own_kernel(Kernel *kernel, const char *what);
