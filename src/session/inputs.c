/* Describing and checking inputs. */
#include "session/inputs.h"

#include "base/exact.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>

const char *value_describe(const Value *value, Arena *arena) {
    const Declaration *declared = value->declared;
    const Shape *shape = declared ? &declared->shape : &value->shape;
    Strings dims = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        const char *text = declared && declared->symbols ? declared->symbols[axis] : NULL;
        if (shape->dims[axis] != UNKNOWN) text = arena_printf(arena, "%" PRId64, shape->dims[axis]);
        PUSH(arena, dims, text ? text : "?");
    }
    return arena_printf(arena, "%s[%s]", dtype_name(value->type),
                        shape->rank == UNKNOWN ? "..." : text_join(arena, &dims, ","));
}

static bool fits_declaration(const Value *input, const Shape *shape) {
    const Shape *declared = input->declared ? &input->declared->shape : &UNKNOWN_SHAPE;
    /* Exporters declare a scalar where programs pass an array of one, and ONNX Runtime allows that. */
    if (!declared->rank) return shape_count(shape) == 1;
    for (int axis = 0; axis < MIN(declared->rank, shape->rank); axis++)
        if (declared->dims[axis] != UNKNOWN && declared->dims[axis] != shape->dims[axis]) return false;
    return declared->rank == UNKNOWN || declared->rank == shape->rank;
}

bool input_conform(const Value *input, const Tensor *given, Arena *arena, Tensor *conformed, const char **note,
                   Error *error) {
    *conformed = *given;
    *note = NULL;
    if (given->type == TYPE_OPAQUE)
        return FAIL_UNSUPPORTED(error, "array \"%s\" holds objects, text or records; save plain numbers", input->name);

    if (!fits_declaration(input, &given->shape) ||
        (input->type && (!dtype_size(input->type) || dtype_is_float(input->type) != dtype_is_float(given->type))))
        return FAIL(error, "input \"%s\" is %s%s, and the model expects %s", input->name, dtype_name(given->type),
                    shape_text(&given->shape).text, value_describe(input, arena));
    if (!input->type || input->type == given->type) return true;

    Tensor original = *given;
    if (!tensor_clone(conformed, &original, input->type, arena, error)) return false;
    if (!dtype_is_float(input->type))
        for (int64_t i = 0; i < shape_count(&original.shape); i++)
            if (exact_get(conformed, i) != exact_get(&original, i))
                return FAIL(error, "input \"%s\" holds %.0Lf, which does not fit the %s that the model expects",
                            input->name, exact_get(&original, i), dtype_name(input->type));
    *note = arena_printf(arena, "input \"%s\" was converted from %s to %s", input->name, dtype_name(original.type),
                         dtype_name(input->type));
    return true;
}

const char *inputs_describe(const Model *model, Arena *arena) {
    Strings texts = {0};
    for (int i = 0; i < model->graph->inputs.count; i++) {
        const Value *input = model->graph->inputs.items[i];
        if (!input->constant)
            PUSH(arena, texts, arena_printf(arena, "\"%s\" %s", input->name, value_describe(input, arena)));
    }
    return texts.count ? text_join(arena, &texts, ", ") : "nothing";
}

bool input_parse_assignment(const Model *model, const char *text, Arena *arena, const Value **input, const char **rest,
                            Error *error) {
    const Values *inputs = &model->graph->inputs;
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
        return FAIL_USAGE(error, "\"%s\" must be NAME=...; the model takes %s", text, inputs_describe(model, arena));
    return FAIL_USAGE(error, "%s has no input \"%.*s\"; it takes %s", model->path, (int)strcspn(text, "="), text,
                      inputs_describe(model, arena));
}
