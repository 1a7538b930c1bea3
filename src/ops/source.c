/* Ops that make a tensor from little or nothing: Constant, ConstantOfShape, Range, Shape, Size. */
#include "ops/common.h"

static void constant_types(Node *node) {
    if (node->attributes.count != 1) return;
    const Attribute *attribute = node->attributes.items;
    const Constant *constant = node->outputs[0]->constant ? node->outputs[0]->constant : attribute->tensor;
    if (!constant && (attribute->ints || attribute->floats)) {
        Tensor tensor = {attribute->ints ? TYPE_I64 : TYPE_F32,
                         attribute->kind == ATTRIBUTE_INT || attribute->kind == ATTRIBUTE_FLOAT
                             ? SCALAR_SHAPE
                             : SHAPE(attribute->count),
                         attribute->ints ? (void *)attribute->ints : (void *)attribute->floats};
        constant = constant_of(node_arena(node), &tensor);
    }

    if (constant)
        value_set_constant(node->outputs[0], constant);
    else if (attribute->strings)
        set_type(node, 0, TYPE_STRING);
}

const OpDef op_constant = {.name = "Constant", .types = constant_types};

/* The default is a float zero. */
static const Constant *fill_value(const Node *node) {
    static const float zero = 0;
    static const Constant fallback = {TYPE_F32, {1, {1}}, {(const uint8_t *)&zero, sizeof zero}};
    const Attribute *attribute = attribute_get(node, "value", ATTRIBUTE_TENSOR);
    return attribute ? attribute->tensor : &fallback;
}

static void fill_types(Node *node) {
    set_type(node, 0, attributes_have_references(node) ? TYPE_UNKNOWN : fill_value(node)->type);
}

static void fill_retype(Node *node, DType type) {
    Arena *arena = node_arena(node);
    const Constant *old = fill_value(node);
    Tensor value = {old->type, old->shape, arena_alloc(arena, constant_size(old))};
    constant_read(old, value.data);
    if (tensor_clone(&value, &value, type, arena, &(Error){0}))
        attribute_set(node, (Attribute){"value", ATTRIBUTE_TENSOR, 1, .tensor = constant_of(arena, &value)});
}

static bool fill_infer(Node *node, Error *error) {
    if (shape_count(&fill_value(node)->shape) != 1) return FAIL(error, "its value must have one element");
    return node_operand_shape(node, 0, &node->outputs[0]->shape, error);
}

static bool fill_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)in, (void)error;
    int64_t count = shape_count(&out->shape);
    if (count) constant_read(fill_value(node), out->data);
    for (int64_t done = 1; done < count; done *= 2) tensor_copy(out, done, out, 0, MIN(done, count - done));
    return true;
}

const OpDef op_constant_of_shape = {
    .name = "ConstantOfShape",
    .aliases = "fill_constant",
    .amp = AMP_GRAY,
    .paddle = AMP_GRAY,
    .traits = OP_SWIFT_LOOPS,
    .shape_operands = SLOT(0),
    .types = fill_types,
    .infer = fill_infer,
    .retype = fill_retype,
    .eval = fill_eval,
};

static bool range_infer(Node *node, Error *error) {
    if (!node_require_scalars(node, ~0U, error)) return false;
    DType type = node->inputs[0]->type;
    Exact start = exact_get(node->inputs[0]->known, 0), limit = exact_get(node->inputs[1]->known, 0),
          step = exact_get(node->inputs[2]->known, 0);
    Exact count = ceill((limit - start) / step);

    /* As in ONNX Runtime, the span is rounded to the type, and the quotient is a double. */
    if (dtype_is_float(type))
        count = ceil((type == TYPE_F32 ? (float)(limit - start) : (double)(limit - start)) / (double)step);
    if (step == 0 || !(count < (Exact)MAX_ELEMENTS))
        return FAIL(error, "from %Lg to %Lg in steps of %Lg has no end", start, limit, step);
    set_shape(node, 0, SHAPE((int64_t)fmaxl(count, 0)));
    return true;
}

static bool range_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)node, (void)error;
    Exact start = exact_get(&in[0], 0), step = exact_get(&in[2], 0);
    for (int64_t i = 0; i < out->shape.dims[0]; i++) exact_set(out, i, start + (Exact)i * step);
    return true;
}

const OpDef op_range = {
    .name = "Range",
    .aliases = "arange",
    .traits = OP_MAKES_POSITIONS,
    .shape_operands = ~0U,
    .coordinate_operands = ~0U,
    .infer = range_infer,
    .eval = range_eval,
};

static int shape_bound(const Node *node, const char *name, int fallback) {
    int rank = input_shape(node, 0)->rank;
    int64_t bound = attribute_int(node, name, fallback);
    return (int)MAX(MIN(bound < 0 ? bound + rank : bound, rank), 0);
}

static bool shape_infer(Node *node, Error *error) {
    (void)error;
    set_shape(node, 0,
              node->op == &op_size ? SCALAR_SHAPE
                                   : SHAPE(MAX(shape_bound(node, "end", MAX_RANK) - shape_bound(node, "start", 0), 0)));
    return true;
}

static bool shape_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    for (int64_t i = 0; i < shape_count(&out->shape); i++)
        tensor_set_int(
            out, i, node->op == &op_size ? shape_count(&in->shape) : in->shape.dims[shape_bound(node, "start", 0) + i]);
    return true;
}

const OpDef op_shape = {.name = "Shape", .traits = OP_READS_SHAPE, .infer = shape_infer, .eval = shape_eval};
const OpDef op_size = {.name = "Size", .traits = OP_READS_SHAPE, .infer = shape_infer, .eval = shape_eval};
