/* A thin layer over oneDNN's C API, which owns its handles and hides the ceremony. */
#pragma once

#include "kernels/internal.h"

#include <oneapi/dnnl/dnnl.h>

enum { MAX_ARGUMENTS = 5 + MAP_MAX_INSTRUCTIONS, MAX_DESCRIPTORS = 2 * MAX_ARGUMENTS };

/* Where a primitive's argument comes from, other than the kernel's operand of that number. */
enum { FROM_RESULT = -MAX_KERNEL_RESULTS - 1, FROM_SCRATCH = -1 };

/* One thread at a time may run it. */
typedef struct Primitive {
    dnnl_engine_t engine;
    dnnl_stream_t stream;
    dnnl_primitive_attr_t attributes;
    dnnl_primitive_desc_t description;
    dnnl_primitive_t handle;
    const char *name;
    size_t scratch_size;
    int argument_count, descriptor_count;
    dnnl_exec_arg_t arguments[MAX_ARGUMENTS];
    int sources[MAX_ARGUMENTS];
    dnnl_memory_desc_t descriptors[MAX_DESCRIPTORS];
} Primitive;

/* The state of a kernel on oneDNN. */
typedef struct {
    LIST(Primitive *) primitives; /* the main one first */
    const Primitive *packer;
    const void *rest; /* what a kernel with a `run` of its own needs */
} Primitives;

/* A new primitive of the kernel's, whose description is still to be created. */
Primitive *primitive_open(Kernel *kernel);
void primitive_destroy(const Primitive *primitive);

/* Descriptors live as long as the primitive. */
dnnl_memory_desc_t primitive_describe(Primitive *primitive, const Layout *layout);
/* Leaves the layout to oneDNN. */
dnnl_memory_desc_t primitive_describe_any(Primitive *primitive, DType type, const Shape *shape);
/* Makes `source` the argument; `descriptor` is NULL for the one that the description has for it. */
void primitive_bind(Primitive *primitive, int argument, int source, const_dnnl_memory_desc_t descriptor);
/* Takes the status of creating the description. Fails on a reference implementation, unless `tolerate_slow`. */
bool primitive_build(Primitive *primitive, dnnl_status_t status, bool tolerate_slow);
bool primitive_run(const Primitive *primitive, void *const *operands, void *const *results, void *scratch,
                   Error *error);

/* A primitive that copies operand 0 to result 0. */
Primitive *reorder_create(Kernel *kernel, const Layout *plain, const_dnnl_memory_desc_t other, bool to_plain);
/* Has the operand, which oneDNN sees in the shape `seen`, packed as the built primitive wants its weights. */
bool primitive_request_packing(Kernel *kernel, const Primitive *primitive, int operand, const Layout *seen);

/* One way of asking oneDNN for a kernel. */
typedef struct {
    DType type;       /* of the operands of the products */
    bool as_they_lie; /* keep the operands' strides where oneDNN may take them */
    bool tolerate_slow;
} Attempt;

/* Completes a draft, and returns its main primitive; or NULL. */
typedef Primitive *Builder(const KernelRequest *request, Kernel *kernel, Attempt attempt);

/* Replies in the best way that works: in bf16 if the operands and the CPU allow, without copies, and on a fast
 * implementation. Each attempt has a draft of its own. */
bool primitive_try_forms(const KernelRequest *request, Kernel *reply, Builder *build);
/* Narrower than fp32 only where that is native. */
DType primitive_result_type(const Layout *result, Attempt attempt);

/* Turns the request's epilogue into post-ops on a result that oneDNN sees as `seen`, with channels along `axis` there
 * and along `own_axis` in the kernel's result. If *bias is NO_OPERAND, a leading per-channel sum becomes the bias. */
bool post_ops_add(const KernelRequest *request, Kernel *kernel, Primitive *primitive, Attempt attempt,
                  const Layout *seen, int axis, int own_axis, int *bias);
