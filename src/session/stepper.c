/* Feeding the steps. */
#include "session/stepper.h"

#include "base/text.h"

bool stepper_open(Stepper *stepper, Runner *runner, Samples *samples, const CarryOptions *options, Error *error) {
    const Strings *pairs = &options->pairs;
    *stepper =
        (Stepper){.runner = runner, .samples = samples, .steps = options->steps ? options->steps : samples->count};
    for (int i = 0; i < pairs->count; i++) {
        const char *pair = pairs->items[i], *sign = strchr(pair, '=');
        if (!sign) return FAIL_USAGE(error, "--carry takes OUT=IN, not \"%s\"", pair);
        const char *output = text_trim(&samples->arena, arena_strndup(&samples->arena, pair, (size_t)(sign - pair)));
        if (!context_carry(runner->context, output, text_trim(&samples->arena, sign + 1), error))
            return FAIL_IN(error, "%s", runner->model->path);
    }

    int count = runner->model->graph->inputs.count;
    bool *carried = NEW_ARRAY(&samples->arena, bool, count);
    for (int i = 0; i < count; i++) carried[i] = context_carries_to(runner->context, i);
    samples->carried = carried;
    return true;
}

void stepper_close(Stepper *stepper) {
    for (int i = 0; i < COUNT_OF(stepper->arenas); i++) arena_free(&stepper->arenas[i]);
}

void stepper_rewind(Stepper *stepper) {
    context_reset(stepper->runner->context);
    stepper->step = 0;
}

/* Each row goes on as it ends. */
static bool lengthen(Tensor *mask, int64_t added, Arena *arena, Error *error) {
    const Tensor old = *mask;
    int last = old.shape.rank - 1;
    int64_t length = old.shape.dims[last];
    mask->shape.dims[last] += added;
    if (!tensor_allocate(mask, arena, error)) return false;

    for (int64_t row = 0; row < shape_span(&old.shape, 0, last); row++) {
        int64_t start = row * (length + added);
        tensor_copy(mask, start, &old, row * length, length);
        for (int64_t at = length; at < length + added; at++) tensor_copy(mask, start + at, mask, start + length - 1, 1);
    }
    return true;
}

static bool advance(Stepper *stepper, const char *name, Tensor *input, Arena *arena, Error *error) {
    int last = input->shape.rank - 1;
    if (!stepper->added) return true;
    if (strcasestr(name, "mask") && last >= 0 && input->shape.dims[last] == stepper->length) {
        samples_note(stepper->samples, arena_printf(arena, "input \"%s\" grows with the cache at each step", name));
        return lengthen(input, stepper->added, arena, error);
    }

    if (strcasestr(name, "position") && !dtype_is_float(input->type)) {
        samples_note(stepper->samples, arena_printf(arena, "input \"%s\" moves on with the cache at each step", name));
        for (int64_t i = 0; i < shape_count(&input->shape); i++)
            tensor_set_int(input, i, tensor_get_int(input, i) + stepper->added);
    }
    return true;
}

static bool repeat_inputs(Stepper *stepper, Tensor **inputs, Arena *arena, Error *error) {
    const Values *expected = &stepper->runner->model->graph->inputs;
    *inputs = NEW_ARRAY(arena, Tensor, expected->count);
    for (int i = 0; i < expected->count; i++) {
        const Tensor *last = &stepper->inputs[i];
        if (!last->type || stepper->samples->carried[i]) continue;
        if (!tensor_clone(&(*inputs)[i], last, last->type, arena, error) ||
            !advance(stepper, expected->items[i]->name, &(*inputs)[i], arena, error))
            return false;
    }
    return true;
}

/* An array for a carried input is where it starts, and is not given again. */
static bool read_inputs(Stepper *stepper, Arena *arena, Error *error) {
    const Model *model = stepper->runner->model;
    Tensors arrays;
    if (!samples_read(stepper->samples, stepper->step, arena, &arrays, error) ||
        !runner_bind(stepper->runner, stepper->samples, stepper->step, &arrays, arena, error))
        return false;
    if (!stepper->step) return true;
    for (int i = 0; i < model->graph->inputs.count; i++)
        if (stepper->samples->carried[i]) stepper->runner->inputs[i] = (Tensor){0};
    return true;
}

bool stepper_step(Stepper *stepper, double *seconds, Error *error) {
    Runner *runner = stepper->runner;
    Arena *arena = &stepper->arenas[stepper->step % 2];
    arena_free(arena);
    bool fed = stepper->step < stepper->samples->count ? read_inputs(stepper, arena, error)
                                                       : repeat_inputs(stepper, &runner->inputs, arena, error);
    if (!fed) return false;

    stepper->inputs = runner->inputs;
    stepper->step++;
    if (!runner_time(runner, seconds, error))
        return FAIL_IN(error, "step %d", stepper->step) || samples_blame(stepper->samples, error);
    context_growth(runner->context, &stepper->length, &stepper->added);
    return true;
}
