/* Choosing the shapes and the contents of made-up inputs. */
#include "session/synthetic_inputs.h"

#include "base/random.h"
#include "base/text.h"
#include "ops/op.h"
#include "session/inputs.h"

/* The rows of the table that a value indexes, after at most `depth` casts and reshapes; or 0. */
static int64_t rows_indexed_by(const Value *value, int depth) {
    EACH_USE (use, value) {
        const Node *node = use->node;
        bool looks_up = node->op == &op_gather && use->slot == 1 && !attribute_int(node, "axis", 0);
        if (looks_up && node->inputs[0]->shape.rank > 0) return node->inputs[0]->shape.dims[0];

        bool passes_on = use->slot == 0 && op_has(node, OP_MOVES | OP_CONVERTS) && node_output(node, 0);
        int64_t rows = passes_on && depth ? rows_indexed_by(node->outputs[0], depth - 1) : 0;
        if (rows > 0) return rows;
    }
    return 0;
}

static bool is_named(const Value *input, const char *part) {
    return strcasestr(input->name, part);
}

/* A few floats beside other inputs are settings, such as a speed or a temperature, for which 1 is ordinary. */
static bool is_setting(const Value *input, const Tensor *tensor) {
    enum { MOST_SETTINGS = 4 };
    return tensor->shape.rank <= 1 && shape_count(&tensor->shape) <= MOST_SETTINGS && input->graph->inputs.count > 1;
}

/* Floats are normal. Integers that index a table stay within it, positions count up, and lengths are `length`. Masks,
 * settings and any others are ones. */
static void invent(const Value *input, const Tensor *tensor, int64_t length, Random *random) {
    enum { STEPS_TO_TABLE = 3 }; /* exporters reshape and cast ids, but no more */
    bool mask = is_named(input, "mask"), real = dtype_is_float(tensor->type);
    bool positions = !real && is_named(input, "position") && tensor->shape.rank;
    bool lengths = !real && is_named(input, "length");
    bool normal = real && !mask && !is_setting(input, tensor);
    int64_t rows = mask ? 0 : rows_indexed_by(input, STEPS_TO_TABLE);

    for (int64_t i = 0, count = shape_count(&tensor->shape); i < count; i++) {
        double value = 1;
        if (normal)
            value = random_normal(random);
        else if (positions)
            value = (double)(i % tensor->shape.dims[tensor->shape.rank - 1]);
        else if (lengths)
            value = (double)length;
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

static const char *symbol_at(const Value *input, int axis) {
    const Declaration *declared = input->declared;
    return declared && declared->symbols && axis < declared->shape.rank ? declared->symbols[axis] : NULL;
}

/* A size given for one input also holds for the dimensions of the same name in the others. */
static void share_symbols(const Value *input, Shape *shape, const Value *given, const Shape *sizes) {
    for (int axis = 0; axis < shape->rank; axis++) {
        for (int i = 0; i < sizes->rank; i++) {
            const char *own = symbol_at(input, axis), *other = symbol_at(given, i);
            if (own && other && !strcmp(own, other)) shape->dims[axis] = sizes->dims[i];
        }
    }
}

static bool shape_to_invent(const SyntheticRequest *request, Arena *arena, const Value *input, Shape *shape,
                            bool *is_given, Error *error) {
    for (int i = 0; i < request->shapes->count; i++) {
        const Value *named;
        const char *text;
        Shape sizes;
        if (!input_parse_assignment(request->model, request->shapes->items[i], arena, &named, &text, error) ||
            !parse_shape(text, arena, &sizes, error))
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
                      value_describe(input, arena));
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
        for (int axis = 0; axis < MAX_RANK; axis++) {
            const char *symbol = symbol_at(inputs->items[i], axis);
            if (!symbol || strcmp(symbol, term) != 0) continue;
            if (!inventions[i].is_left_out && axis < inventions[i].shape.rank) return inventions[i].shape.dims[axis];
            size = 0;
        }
    }
    return size;
}

/* Exporters name a mask's length "past_sequence_length + sequence_length". */
static void honour_sums(const Values *inputs, Invention *inventions, int index, Arena *arena) {
    for (int axis = 0; axis < MAX_RANK; axis++) {
        const char *symbol = symbol_at(inputs->items[index], axis);
        Strings terms = {0};
        if (symbol) text_split(arena, symbol, "+", &terms);

        int64_t sum = 0;
        int known = 0;
        for (; known < terms.count; known++) {
            int64_t size = size_of_term(terms.items[known], inputs, inventions);
            if (size < 0 || size > MAX_ELEMENTS) break;
            sum += size;
        }
        if (terms.count > 1 && known == terms.count) inventions[index].shape.dims[axis] = sum;
    }
}

static bool plan_invention(const SyntheticRequest *request, const Tensors *given, int index, Invention *invention,
                           Arena *arena, Error *error) {
    const Values *inputs = &request->model->graph->inputs;
    const Value *input = inputs->items[index];
    const Tensor *array = tensors_find(given, input->name);
    if (array) {
        *invention = (Invention){.shape = array->shape, .is_given = true};
        return true;
    }

    invention->shape = input->shape;
    for (int i = 0; i < inputs->count; i++) {
        const Tensor *other = tensors_find(given, inputs->items[i]->name);
        if (other) share_symbols(input, &invention->shape, inputs->items[i], &other->shape);
    }
    if (!input->constant && !shape_to_invent(request, arena, input, &invention->shape, &invention->is_given, error))
        return false;
    invention->is_left_out = input->constant || (request->carried && request->carried[index] && !invention->is_given);
    return true;
}

/* Of the first input that looks like a batch of sequences. */
static int64_t sequence_length(const Invention *inventions, int count) {
    for (int i = 0; i < count; i++)
        if (!inventions[i].is_left_out && inventions[i].shape.rank > 1) return inventions[i].shape.dims[1];
    return 1;
}

bool synthetic_make(const SyntheticRequest *request, Arena *arena, Tensors *arrays, Error *error) {
    const Tensors given = *arrays;
    Random random = {request->seed};
    const Values *inputs = &request->model->graph->inputs;
    Invention *inventions = NEW_ARRAY(arena, Invention, inputs->count);
    for (int i = 0; i < inputs->count; i++)
        if (!plan_invention(request, &given, i, &inventions[i], arena, error)) return false;

    for (int i = 0; i < inputs->count; i++) {
        if (inventions[i].is_left_out || tensors_find(&given, inputs->items[i]->name)) continue;
        if (!inventions[i].is_given) honour_sums(inputs, inventions, i, arena);
        NamedTensor array = {inputs->items[i]->name, {inputs->items[i]->type, inventions[i].shape}};
        if (!tensor_allocate(&array.tensor, arena, error))
            return FAIL_IN(error, "%s: input \"%s\"", request->model->path, array.name);
        invent(inputs->items[i], &array.tensor, sequence_length(inventions, inputs->count), &random);
        PUSH(arena, *arrays, array);
    }
    return true;
}
