/* Seeded inputs, for a user who gives none. */
#include "base/random.h"
#include "base/text.h"
#include "driver/inputs.h"
#include "ops/op.h"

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
        if (!samples_split_assignment(samples, samples->options->shapes.items[i], &named, &text, error) ||
            !parse_shape(text, &samples->arena, &sizes, error))
            return false;
        if (named != input) share_symbols(input, shape, named, &sizes);
        if (named == input) return *shape = sizes, true;
    }
    return (shape_is_known(shape) && dtype_size(input->type)) ||
           FAIL_USAGE(error, "cannot make up input \"%s\", %s; give it with --input or --shape", input->name,
                      describe_value(input, &samples->arena));
}

bool samples_make_up(Samples *samples, Arena *arena, Tensors *arrays, Error *error) {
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
