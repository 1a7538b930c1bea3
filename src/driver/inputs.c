/* Reading and checking inputs. */
#include "driver/inputs.h"

#include "base/exact.h"
#include "base/file.h"
#include "base/text.h"
#include "formats/arrays.h"

#include <inttypes.h>

const char *describe_value(const Value *value, Arena *arena) {
    const Declaration *declared = value->declared;
    const Shape *shape = declared ? &declared->shape : &value->shape;
    Strings dims = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        const char *symbol = declared && declared->symbols ? declared->symbols[axis] : NULL;
        PUSH(arena, dims,
             shape->dims[axis] != UNKNOWN ? arena_printf(arena, "%" PRId64, shape->dims[axis])
             : symbol                     ? symbol
                                          : "?");
    }
    return arena_printf(arena, "%s[%s]", dtype_name(value->type),
                        shape->rank == UNKNOWN ? "..." : text_join(arena, &dims, ","));
}

static bool fits_declaration(const Value *input, const Shape *shape) {
    const Shape *declared = input->declared ? &input->declared->shape : &UNKNOWN_SHAPE;
    for (int axis = 0; axis < MIN(declared->rank, shape->rank); axis++)
        if (declared->dims[axis] != UNKNOWN && declared->dims[axis] != shape->dims[axis]) return false;
    return declared->rank == UNKNOWN || declared->rank == shape->rank;
}

bool conform_input(const Value *input, const Tensor *given, Arena *arena, Tensor *conformed, const char **note,
                   Error *error) {
    *conformed = *given;
    *note = NULL;
    if (given->type == TYPE_OPAQUE)
        return FAIL_UNSUPPORTED(error, "array \"%s\" holds objects, text or records; save plain numbers", input->name);
    if (!fits_declaration(input, &given->shape) ||
        (input->type && (!dtype_size(input->type) || dtype_is_float(input->type) != dtype_is_float(given->type))))
        return FAIL(error, "input \"%s\" is %s%s, and the model expects %s", input->name, dtype_name(given->type),
                    shape_text(&given->shape).text, describe_value(input, arena));
    if (!input->type || input->type == given->type) return true;
    Tensor original = *given;
    if (!tensor_clone(conformed, &original, input->type, arena, error)) return false;
    for (int64_t i = 0; !dtype_is_float(input->type) && i < shape_count(&original.shape); i++)
        if (exact_get(conformed, i) != exact_get(&original, i))
            return FAIL(error, "input \"%s\" holds %.0Lf, which does not fit the %s that the model expects",
                        input->name, exact_get(&original, i), dtype_name(input->type));
    *note = arena_printf(arena, "input \"%s\" was converted from %s to %s", input->name, dtype_name(original.type),
                         dtype_name(input->type));
    return true;
}

static const char *expected_inputs(const Model *model, Arena *arena) {
    Strings texts = {0};
    for (int i = 0; i < model->graph->inputs.count; i++) {
        const Value *input = model->graph->inputs.items[i];
        if (!input->constant)
            PUSH(arena, texts, arena_printf(arena, "\"%s\" %s", input->name, describe_value(input, arena)));
    }
    return texts.count ? text_join(arena, &texts, ", ") : "nothing";
}

bool samples_split_assignment(Samples *samples, const char *text, const Value **input, const char **rest,
                              Error *error) {
    const Values *inputs = &samples->model->graph->inputs;
    *input = inputs->count == 1 && !strchr(text, '=') ? inputs->items[0] : NULL;
    *rest = text;
    for (int i = 0; i < inputs->count; i++) {
        size_t length = strlen(inputs->items[i]->name);
        if (strncmp(text, inputs->items[i]->name, length) != 0 || text[length] != '=') continue;
        *input = inputs->items[i];
        *rest = text + length + 1;
    }
    if (*input) return true;
    if (!strchr(text, '='))
        return FAIL_USAGE(error, "\"%s\" must be NAME=...; the model takes %s", text,
                          expected_inputs(samples->model, &samples->arena));
    return FAIL_USAGE(error, "%s has no input \"%.*s\"; it takes %s", samples->model->path, (int)strcspn(text, "="),
                      text, expected_inputs(samples->model, &samples->arena));
}

bool samples_open(Samples *samples, const Model *model, const InputOptions *options, Error *error) {
    *samples = (Samples){model, options, .count = 1, .made_up = !options->path && !options->arrays.count};
    if (options->shapes.count && !samples->made_up)
        return FAIL_USAGE(error, "--shape is for made-up inputs; arrays from files have their own shapes");
    if (!options->path) return true;
    bool ok = npz_list(options->path, &samples->arena, &samples->files, error);
    samples->count = samples->files.count;
    return ok;
}

void samples_close(Samples *samples) {
    arena_free(&samples->arena);
}

const char *samples_name(const Samples *samples, int index) {
    return samples->files.count ? samples->files.items[index] : samples->made_up ? "made-up inputs" : "--input";
}

bool samples_read(Samples *samples, int index, Arena *arena, Tensors *arrays, Error *error) {
    *arrays = (Tensors){0};
    if (samples->made_up) return samples_make_up(samples, arena, arrays, error);
    for (int i = 0; i < samples->options->arrays.count; i++) {
        const Value *input;
        const char *path;
        NamedTensor array;
        if (!samples_split_assignment(samples, samples->options->arrays.items[i], &input, &path, error) ||
            !array_read_file(path, arena, &array.tensor, error))
            return false;
        if (tensors_find(arrays, input->name)) return FAIL_USAGE(error, "--input gives \"%s\" twice", input->name);
        array.name = input->name;
        PUSH(arena, *arrays, array);
    }
    return !samples->files.count || npz_read_file(samples->files.items[index], arena, arrays, error);
}

void samples_note(Samples *samples, const char *note) {
    if (!strings_contain(&samples->notes, note))
        PUSH(&samples->arena, samples->notes, arena_strdup(&samples->arena, note));
}

bool samples_bind(Samples *samples, int index, const Tensors *arrays, const Model *model, Arena *arena, Tensor **inputs,
                  Error *error) {
    const Values *expected = &model->graph->inputs;
    *inputs = NEW_ARRAY(arena, Tensor, expected->count);
    Table by_name = tensors_index(arrays, arena);
    for (int i = 0; i < expected->count; i++) {
        const Value *input = expected->items[i];
        const Tensor *given = table_get(&by_name, input->name);
        const char *note = NULL;
        if (!given && !input->constant && !(samples->carried && samples->carried[i])) {
            Strings names = {0};
            for (int j = 0; j < arrays->count; j++)
                PUSH(arena, names, arena_printf(arena, "\"%s\"", arrays->items[j].name));
            return FAIL(error, "%s: input \"%s\" is missing; given: %s; the model takes %s",
                        samples_name(samples, index), input->name,
                        names.count ? text_join(arena, &names, ", ") : "nothing", expected_inputs(model, arena));
        }
        if (given && !conform_input(input, given, arena, &(*inputs)[i], &note, error))
            return FAIL_IN(error, "%s", samples_name(samples, index));
        if (note && !samples->made_up) samples_note(samples, note);
    }
    return true;
}
