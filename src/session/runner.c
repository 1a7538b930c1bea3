/* An executable and a context together. */
#include "session/runner.h"
#include <math.h>

#include "base/clock.h"

#include "base/random.h"
#include <stdlib.h>

bool runner_open(Runner *runner, const Model *model, const RunOptions *options, Error *error) {
    *runner = (Runner){model};
    if (!executable_create(model, &runner->executable, error)) return false;
    runner->context = context_create(runner->executable, options);
    return true;
}

void runner_open_beside(Runner *runner, const Runner *other, const RunOptions *options) {
    *runner = (Runner){
        .model = other->model,
        .executable = other->executable,
        .context = context_create(other->executable, options),
        .shares_executable = true,
    };
}

void runner_close(Runner *runner) {
    context_free(runner->context);
    if (!runner->shares_executable) executable_free(runner->executable);
    *runner = (Runner){0};
}

/* Whole numbers are exact, and may be masks or counts, so they stay. */
static bool jitter(Tensor *input, Random *random, Arena *arena, Error *error) {
    if (!tensor_clone(input, input, TYPE_F32, arena, error)) return false;
    float *numbers = input->data;
    for (int64_t i = 0, count = shape_count(&input->shape); i < count; i++)
        if (numbers[i] != floorf(numbers[i]))
            numbers[i] = nextafterf(numbers[i], random_next(random) >> 63 ? INFINITY : -INFINITY);
    return true;
}

bool runner_bind(Runner *runner, Samples *samples, int index, const Tensors *arrays, Arena *arena, Error *error) {
    if (!samples_bind(samples, index, arrays, runner->model, arena, &runner->inputs, error)) return false;
    Random random = {(uint64_t)index};
    for (int i = 0; i < runner->model->graph->inputs.count; i++)
        if (runner->jitters && runner->inputs[i].type == TYPE_F32 && !jitter(&runner->inputs[i], &random, arena, error))
            return false;
    return true;
}

bool runner_feed(Runner *runner, Samples *samples, int index, const Tensors *arrays, Arena *arena, Error *error) {
    if (!runner_bind(runner, samples, index, arrays, arena, error)) return false;
    return context_run(runner->context, runner->inputs, &runner->results, error) || samples_blame(samples, error);
}

bool runner_time(Runner *runner, double *seconds, Error *error) {
    double start = clock_seconds();
    bool ok = context_run(runner->context, runner->inputs, &runner->results, error);
    *seconds = clock_seconds() - start;
    return ok;
}

Tensors runner_named_results(const Runner *runner, Arena *arena) {
    Tensors named = {0};
    for (int i = 0; i < runner->results.count; i++)
        PUSH(arena, named, (NamedTensor){runner->model->graph->sink->inputs[i]->name, runner->results.items[i]});
    return named;
}

static int compare_times(const void *a, const void *b) {
    return COMPARE(*(const double *)a, *(const double *)b);
}

double times_median(double *times, int count) {
    if (!count) return 0;
    qsort(times, (size_t)count, sizeof *times, compare_times);
    return (times[(count - 1) / 2] + times[count / 2]) / 2;
}
