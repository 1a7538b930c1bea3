/* An executable and a context together. */
#include "session/runner.h"

#include "base/clock.h"

#include <stdlib.h>

bool runner_open(Runner *runner, const Model *model, const RunOptions *options, Error *error) {
    *runner = (Runner){model};
    if (!executable_create(model, &runner->executable, error)) return false;
    runner->context = context_create(runner->executable, options);
    return true;
}

void runner_close(Runner *runner) {
    context_free(runner->context);
    executable_free(runner->executable);
    *runner = (Runner){0};
}

bool runner_feed(Runner *runner, Samples *samples, int index, const Tensors *arrays, Arena *arena, Error *error) {
    return samples_bind(samples, index, arrays, runner->model, arena, &runner->inputs, error) &&
           context_run(runner->context, runner->inputs, &runner->results, error);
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
