/* What the back ends share. */
#pragma once

#include "base/pages.h"
#include "base/parallel.h"
#include "kernels/cpu.h"
#include "kernels/kernel.h"
#include "kernels/vector/routines.h"

#include <math.h>
#include <string.h>

/* Below this many elements, waking the other threads costs more than they save. */
enum { SMALLEST_PARALLEL = 1 << 14, CACHE_LINE = 64 };

/* Completes `kernel`, a draft of the reply. If it declines, the draft is thrown away. */
typedef bool Backend(const KernelRequest *request, Kernel *kernel);
Backend map_create, integer_map_create, indexed_create, ranking_create, column_norm_create, concat_create,
    gather_create, pool_create, pool_grad_create, softmax_create, norm_create, reduce_create, moments_create,
    cache_write_create;
Backend tiled_matmul_create, tiled_conv_create, depthwise_create, tiled_attention_create, decoding_attention_create;
Backend onednn_matmul_create, onednn_conv_create, onednn_conv_data_grad_create, onednn_conv_weight_grad_create,
    onednn_attention_create;

/* A reply that wants everything as the request has it, and cannot run yet. */
Kernel kernel_draft(const KernelRequest *request, Arena *arena);

/* Whether the vector routines read and write this type. */
static inline bool is_vector_type(DType type) {
    return dtype_is_f32_or_bf16(type) || type == TYPE_F16 || type == TYPE_BOOL;
}

static inline char *element_at(const void *memory, DType type, int64_t at) {
    if (type == TYPE_BOOL) return (char *)memory + at;
    return (char *)memory + at * (type == TYPE_F32 ? 4 : 2);
}

/* Single elements are the common case, and need no call. */
static inline void copy_bytes(char *to, const char *from, size_t size) {
    if (size == 4)
        memcpy(to, from, 4);
    else if (size == 2)
        memcpy(to, from, 2);
    else
        memcpy(to, from, size);
}

/* The threads that are worth waking for so many elements. */
static inline int threads_for(const Kernel *kernel, int64_t elements) {
    return elements >= SMALLEST_PARALLEL ? kernel->threads : 1;
}

static inline void *own_scratch(const Call *call, int thread) {
    return call->threads.data + call->threads.stride * (size_t)thread;
}

/* Lets the first result take the operand's memory, if that lies the same way and is free. */
void kernel_offer_in_place(const KernelRequest *request, Kernel *kernel, int operand);
/* "softmax:avx2" */
void kernel_set_name(Kernel *kernel, const char *what);
