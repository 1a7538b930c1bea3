/* Moments of two tensors, in whichever order the first lies. Short runs are summed in fp32, and those in f64. */
#include "kernels/internal.h"

enum { RUN = 512 };

static bool moments_run(Call *call, Error *error) {
    (void)error;
    const Routines *routines = routines_for_cpu();
    const Layout *layouts = call->kernel->operands;
    const int64_t total = shape_count(&layouts[0].shape);
    float a[RUN] = {0}, b[RUN] = {0};
    double sum = 0, squares = 0;
    for (int64_t start = 0; start < total; start += RUN) {
        int64_t count = MIN(RUN, total - start);
        routines->load(a, 1, element_at(call->operands[0], layouts[0].type, start), layouts[0].type, 1, count);
        routines->load(b, 1, element_at(call->operands[1], layouts[1].type, start), layouts[1].type, 1, count);
        routines->apply(&(MapInstruction){MAP_MUL}, a, (const float *[]){a, b, NULL}, count);
        routines->apply(&(MapInstruction){MAP_MUL}, b, (const float *[]){a, a, NULL}, count);
        sum += routines->fold(REDUCE_SUM, a, count);
        squares += routines->fold(REDUCE_SUM, b, count);
    }

    const float moments[] = {(float)sum, (float)squares};
    routines->store(moments, 1, call->results[0], call->kernel->results[0].type, 1, COUNT_OF(moments));
    return true;
}

bool moments_create(const KernelRequest *request, Kernel *kernel) {
    const Layout *order = &request->operands[0].layout;
    for (int i = 0; i < 2; i++) kernel->operands[i] = layout_following(kernel->operands[i].type, &order->shape, order);
    kernel->results[0] = layout_dense(kernel->results[0].type, &kernel->results[0].shape);
    kernel_set_name(kernel, "moments");
    kernel->run = moments_run;
    return true;
}
