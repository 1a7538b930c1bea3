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

/* Floats are normal. Integers that index a table stay within it; positions count up; masks, and any others, are ones.
 */
static void invent(const Value *input, const Tensor *tensor, Random *random) {
    bool mask = strcasestr(input->name, "mask"), real = dtype_is_float(tensor->type);
    bool positions = !real && strcasestr(input->name, "position") && tensor->shape.rank;
    int64_t rows = mask ? 0 : rows_indexed_by(input, 3);
    for (int64_t i = 0, count = shape_count(&tensor->shape); i < count; i++) {
        double value = 1;
        if (real && !mask)
            value = random_normal(random);
        else if (positions)
            value = (double)(i % tensor->shape.dims[tensor->shape.rank - 1]);
        else if (rows)
            value = (double)random_below(random, rows);
        tensor_set(tensor, i, value);
    }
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

static bool shape_to_invent(Samples *samples, const Value *input, Shape *shape, bool *is_given, Error *error) {
    *shape = input->shape;
    for (int i = 0; i < samples->options->shapes.count; i++) {
        const Value *named;
        const char *text;
        Shape sizes;
        if (!samples_split_assignment(samples, samples->options->shapes.items[i], &named, &text, error) ||
            !parse_shape(text, &samples->arena, &sizes, error))
            return false;
        if (named == input) {
            *shape = sizes;
            *is_given = true;
            return true;
        }
        share_symbols(input, shape, named, &sizes);
    }
    return (shape_is_known(shape) && dtype_size(input->type)) ||
           FAIL_USAGE(error, "cannot make up input \"%s\", %s; give it with --input or --shape", input->name,
                      describe_value(input, &samples->arena));
}

typedef struct {
    Shape shape;
    bool is_given, is_left_out;
} Invention;

/* A number, or the size of a symbol in the inputs that are made up. One that only the carried inputs have is 0. */
static int64_t size_of_term(const char *term, const Values *inputs, const Invention *inventions) {
    int64_t size = UNKNOWN;
    if (text_to_int(term, &size)) return size;
    for (int i = 0; i < inputs->count; i++) {
        const Declaration *declared = inputs->items[i]->declared;
        for (int axis = 0; declared && declared->symbols && axis < declared->shape.rank; axis++) {
            if (!declared->symbols[axis] || strcmp(declared->symbols[axis], term) != 0) continue;
            if (!inventions[i].is_left_out && axis < inventions[i].shape.rank) return inventions[i].shape.dims[axis];
            size = 0;
        }
    }
    return size;
}

/* Exporters name a mask's length "past_sequence_length + sequence_length". */
static void honour_sums(const Values *inputs, Invention *inventions, int index, Arena *arena) {
    const Declaration *declared = inputs->items[index]->declared;
    for (int axis = 0; declared && declared->symbols && axis < declared->shape.rank; axis++) {
        Strings terms = {0};
        if (declared->symbols[axis]) text_split(arena, declared->symbols[axis], "+", &terms);
        int64_t sum = 0;
        bool known = terms.count > 1;
        for (int i = 0; known && i < terms.count; i++) {
            int64_t size = size_of_term(terms.items[i], inputs, inventions);
            known = size >= 0 && size <= MAX_ELEMENTS;
            if (known) sum += size;
        }
        if (known) inventions[index].shape.dims[axis] = sum;
    }
}

bool samples_make_up(Samples *samples, Arena *arena, Tensors *arrays, Error *error) {
    Random random = {samples->options->seed};
    const Values *inputs = &samples->model->graph->inputs;
    Invention *inventions = NEW_ARRAY(arena, Invention, inputs->count);
    for (int i = 0; i < inputs->count; i++) {
        Invention *invention = &inventions[i];
        const Value *input = inputs->items[i];
        if (!input->constant && !shape_to_invent(samples, input, &invention->shape, &invention->is_given, error))
            return false;
        invention->is_left_out = input->constant || (samples->carried && samples->carried[i] && !invention->is_given);
    }

    for (int i = 0; i < inputs->count; i++) {
        if (inventions[i].is_left_out) continue;
        if (!inventions[i].is_given) honour_sums(inputs, inventions, i, arena);
        NamedTensor array = {inputs->items[i]->name, {inputs->items[i]->type, inventions[i].shape}};
        if (!tensor_allocate(&array.tensor, arena, error))
            return FAIL_IN(error, "%s: input \"%s\"", samples->model->path, array.name);
        invent(inputs->items[i], &array.tensor, &random);
        PUSH(arena, *arrays, array);
    }
    return true;
}
