/* Reading, inventing and checking inputs. */
#include "driver/inputs.h"

#include "base/file.h"
#include "base/random.h"
#include "base/text.h"
#include "formats/arrays.h"
#include "ops/op.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>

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
    if (!fits_declaration(input, &given->shape) ||
        (input->type && (!dtype_size(input->type) || dtype_is_float(input->type) != dtype_is_float(given->type))))
        return FAIL(error, "input \"%s\" is %s%s, and the model expects %s", input->name, dtype_name(given->type),
                    shape_text(&given->shape).text, describe_value(input, arena));
    if (!input->type || input->type == given->type) return true;
    Tensor original = *given;
    if (!tensor_clone(conformed, &original, input->type, arena, error)) return false;
    for (int64_t i = 0; !dtype_is_float(input->type) && i < shape_count(&original.shape); i++)
        if (tensor_get(conformed, i) != tensor_get(&original, i))
            return FAIL(error, "input \"%s\" holds %" PRId64 ", which does not fit the %s that the model expects",
                        input->name, tensor_get_int(&original, i), dtype_name(input->type));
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

/* Finds the input that "NAME=..." names; a name may itself hold '='. With one input, the name may be left out. */
static bool split_assignment(Samples *samples, const char *text, const Value **input, const char **rest, Error *error) {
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

static int is_sample(const struct dirent *entry) {
    return entry->d_name[0] != '.' && path_has_suffix(entry->d_name, ".npz");
}

bool samples_open(Samples *samples, const Model *model, const InputOptions *options, Error *error) {
    *samples = (Samples){model, options, .count = 1, .made_up = !options->path && !options->arrays.count};
    if (options->shapes.count && !samples->made_up)
        return FAIL_USAGE(error, "--shape is for made-up inputs; arrays from files have their own shapes");
    if (!options->path) return true;
    struct dirent **entries;
    int count = scandir(options->path, &entries, is_sample, versionsort);
    if (count < 0) PUSH(&samples->arena, samples->files, options->path);
    for (int i = 0; i < count; i++) {
        PUSH(&samples->arena, samples->files,
             arena_printf(&samples->arena, "%s/%s", options->path, entries[i]->d_name));
        free(entries[i]);
    }
    if (count >= 0) free((void *)entries);
    samples->count = samples->files.count;
    return samples->count || FAIL(error, "%s: the folder holds no .npz file", options->path);
}

void samples_close(Samples *samples) {
    arena_free(&samples->arena);
}

const char *samples_name(const Samples *samples, int index) {
    return samples->files.count ? samples->files.items[index] : samples->made_up ? "made-up inputs" : "--input";
}

/* The rows of the table that a value indexes, or 0. */
static int64_t rows_indexed_by(const Value *value, int depth) {
    EACH_USE (use, value) {
        const Node *node = use->node;
        if (node->op == &op_gather && use->slot == 1 && node->inputs[0]->shape.rank > 0 &&
            !attribute_int(node, "axis", 0))
            return node->inputs[0]->shape.dims[0];
        int64_t rows = depth && !use->slot && op_has(node, OP_MOVES | OP_CONVERTS) && node_output(node, 0)
                           ? rows_indexed_by(node->outputs[0], depth - 1)
                           : 0;
        if (rows > 0) return rows;
    }
    return 0;
}

/* Floats are normal. Integers that index a table stay within it; masks, and any others, are ones. */
static void invent(const Value *input, const Tensor *tensor, Random *random) {
    bool mask = strcasestr(input->name, "mask");
    int64_t rows = mask ? 0 : rows_indexed_by(input, 3);
    for (int64_t i = 0, count = shape_count(&tensor->shape); i < count; i++)
        tensor_set(tensor, i,
                   dtype_is_float(tensor->type) && !mask ? random_normal(random)
                   : rows                                ? (double)random_below(random, rows)
                                                         : 1);
}

static bool parse_shape(const char *text, Arena *arena, Shape *shape, Error *error) {
    Strings dims = {0};
    text_split(arena, text, "xX,", &dims);
    *shape = SCALAR_SHAPE;
    for (int axis = 0; axis < dims.count; axis++) {
        int64_t dim;
        if (!text_to_int(dims.items[axis], &dim) || dim < 0)
            return FAIL_USAGE(error, "--shape: \"%s\" is not a shape such as 1x3x224x224", text);
        if (!shape_append(shape, dim, error)) return false;
    }
    return true;
}

/* A size given for one input also holds for the dimensions of the same name in the others. */
static void share_symbols(const Value *input, Shape *shape, const Value *given, const Shape *sizes) {
    const Declaration *own = input->declared, *other = given->declared;
    for (int axis = 0; own && own->symbols && axis < shape->rank; axis++)
        for (int i = 0; own->symbols[axis] && other && other->symbols && i < MIN(other->shape.rank, sizes->rank); i++)
            if (other->symbols[i] && !strcmp(own->symbols[axis], other->symbols[i])) shape->dims[axis] = sizes->dims[i];
}

static bool shape_to_invent(Samples *samples, const Value *input, Shape *shape, Error *error) {
    *shape = input->shape;
    for (int i = 0; i < samples->options->shapes.count; i++) {
        const Value *named;
        const char *text;
        Shape sizes;
        if (!split_assignment(samples, samples->options->shapes.items[i], &named, &text, error) ||
            !parse_shape(text, &samples->arena, &sizes, error))
            return false;
        if (named != input) share_symbols(input, shape, named, &sizes);
        if (named == input) return *shape = sizes, true;
    }
    return (shape_is_known(shape) && dtype_size(input->type)) ||
           FAIL_USAGE(error, "cannot make up input \"%s\", %s; give it with --input or --shape", input->name,
                      describe_value(input, &samples->arena));
}

static bool make_up(Samples *samples, Arena *arena, Tensors *arrays, Error *error) {
    Random random = {samples->options->seed};
    const Values *inputs = &samples->model->graph->inputs;
    for (int i = 0; i < inputs->count; i++) {
        NamedTensor array = {inputs->items[i]->name, {inputs->items[i]->type}};
        if (inputs->items[i]->constant) continue;
        if (!shape_to_invent(samples, inputs->items[i], &array.tensor.shape, error)) return false;
        if (!tensor_allocate(&array.tensor, arena, error))
            return FAIL_IN(error, "%s: input \"%s\"", samples->model->path, array.name);
        invent(inputs->items[i], &array.tensor, &random);
        PUSH(arena, *arrays, array);
    }
    return true;
}

bool samples_read(Samples *samples, int index, Arena *arena, Tensors *arrays, Error *error) {
    *arrays = (Tensors){0};
    if (samples->made_up) return make_up(samples, arena, arrays, error);
    for (int i = 0; i < samples->options->arrays.count; i++) {
        const Value *input;
        const char *path;
        NamedTensor array;
        if (!split_assignment(samples, samples->options->arrays.items[i], &input, &path, error) ||
            !array_read_file(path, arena, &array.tensor, error))
            return false;
        array.name = input->name;
        PUSH(arena, *arrays, array);
    }
    return !samples->files.count || npz_read_file(samples->files.items[index], arena, arrays, error);
}

bool samples_bind(Samples *samples, int index, const Tensors *arrays, const Model *model, Arena *arena, Tensor **inputs,
                  Error *error) {
    const Values *expected = &model->graph->inputs;
    *inputs = NEW_ARRAY(arena, Tensor, expected->count);
    for (int i = 0; i < expected->count; i++) {
        const Value *input = expected->items[i];
        const Tensor *given = tensors_find(arrays, input->name);
        const char *note = NULL;
        if (!given && !input->constant) {
            Strings names = {0};
            for (int j = 0; j < arrays->count; j++)
                PUSH(arena, names, arena_printf(arena, "\"%s\"", arrays->items[j].name));
            return FAIL(error, "%s: input \"%s\" is missing; given: %s; the model takes %s",
                        samples_name(samples, index), input->name,
                        names.count ? text_join(arena, &names, ", ") : "nothing", expected_inputs(model, arena));
        }
        if (given && !conform_input(input, given, arena, &(*inputs)[i], &note, error))
            return FAIL_IN(error, "%s", samples_name(samples, index));
        if (note && !samples->made_up && !strings_contain(&samples->notes, note))
            PUSH(&samples->arena, samples->notes, arena_strdup(&samples->arena, note));
    }
    return true;
}
