/* Elementwise functions of two operands, or of any number, with broadcasting. */
#include "ops/common.h"

/* Holds both int64 and uint64. */
typedef __int128 Whole;

typedef struct {
    MapOp instruction;
    double (*real)(double a, double b);
    Whole (*whole)(Whole a, Whole b);
} Binary;

/* Integers wrap, and dividing one by zero gives zero, as in NumPy. */
#define RULES(name, on_reals, on_integers)                                                                             \
    static double name##_real(double a, double b) {                                                                    \
        return on_reals;                                                                                               \
    }                                                                                                                  \
    static Whole name##_whole(Whole a, Whole b) {                                                                      \
        return (Whole)(on_integers);                                                                                   \
    }

static Whole whole_at(const Tensor *tensor, int64_t at) {
    int64_t bits = tensor_get_int(tensor, at);
    return tensor->type == TYPE_U64 ? (Whole)(uint64_t)bits : bits;
}

static Whole remainder_of(Whole a, Whole b) {
    return b ? a % b : 0;
}

/* With the sign of the divisor, as in Python. */
static double floored_remainder(double a, double b) {
    double remainder = fmod(a, b);
    if (remainder == 0) return copysign(0, b);
    return (remainder < 0) != (b < 0) ? remainder + b : remainder;
}

static uint64_t power_of(Whole base, Whole exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    uint64_t result = 1, factor = (uint64_t)base;
    for (uint64_t rest = (uint64_t)exponent; rest; rest >>= 1, factor *= factor) result *= rest & 1 ? factor : 1;
    return result;
}

/* clang-format off */
RULES(add, a + b, (uint64_t)a + (uint64_t)b)
RULES(sub, a - b, (uint64_t)a - (uint64_t)b)
RULES(mul, a * b, (uint64_t)a * (uint64_t)b)
RULES(div, a / b, b ? a / b : 0)
RULES(pow, pow(a, b), power_of(a, b))
RULES(fmod, fmod(a, b), remainder_of(a, b))
RULES(mod, floored_remainder(a, b), remainder_of(a, b) + (remainder_of(a, b) && (a < 0) != (b < 0) ? b : 0))
RULES(min, a < b || isnan(a) ? a : b, MIN(a, b))
RULES(max, a > b || isnan(a) ? a : b, MAX(a, b))
RULES(prelu, a < 0 ? a * b : a, a < 0 ? (uint64_t)a * (uint64_t)b : (uint64_t)a)
RULES(equal, a == b, a == b)
RULES(less, a < b, a < b)
RULES(less_or_equal, a <= b, a <= b)
RULES(greater, a > b, a > b)
RULES(greater_or_equal, a >= b, a >= b)
RULES(xor, a != b, a != b)
/* clang-format on */

static const Binary *binary_of(const Node *node) {
    static const Binary c_remainder = {0, fmod_real, fmod_whole};
    return attribute_int(node, "fmod", 0) ? &c_remainder : node->op->family;
}

static bool binary_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    const Binary *binary = binary_of(node);
    bool real = dtype_is_float(in[0].type) || dtype_is_float(in[1].type);
    double divisor = node->op == &op_mean ? node->input_count : 1;
    EACH_INDEX (index, &out->shape) {
        double number = 0;
        Whole whole = 0;
        for (int slot = 0; slot < node->input_count; slot++) {
            int64_t at = shape_offset(&in[slot].shape, index.at, out->shape.rank);
            if (real)
                number = slot ? binary->real(number, tensor_get(&in[slot], at)) : tensor_get(in, at);
            else
                whole = slot ? binary->whole(whole, whole_at(&in[slot], at)) : whole_at(in, at);
        }
        if (real)
            tensor_set(out, index.flat, number / divisor);
        else
            tensor_set_int(out, index.flat, (int64_t)whole);
    }
    return true;
}

static bool binary_lower(const Node *node, KernelSpec *spec) {
    MapProgram *program = &spec->program;
    if (node->input_count > MAP_MAX_OPERANDS) return false;
    int result = node->input_count > 1 ? 0 : map_append(program, (MapInstruction){MAP_COPY});
    for (int slot = 1; slot < node->input_count; slot++)
        result = map_append(program, (MapInstruction){binary_of(node)->instruction, {result, slot}});
    if (node->op != &op_mean) return true;
    int count = map_append(program, (MapInstruction){MAP_CONSTANT, .alpha = (float)node->input_count});
    map_append(program, (MapInstruction){MAP_DIV, {result, count}});
    return true;
}

static bool pow_lower(const Node *node, KernelSpec *spec) {
    double exponent = NAN;
    value_scalar(node->inputs[1], &exponent);
    if (exponent == 0.5 || exponent == -0.5) {
        int root = map_append(&spec->program, (MapInstruction){MAP_SQRT});
        if (exponent < 0) map_append(&spec->program, (MapInstruction){MAP_RECIPROCAL, {root}});
    } else if (exponent == 1 || exponent == 2 || exponent == 3 || exponent == 4) {
        int power = exponent == 1 ? map_append(&spec->program, (MapInstruction){MAP_COPY}) : 0;
        for (int i = 1; i < exponent; i++) power = map_append(&spec->program, (MapInstruction){MAP_MUL, {power, 0}});
    } else {
        return binary_lower(node, spec);
    }
    return true;
}

/* An integer exponent would keep a float power off the kernels. */
static bool pow_expand(Emitter *emitter, Node *node) {
    if (!dtype_is_f32_or_bf16(node->inputs[0]->type) || dtype_is_f32_or_bf16(node->inputs[1]->type)) return false;
    emit_replace(emitter, node->outputs[0],
                 EMIT(emitter, pow, node->inputs[0], emit_cast(emitter, node->inputs[1], TYPE_F32)));
    return true;
}

/* The result's slope along the base, or along the exponent, times dy. */
static Value *power_partial(Emitter *emitter, Value *a, Value *b, Value *y, int slot, Value *dy) {
    if (slot == 0) {
        Value *lesser_power = EMIT(emitter, pow, a, EMIT(emitter, sub, b, emit_number(emitter, b, 1)));
        return EMIT(emitter, mul, EMIT(emitter, mul, dy, b), lesser_power);
    }
    Value *zero = emit_number(emitter, dy, 0);
    Value *where_defined = EMIT(emitter, mul, EMIT(emitter, mul, dy, y), EMIT(emitter, log, a));
    return EMIT(emitter, where, EMIT(emitter, greater, a, zero), where_defined, zero);
}

static Value *prelu_partial(Emitter *emitter, Value *x, Value *slope, int slot, Value *dy) {
    Value *positive = EMIT(emitter, greater, x, emit_number(emitter, dy, 0));
    if (slot == 0) return EMIT(emitter, where, positive, dy, EMIT(emitter, mul, dy, slope));
    return EMIT(emitter, where, positive, emit_number(emitter, dy, 0), EMIT(emitter, mul, dy, x));
}

/* The gradient for one operand, before it is summed over the axes along which that operand was broadcast. */
static Value *partial(Emitter *emitter, const Node *node, int slot, Value *dy) {
    const OpDef *op = node->op;
    if (op == &op_add || op == &op_sum) return dy;
    if (op == &op_mean) return emit_scale(emitter, dy, 1.0 / node->input_count);
    if (op == &op_sub) return slot ? EMIT(emitter, neg, dy) : dy;

    dy = emit_widen(emitter, dy);
    Value *y = emit_widen(emitter, node->outputs[0]);
    if (op == &op_min || op == &op_max) {
        Value *chosen = EMIT(emitter, equal, emit_widen(emitter, node->inputs[slot]), y);
        return EMIT(emitter, where, chosen, dy, emit_number(emitter, dy, 0));
    }

    Value *a = emit_widen(emitter, node->inputs[0]), *b = emit_cast(emitter, node->inputs[1], dy->type);
    if (op == &op_prelu) return prelu_partial(emitter, a, b, slot, dy);
    if (op == &op_pow) return power_partial(emitter, a, b, y, slot, dy);
    Value *other = slot ? a : b;
    if (op == &op_mul) return EMIT(emitter, mul, dy, other);
    Value *numerator = slot ? EMIT(emitter, neg, EMIT(emitter, mul, dy, y)) : dy;
    return EMIT(emitter, div, numerator, b);
}

static void binary_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    for (int slot = 0; slot < node->input_count; slot++)
        dx[slot] = emit_sum_to(emitter, partial(emitter, node, slot, dy[0]), *input_shape(node, slot));
}

static void unsqueeze_second(Emitter *emitter, Node *node, int64_t trailing) {
    int64_t axes[MAX_RANK];
    if (trailing <= 0 || trailing > MAX_RANK) return;
    for (int i = 0; i < trailing; i++) axes[i] = input_shape(node, 1)->rank + i;
    node_set_input(node, 1, EMIT(emitter, unsqueeze, node->inputs[1], emit_ints(emitter, (Ints){axes, (int)trailing})));
}

static bool ranks_are_known(const Node *node) {
    return input_shape(node, 0)->rank != UNKNOWN && input_shape(node, 1)->rank != UNKNOWN;
}

static bool has_broadcast_axis(const Node *node) {
    return attribute_int(node, "broadcast", 0) && attribute_int(node, "axis", -1) >= 0;
}

static bool can_align_at_axis(const Node *node) {
    return !has_broadcast_axis(node) || ranks_are_known(node);
}

/* Up to opset 6, as in Paddle, the second operand lines up from `axis` on, and not at the end. */
static void align_at_axis(Emitter *emitter, Node *node) {
    if (has_broadcast_axis(node))
        unsqueeze_second(emitter, node,
                         input_shape(node, 0)->rank - input_shape(node, 1)->rank - attribute_int(node, "axis", 0));
}

static void align_with_channels(Emitter *emitter, Node *node) {
    if (input_shape(node, 1)->rank == 1) unsqueeze_second(emitter, node, input_shape(node, 0)->rank - 2);
}

/* clang-format off */
#define BINARY(title, list, more_traits, instruction, rules) \
    .name = (title), .amp = (list), .traits = OP_ELEMENTWISE | (more_traits), .infer = infer_broadcast, \
    .eval = binary_eval, .family = &(const Binary){instruction, rules##_real, rules##_whole}
#define SMOOTH .lower = binary_lower, .grad = binary_grad
#define BY_AXIS .upgrades = {{7, .dropped = {"broadcast", "axis"}, align_at_axis, can_align_at_axis}}
#define COMPARISON(title, instruction, rules) BINARY(title, AMP_GRAY, OP_COMPARES, instruction, rules), .lower = binary_lower

const OpDef op_add = {BINARY("Add", AMP_GRAY, OP_ADDS, MAP_ADD, add), SMOOTH, BY_AXIS, .paddle = AMP_GRAY,
                      .aliases = "elementwise_add elemwise_add broadcast_add"};
const OpDef op_sub = {BINARY("Sub", AMP_GRAY, OP_ADDS | OP_SUBTRACTS, MAP_SUB, sub), SMOOTH, BY_AXIS, .paddle = AMP_GRAY,
                      .aliases = "elementwise_sub elemwise_sub broadcast_sub"};
const OpDef op_mul = {BINARY("Mul", AMP_GRAY, OP_MULTIPLIES, MAP_MUL, mul), SMOOTH, BY_AXIS, .paddle = AMP_GRAY,
                      .aliases = "elementwise_mul elemwise_mul broadcast_mul scale"};
const OpDef op_div = {BINARY("Div", AMP_GRAY, 0, MAP_DIV, div), SMOOTH, BY_AXIS, .paddle = AMP_GRAY,
                      .aliases = "elementwise_div elemwise_div broadcast_div"};
const OpDef op_pow = {BINARY("Pow", AMP_FP32, OP_SQUARES | OP_EXPANDS_ALIKE, MAP_POW, pow), BY_AXIS,
                      .precise_operands = SLOT(1),
                      .expand = pow_expand, .lower = pow_lower, .grad = binary_grad,
                      .aliases = "elementwise_pow broadcast_power square"};
const OpDef op_mod = {BINARY("Mod", AMP_FP32, OP_PERIODIC, 0, mod), .aliases = "elementwise_mod broadcast_mod"};
const OpDef op_sum = {BINARY("Sum", AMP_GRAY, OP_ADDS, MAP_ADD, add), SMOOTH, .aliases = "add_n"};
const OpDef op_mean = {BINARY("Mean", AMP_GRAY, OP_ADDS, MAP_ADD, add), SMOOTH};
const OpDef op_min = {BINARY("Min", AMP_GRAY, 0, MAP_MIN, min), SMOOTH, .aliases = "elementwise_min broadcast_minimum"};
const OpDef op_max = {BINARY("Max", AMP_GRAY, 0, MAP_MAX, max), SMOOTH, .aliases = "elementwise_max broadcast_maximum"};
const OpDef op_prelu = {BINARY("PRelu", AMP_GRAY, OP_ACTIVATES, MAP_PRELU, prelu), SMOOTH,
                        .upgrades = {{7, .apply = align_with_channels, ranks_are_known}}};
const OpDef op_equal = {COMPARISON("Equal", MAP_EQUAL, equal), BY_AXIS};
const OpDef op_less = {COMPARISON("Less", MAP_LESS, less), BY_AXIS, .aliases = "less_than"};
const OpDef op_less_or_equal = {COMPARISON("LessOrEqual", MAP_LESS_OR_EQUAL, less_or_equal), .aliases = "less_equal"};
const OpDef op_greater = {COMPARISON("Greater", MAP_GREATER, greater), BY_AXIS, .aliases = "greater_than"};
const OpDef op_greater_or_equal = {COMPARISON("GreaterOrEqual", MAP_GREATER_OR_EQUAL, greater_or_equal),
                                   .aliases = "greater_equal"};
const OpDef op_and = {COMPARISON("And", MAP_MUL, mul), BY_AXIS, .aliases = "logical_and"};
const OpDef op_or = {COMPARISON("Or", MAP_MAX, max), BY_AXIS, .aliases = "logical_or"};
const OpDef op_xor = {COMPARISON("Xor", MAP_XOR, xor), BY_AXIS, .aliases = "logical_xor"};
/* clang-format on */
