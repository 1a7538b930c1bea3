/* Reading samples, and binding their arrays to inputs. */
#include "session/samples.h"

#include "base/file.h"
#include "base/text.h"
#include "formats/arrays.h"
#include "session/synthetic_inputs.h"

#include <inttypes.h>

bool samples_open(Samples *samples, const Model *model, const SampleSource *source, Error *error) {
    *samples = (Samples){
        .model = model,
        .source = source,
        .count = source->read ? source->count : 1,
        .made_up = !source->path && !source->arrays.count && !source->read,
        .completes = !source->path && !source->read,
    };
    if (source->shapes.count && !samples->completes)
        return FAIL_USAGE(error, "--shape is for made-up inputs; arrays from files have their own shapes");
    if (source->path && source->read)
        return FAIL_USAGE(error, "samples come from files or from the caller, not from both");
    if (!samples->count) return FAIL_USAGE(error, "there are no samples");
    if (!source->path) return true;

    bool ok = npz_list(source->path, &samples->arena, &samples->files, error);
    samples->count = samples->files.count;
    return ok;
}

void samples_close(Samples *samples) {
    arena_free(&samples->arena);
}

bool samples_require_given(Samples *samples, Error *error) {
    if (samples->source->has_seed || samples->source->shapes.count) return true;
    samples->completes = samples->made_up;
    if (!samples->made_up) return true;

    const Values *inputs = &samples->model->graph->inputs;
    for (int i = 0; i < inputs->count; i++) {
        const Value *input = inputs->items[i];
        if (input->constant) continue;
        return FAIL_USAGE(
            error, "input \"%s\", %s, is needed: give --inputs F.npz, --input NAME=F.npy, or --seed N to make one up",
            input->name, value_describe(input, &samples->arena));
    }
    return true;
}

bool samples_require_one(const Samples *samples, Error *error) {
    if (samples->count == 1) return true;
    if (!samples->files.count) return FAIL_USAGE(error, "there are %d samples, and this takes one", samples->count);
    return FAIL_USAGE(error, "%s holds %d samples, and this command takes one; name its file", samples->source->path,
                      samples->count);
}

const char *samples_name(Samples *samples, int index) {
    if (samples->files.count) return samples->files.items[index];
    if (samples->source->read) return arena_printf(&samples->arena, "sample %d", index);
    return samples->made_up ? "made-up inputs" : "--input";
}

const char *samples_describe(Samples *samples) {
    Arena *arena = &samples->arena;
    if (samples->made_up) return arena_printf(arena, "made-up inputs (seed %" PRIu64 ")", samples->source->seed);
    if (samples->invented.count) return "--input, and made-up inputs";
    if (samples->count == 1) return samples_name(samples, 0);
    if (!samples->files.count) return arena_printf(arena, "%d samples", samples->count);
    return arena_printf(arena, "%d samples in %s", samples->count, samples->source->path);
}

static bool read_single_arrays(const Samples *samples, Arena *arena, Tensors *arrays, Error *error) {
    const Strings *assignments = &samples->source->arrays;
    for (int i = 0; i < assignments->count; i++) {
        const Value *input;
        const char *path;
        Tensor tensor;
        if (!input_parse_assignment(samples->model, assignments->items[i], arena, &input, &path, error) ||
            !array_read_file(path, arena, &tensor, error))
            return false;
        if (tensors_find(arrays, input->name)) return FAIL_USAGE(error, "--input gives \"%s\" twice", input->name);
        PUSH(arena, *arrays, (NamedTensor){input->name, tensor});
    }
    return true;
}

static bool complete(Samples *samples, Arena *arena, Tensors *arrays, Error *error) {
    SyntheticRequest request = {
        .model = samples->model,
        .shapes = &samples->source->shapes,
        .carried = samples->carried,
        .seed = samples->source->seed,
    };
    int given = arrays->count;
    if (!synthetic_make(&request, arena, arrays, error)) return false;

    samples->invented.count = 0;
    for (int i = given; i < arrays->count; i++) PUSH(&samples->arena, samples->invented, arrays->items[i].name);
    if (given && samples->invented.count)
        samples_note(samples, arena_printf(arena, "%d inputs that --input does not give are made up, such as \"%s\"",
                                           samples->invented.count, samples->invented.items[0]));
    return true;
}

bool samples_read(Samples *samples, int index, Arena *arena, Tensors *arrays, Error *error) {
    const SampleSource *source = samples->source;
    *arrays = (Tensors){0};
    if (!read_single_arrays(samples, arena, arrays, error)) return false;
    if (samples->completes) return complete(samples, arena, arrays, error);
    if (samples->files.count) return npz_read_file(samples->files.items[index], arena, arrays, error);
    return !source->read || source->read(source->argument, index, arena, arrays, error);
}

bool samples_blame(Samples *samples, Error *error) {
    if (!samples->invented.count || error->kind != ERROR_INVALID) return false;
    const char *cause = arena_strdup(&samples->arena, error->message);
    return FAIL(error, "%s; the made-up inputs may be at fault, so give real ones with --inputs or --input", cause);
}

void samples_note(Samples *samples, const char *note) {
    if (!strings_contain(&samples->notes, note))
        PUSH(&samples->arena, samples->notes, arena_strdup(&samples->arena, note));
}

static const char *list_names(const Tensors *arrays, Arena *arena) {
    Strings names = {0};
    for (int i = 0; i < arrays->count; i++) PUSH(arena, names, arena_printf(arena, "\"%s\"", arrays->items[i].name));
    return names.count ? text_join(arena, &names, ", ") : "nothing";
}

bool samples_bind(Samples *samples, int index, const Tensors *arrays, const Model *model, Arena *arena, Tensor **inputs,
                  Error *error) {
    const Values *expected = &model->graph->inputs;
    *inputs = NEW_ARRAY(arena, Tensor, expected->count);
    Table by_name = tensors_index(arrays, arena);

    for (int i = 0; i < expected->count; i++) {
        const Value *input = expected->items[i];
        const Tensor *given = table_get(&by_name, input->name);
        bool is_optional = input->constant || (samples->carried && samples->carried[i]);
        if (!given && is_optional) continue;
        if (!given)
            return FAIL(error, "%s: input \"%s\" is missing; given: %s; the model takes %s",
                        samples_name(samples, index), input->name, list_names(arrays, arena),
                        inputs_describe(model, arena));

        const char *note;
        if (!input_conform(input, given, arena, &(*inputs)[i], &note, error))
            return FAIL_IN(error, "%s", samples_name(samples, index));
        if (note && !samples->made_up) samples_note(samples, note);
    }
    return true;
}
