/* What every back end does to its reply. */
#include "kernels/internal.h"

Kernel kernel_draft(const KernelRequest *request, Arena *arena) {
    Kernel kernel = {
        .spec = request->spec,
        .threads = request->target.threads,
        .operand_count = request->operand_count,
        .operands = NEW_ARRAY(arena, Layout, request->operand_count),
        .results = {request->results[0], request->results[1]},
        .packing = {.operand = NO_OPERAND},
        .in_place = NO_OPERAND,
        .arena = arena,
    };
    for (int i = 0; i < request->operand_count; i++) kernel.operands[i] = request->operands[i].layout;
    return kernel;
}

void kernel_offer_in_place(const KernelRequest *request, Kernel *kernel, int operand) {
    const Layout *wanted = &kernel->operands[operand];
    if (request->operands[operand].expendable && wanted->type == kernel->results[0].type &&
        layout_same_strides(wanted, &kernel->results[0]))
        kernel->in_place = operand;
}

void kernel_set_name(Kernel *kernel, const char *what) {
    kernel->name = arena_printf(kernel->arena, "%s:%s", what, routines_for_cpu()->name);
}

void kernel_destroy(const Kernel *kernel) {
    if (kernel->destroy) kernel->destroy(kernel);
}
