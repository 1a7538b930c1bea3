/* Choosing the implementation of a spec. */
#include "kernels/internal.h"
#include "kernels/onednn.h"

/* `floats` is the number of leading operands that must be of a type that the vector routines read. */
static const struct {
    KernelCreate *create;
    int floats;
    bool takes_epilogue;
    KernelCreate *tiled; /* is tried first */
} kinds[] = {
    [KERNEL_MAP] = {map_create},
    [KERNEL_MATMUL] = {matmul_create, 2, true, tiled_matmul_create},
    [KERNEL_CONV] = {conv_create, 2, true, tiled_conv_create},
    [KERNEL_CONV_DATA_GRAD] = {conv_data_grad_create, 2},
    [KERNEL_CONV_WEIGHT_GRAD] = {conv_weight_grad_create, 2},
    [KERNEL_POOL] = {pool_create, 1},
    [KERNEL_POOL_GRAD] = {pool_grad_create, 2},
    [KERNEL_SOFTMAX] = {softmax_create, 1},
    [KERNEL_NORM] = {norm_create, 1},
    [KERNEL_REDUCE] = {reduce_create, 1},
    [KERNEL_CONCAT] = {concat_create},
    [KERNEL_GATHER] = {gather_create},
    [KERNEL_ATTENTION] = {attention_create, 3, false, tiled_attention_create},
};

bool kernel_create(Kernel *kernel) {
    int floats = kinds[kernel->spec.kind].floats;
    kernel->in_place = NO_OPERAND;
    kernel->threads = cpu_threads();
    /* An epilogue that only casts is a choice of result type, which every kernel that computes offers. */
    if (floats && kernel->epilogue.program && map_is_copy(kernel->epilogue.program)) kernel->epilogue.program = NULL;
    bool fits = !kernel->epilogue.program || kinds[kernel->spec.kind].takes_epilogue;
    for (int i = 0; i < floats; i++)
        fits &= is_vector_type(kernel->operands[i].layout.type) && is_vector_type(kernel->results[0].type);
    KernelCreate *tiled = kernel->onednn_only || !cpu_has_avx2() ? NULL : kinds[kernel->spec.kind].tiled;
    if (fits && ((tiled && tiled(kernel)) || kinds[kernel->spec.kind].create(kernel))) return true;
    kernel_destroy(kernel);
    return false;
}

void kernel_destroy(Kernel *kernel) {
    while (kernel->primitives.count) primitive_destroy(kernel->primitives.items[--kernel->primitives.count]);
}

void offer_in_place(Kernel *kernel, int operand) {
    const Operand *given = &kernel->operands[operand];
    if (given->expendable && given->layout.type == kernel->results[0].type &&
        layout_same_strides(&given->layout, &kernel->results[0]))
        kernel->in_place = operand;
}

void name_own_kernel(Kernel *kernel, const char *what) {
    kernel->name = arena_printf(kernel->arena, "%s:%s", what, routines_for_cpu()->name);
}
