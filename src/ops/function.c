/* The ops that ONNX defines by a function body, which is generated from the standard and inlined. */
#include "base/text.h"
#include "ops/define.h"

#include <string.h>

typedef struct {
    const char *name;
    const char *reference; /* NULL, or the op's own attribute, which goes before the numbers here */
    int kind, type, rank, count;
    double numbers[4];
} BodyAttribute;

typedef struct {
    const char *result, *op, *operands;
    BodyAttribute attribute;
} BodyNode;

typedef struct {
    const char *name;
    int since;
    const char *inputs, *outputs;
    const BodyNode *nodes;
} Body;

static const Body bodies[] = {
#include "ops/functions.inc"
};

/* The newest at the node's opset, or else the first. */
static const Body *body_of(const Node *node) {
    const Body *found = NULL;
    for (int i = 0; i < COUNT_OF(bodies); i++)
        if (!strcmp(bodies[i].name, node->type) && (!found || bodies[i].since <= graph_opset(node->graph)))
            found = &bodies[i];
    return found;
}

static Attribute make_attribute(const BodyAttribute *stated, const Node *call, Arena *arena) {
    const Attribute *given =
        stated->reference ? attribute_get(call, stated->reference, (AttributeKind)stated->kind) : NULL;
    Attribute attribute = given ? *given : (Attribute){.kind = (AttributeKind)stated->kind, .count = stated->count};
    attribute.name = stated->name;
    if (given) return attribute;

    bool whole = attribute.kind == ATTRIBUTE_INT || attribute.kind == ATTRIBUTE_INTS;
    Tensor numbers = {.type = whole ? TYPE_I64 : TYPE_F32, .data = arena_alloc(arena, sizeof stated->numbers)};
    if (stated->type) numbers.type = (DType)stated->type;
    numbers.shape = stated->rank ? SHAPE(stated->count) : SCALAR_SHAPE;
    for (int i = 0; i < stated->count; i++) tensor_set(&numbers, i, stated->numbers[i]);

    if (attribute.kind == ATTRIBUTE_TENSOR)
        attribute.tensor = constant_of(arena, &numbers);
    else if (whole)
        attribute.ints = numbers.data;
    else
        attribute.floats = numbers.data;
    return attribute;
}

static Value *emit_body_node(Emitter *emitter, const BodyNode *stated, const Node *call, const Table *values,
                             Arena *scratch) {
    Strings names = {0};
    Values operands = {0};
    text_split(scratch, stated->operands, " ", &names);
    for (int i = 0; i < names.count; i++) PUSH(scratch, operands, table_get(values, names.items[i]));

    Node *node = emit_begin(emitter, op_find("", stated->op), operands.count, operands.items);
    if (stated->attribute.name) attribute_set(node, make_attribute(&stated->attribute, call, node_arena(node)));
    return emit_end(emitter, node);
}

/* On widened operands, so that the op rounds once. */
static void define_by_function(Emitter *emitter, const Node *node, Value **results) {
    const Body *body = body_of(node);
    Arena scratch = {0};
    Table values = {0};
    Strings inputs = {0}, outputs = {0};
    text_split(&scratch, body->inputs, " ", &inputs);
    text_split(&scratch, body->outputs, " ", &outputs);

    for (int slot = 0; slot < inputs.count; slot++)
        *table_slot(&values, &scratch, inputs.items[slot]) = emit_widen(emitter, node->inputs[slot]);
    for (const BodyNode *stated = body->nodes; stated->op; stated++) {
        Value *result = emit_body_node(emitter, stated, node, &values, &scratch);

        *table_slot(&values, &scratch, stated->result) = result;
    }
    for (int slot = 0; slot < outputs.count; slot++) results[slot] = table_get(&values, outputs.items[slot]);
    arena_free(&scratch);
}

/* Celu's function body differs from its formula where alpha is negative. */
static void celu_define(Emitter *emitter, const Node *node, Value **results) {
    Value *x = emit_widen(emitter, node->inputs[0]), *zero = emit_number(emitter, x, 0);
    Value *alpha = emit_number(emitter, x, attribute_float(node, "alpha", 1));
    Value *curve = EMIT(emitter, mul, alpha, EMIT(emitter, expm1, EMIT(emitter, div, x, alpha)));
    results[0] = EMIT(emitter, where, EMIT(emitter, greater, x, zero), x, curve);
}

/* scripts/generate_functions.py reads the names from here. */
#define BY_FUNCTION(title) .name = (title), DEFINED_BY(define_by_function)
#define ACTIVATION .amp = AMP_GRAY, .traits = OP_ELEMENTWISE | OP_ACTIVATES

const OpDef op_blackman_window = {BY_FUNCTION("BlackmanWindow"), .shape_operands = SLOT(0)};
const OpDef op_hamming_window = {BY_FUNCTION("HammingWindow"), .shape_operands = SLOT(0)};
const OpDef op_hann_window = {BY_FUNCTION("HannWindow"), .shape_operands = SLOT(0)};
const OpDef op_celu = {.name = "Celu", DEFINED_BY(celu_define), ACTIVATION};
const OpDef op_shrink = {BY_FUNCTION("Shrink"), ACTIVATION};
const OpDef op_softsign = {BY_FUNCTION("Softsign"), .amp = AMP_GRAY, .traits = OP_ELEMENTWISE | OP_BOUNDED};
const OpDef op_swi_glu = {BY_FUNCTION("SwiGLU"), ACTIVATION};
const OpDef op_thresholded_relu = {BY_FUNCTION("ThresholdedRelu"), ACTIVATION};
const OpDef op_dynamic_quantize_linear = {BY_FUNCTION("DynamicQuantizeLinear"), .traits = OP_QUANTIZES};
