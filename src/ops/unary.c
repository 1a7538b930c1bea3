/* Elementwise functions of one operand. */
#include "ops/common.h"

/* A parameter is an attribute or, without a name, fixed. */
typedef struct {
    const char *name;
    float fallback;
} Parameter;

/* Where a derivative is taken: operand and result, both widened, and the parameters. */
typedef struct {
    Emitter *emitter;
    Value *x, *y;
    double alpha, beta;
} Point;

typedef struct {
    MapOp instruction;
    double (*value)(double x, double alpha, double beta);
    Value *(*slope)(Point at);
    Parameter alpha, beta;
} Unary;

static const Unary *unary_of(const Node *node);

static float parameter(const Node *node, Parameter which) {
    return which.name ? attribute_float(node, which.name, which.fallback) : which.fallback;
}

/* The functions that ONNX defines on integers too, and that are exact there. */
static bool integer_value(MapOp instruction, Exact x, Exact *y) {
    switch (instruction) {
    case MAP_ABS: *y = fabsl(x); return true;
    case MAP_NEG: *y = -x; return true;
    case MAP_RELU: *y = fmaxl(x, 0); return true;
    default: return false;
    }
}

static bool unary_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    const Unary *unary = unary_of(node);
    double alpha = parameter(node, unary->alpha), beta = parameter(node, unary->beta);
    for (int64_t i = 0, count = shape_count(&out->shape); i < count; i++) {
        Exact whole;
        if (!dtype_is_float(in->type) && integer_value(unary->instruction, exact_get(in, i), &whole))
            exact_set(out, i, whole);
        else
            tensor_set(out, i, unary->value(tensor_get(in, i), alpha, beta));
    }
    return true;
}

static bool unary_lower(const Node *node, KernelSpec *spec) {
    const Unary *unary = unary_of(node);
    map_append(&spec->program, (MapInstruction){.op = unary->instruction,
                                                .in = {0},
                                                .alpha = parameter(node, unary->alpha),
                                                .beta = parameter(node, unary->beta)});
    return true;
}

static void unary_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    const Unary *unary = unary_of(node);
    if (!unary->slope) return;
    Point at = {.emitter = emitter,
                .x = emit_widen(emitter, node->inputs[0]),
                .y = emit_widen(emitter, node->outputs[0]),
                .alpha = parameter(node, unary->alpha),
                .beta = parameter(node, unary->beta)};
    dx[0] = EMIT(emitter, mul, emit_widen(emitter, dy[0]), unary->slope(at));
}

/* Each function, as a formula in x, alpha and beta, and its derivative, as nodes. */

#define VALUE(name, formula)                                                                                           \
    static double name##_value(double x, double alpha, double beta) {                                                  \
        (void)alpha, (void)beta;                                                                                       \
        return formula;                                                                                                \
    }
#define SLOPE(name, formula)                                                                                           \
    static Value *name##_slope(Point at) {                                                                             \
        return formula;                                                                                                \
    }
#define F(op, ...) EMIT(at.emitter, op, __VA_ARGS__)
#define K(number) emit_number(at.emitter, at.x, number)

static double logistic(double x) {
    return 1 / (1 + exp(-x));
}

static double soft_plus(double x) {
    return x > 40 ? x : log1p(exp(x));
}

static double clip_unit(double x) {
    if (x < 0) return 0;
    return x > 1 ? 1 : x;
}

/* The derivative of x * sigmoid(u), given x * u'. */
static Value *gated_slope(Point at, Value *u, Value *x_du) {
    Value *gate = F(sigmoid, u);
    return F(mul, gate, F(add, K(1), F(mul, x_du, F(sub, K(1), gate))));
}

static Value *gaussian(Point at, double spread) {
    return F(exp, F(mul, F(mul, at.x, at.x), K(-spread)));
}

static Value *mish_slope(Point at) {
    Value *gate = F(tanh, F(softplus, at.x));
    return F(add, gate, F(mul, F(mul, at.x, F(sigmoid, at.x)), F(sub, K(1), F(mul, gate, gate))));
}

#define GELU_CUBIC 0.044715
#define GELU_GAIN (M_2_SQRTPI * M_SQRT2)

/* x * (GAIN + weight * GAIN * CUBIC * x^2) */
static Value *gelu_cubic(Point at, double weight) {
    return F(mul, at.x, F(add, K(GELU_GAIN), F(mul, F(mul, at.x, at.x), K(weight * GELU_GAIN * GELU_CUBIC))));
}

/* clang-format off */
VALUE(abs, fabs(x))
SLOPE(abs, F(sign, at.x))
VALUE(neg, -x)
SLOPE(neg, K(-1))
VALUE(sign, x == 0 || isnan(x) ? x : copysign(1, x))
VALUE(floor, floor(x))
VALUE(ceil, ceil(x))
VALUE(round, nearbyint(x))
VALUE(not, !x)
VALUE(is_nan, isnan(x) != 0)
VALUE(sqrt, sqrt(x))
SLOPE(sqrt, F(div, K(0.5), at.y))
VALUE(reciprocal, 1 / x)
SLOPE(reciprocal, F(neg, F(mul, at.y, at.y)))
VALUE(exp, exp(x))
SLOPE(exp, at.y)
VALUE(log, log(x))
SLOPE(log, F(reciprocal, at.x))
VALUE(sin, sin(x))
SLOPE(sin, F(cos, at.x))
VALUE(cos, cos(x))
SLOPE(cos, F(neg, F(sin, at.x)))
VALUE(tan, tan(x))
SLOPE(tan, F(add, K(1), F(mul, at.y, at.y)))
VALUE(atan, atan(x))
SLOPE(atan, F(reciprocal, F(add, K(1), F(mul, at.x, at.x))))
VALUE(asin, asin(x))
SLOPE(asin, F(reciprocal, F(cos, at.y)))
VALUE(acos, acos(x))
SLOPE(acos, F(div, K(-1), F(sin, at.y)))
VALUE(sinh, sinh(x))
SLOPE(sinh, F(cosh, at.x))
VALUE(cosh, cosh(x))
SLOPE(cosh, F(sinh, at.x))
VALUE(asinh, asinh(x))
SLOPE(asinh, F(reciprocal, F(cosh, at.y)))
VALUE(acosh, acosh(x))
SLOPE(acosh, F(reciprocal, F(sinh, at.y)))
VALUE(atanh, atanh(x))
SLOPE(atanh, F(reciprocal, F(sub, K(1), F(mul, at.x, at.x))))
VALUE(expm1, expm1(x))
SLOPE(expm1, F(add, at.y, K(1)))
VALUE(log1p, log1p(x))
SLOPE(log1p, F(reciprocal, F(add, at.x, K(1))))
VALUE(tanh, tanh(x))
SLOPE(tanh, F(sub, K(1), F(mul, at.y, at.y)))
VALUE(sigmoid, logistic(x))
SLOPE(sigmoid, F(mul, at.y, F(sub, K(1), at.y)))
VALUE(erf, erf(x))
SLOPE(erf, F(mul, gaussian(at, 1), K(M_2_SQRTPI)))
VALUE(gelu, 0.5 * x * erfc(-x * M_SQRT1_2))
SLOPE(gelu, F(add, F(mul, F(add, F(erf, F(mul, at.x, K(M_SQRT1_2))), K(1)), K(0.5)),
                   F(mul, F(mul, at.x, gaussian(at, 0.5)), K(GELU_GAIN / 4))))
VALUE(gelu_tanh, x * logistic(GELU_GAIN * (x + GELU_CUBIC * x * x * x)))
SLOPE(gelu_tanh, gated_slope(at, gelu_cubic(at, 1), gelu_cubic(at, 3)))
VALUE(swish, x * logistic(alpha * x))
SLOPE(swish, gated_slope(at, F(mul, at.x, K(at.alpha)), F(mul, at.x, K(at.alpha))))
VALUE(hard_sigmoid, clip_unit(alpha * x + beta))
SLOPE(hard_sigmoid, F(where, F(less, F(abs, F(sub, at.y, K(0.5))), K(0.5)), K(at.alpha), K(0)))
VALUE(hard_swish, x * clip_unit(alpha * x + beta))
SLOPE(hard_swish, F(where, F(less, F(abs, at.x), K(3)), F(add, F(div, at.x, K(3)), K(0.5)),
                           F(where, F(less, at.x, K(0)), K(0), K(1))))
VALUE(relu, x < 0 ? 0 : x)
/* From the result, so that the operand can stay inside the kernel that makes it. */
SLOPE(relu, F(sign, at.y))
VALUE(leaky_relu, x < 0 ? alpha * x : x)
SLOPE(leaky_relu, F(where, F(greater, at.x, K(0)), K(1), K(at.alpha)))
VALUE(elu, beta * (x > 0 ? x : alpha * expm1(x)))
SLOPE(elu, F(where, F(greater, at.x, K(0)), K(at.beta), F(add, at.y, K(at.alpha * at.beta))))
VALUE(softplus, soft_plus(x))
SLOPE(softplus, F(sigmoid, at.x))
VALUE(mish, x * tanh(soft_plus(x)))

#define UNARY(title, list, more_traits, ...) \
    .name = (title), .amp = (list), .traits = OP_ELEMENTWISE | (more_traits), .infer = infer_like_input, \
    .eval = unary_eval, .lower = unary_lower, .grad = unary_grad, .family = &(const Unary){__VA_ARGS__}

static bool erf_is_float(const Node *node) {
    return !node->inputs[0]->type || dtype_is_float(node->inputs[0]->type);
}

const OpDef op_abs = {UNARY("Abs", AMP_GRAY, OP_RECTIFIES, MAP_ABS, abs_value, abs_slope)};
const OpDef op_neg = {UNARY("Neg", AMP_GRAY, 0, MAP_NEG, neg_value, neg_slope), .aliases = "negative"};
const OpDef op_sign = {UNARY("Sign", AMP_GRAY, OP_BOUNDED, MAP_SIGN, sign_value)};
const OpDef op_floor = {UNARY("Floor", AMP_FP32, 0, MAP_FLOOR, floor_value)};
const OpDef op_ceil = {UNARY("Ceil", AMP_FP32, 0, MAP_CEIL, ceil_value)};
const OpDef op_round = {UNARY("Round", AMP_FP32, 0, MAP_ROUND, round_value)};
const OpDef op_not = {UNARY("Not", AMP_FP32, 0, MAP_NOT, not_value), .aliases = "logical_not"};
const OpDef op_is_nan = {UNARY("IsNaN", AMP_GRAY, 0, MAP_IS_NAN, is_nan_value)};
const OpDef op_sqrt = {UNARY("Sqrt", AMP_FP32, 0, MAP_SQRT, sqrt_value, sqrt_slope)};
const OpDef op_reciprocal = {UNARY("Reciprocal", AMP_FP32, 0, MAP_RECIPROCAL, reciprocal_value, reciprocal_slope)};
const OpDef op_exp = {UNARY("Exp", AMP_FP32, OP_ACTIVATES, MAP_EXP, exp_value, exp_slope)};
const OpDef op_log = {UNARY("Log", AMP_FP32, OP_LOGARITHM, MAP_LOG, log_value, log_slope)};
const OpDef op_sin = {UNARY("Sin", AMP_FP32, OP_PERIODIC | OP_BOUNDED, MAP_SIN, sin_value, sin_slope)};
const OpDef op_cos = {UNARY("Cos", AMP_FP32, OP_PERIODIC | OP_BOUNDED, MAP_COS, cos_value, cos_slope)};
const OpDef op_tan = {UNARY("Tan", AMP_FP32, OP_PERIODIC, MAP_TAN, tan_value, tan_slope)};
const OpDef op_atan = {UNARY("Atan", AMP_FP32, OP_BOUNDED, MAP_ATAN, atan_value, atan_slope)};
const OpDef op_asin = {UNARY("Asin", AMP_FP32, OP_BOUNDED, MAP_ASIN, asin_value, asin_slope)};
const OpDef op_acos = {UNARY("Acos", AMP_FP32, OP_BOUNDED, MAP_ACOS, acos_value, acos_slope)};
const OpDef op_sinh = {UNARY("Sinh", AMP_FP32, 0, MAP_SINH, sinh_value, sinh_slope)};
const OpDef op_cosh = {UNARY("Cosh", AMP_FP32, 0, MAP_COSH, cosh_value, cosh_slope)};
const OpDef op_asinh = {UNARY("Asinh", AMP_FP32, 0, MAP_ASINH, asinh_value, asinh_slope)};
const OpDef op_acosh = {UNARY("Acosh", AMP_FP32, 0, MAP_ACOSH, acosh_value, acosh_slope)};
const OpDef op_atanh = {UNARY("Atanh", AMP_FP32, 0, MAP_ATANH, atanh_value, atanh_slope)};
const OpDef op_expm1 = {UNARY("Expm1", AMP_FP32, OP_ACTIVATES, MAP_EXPM1, expm1_value, expm1_slope)};
const OpDef op_log1p = {UNARY("Log1p", AMP_FP32, OP_LOGARITHM, MAP_LOG1P, log1p_value, log1p_slope)};
const OpDef op_tanh = {UNARY("Tanh", AMP_GRAY, OP_BOUNDED, MAP_TANH, tanh_value, tanh_slope)};
const OpDef op_sigmoid = {UNARY("Sigmoid", AMP_GRAY, OP_BOUNDED, MAP_SIGMOID, sigmoid_value, sigmoid_slope),
                          .paddle = AMP_GRAY};
const OpDef op_erf = {UNARY("Erf", AMP_GRAY, OP_BOUNDED, MAP_ERF, erf_value, erf_slope),
                      .upgrades = {{13, .possible = erf_is_float}}};
const OpDef op_gelu = {UNARY("Gelu", AMP_GRAY, OP_ACTIVATES, MAP_GELU, gelu_value, gelu_slope)};
const OpDef op_swish = {UNARY("Swish", AMP_GRAY, OP_ACTIVATES, MAP_SWISH, swish_value, swish_slope, {"alpha", 1}),
                        .aliases = "silu"};
const OpDef op_hard_sigmoid = {UNARY("HardSigmoid", AMP_GRAY, OP_BOUNDED, MAP_HARD_SIGMOID, hard_sigmoid_value,
                                     hard_sigmoid_slope, {"alpha", 0.2F}, {"beta", 0.5F})};
const OpDef op_hard_swish = {UNARY("HardSwish", AMP_GRAY, OP_ACTIVATES, MAP_HARD_SWISH, hard_swish_value, hard_swish_slope,
                                   {NULL, 1 / 6.0F}, {NULL, 0.5F})};
const OpDef op_relu = {UNARY("Relu", AMP_GRAY, OP_ACTIVATES, MAP_RELU, relu_value, relu_slope), .paddle = AMP_GRAY};
const OpDef op_leaky_relu = {UNARY("LeakyRelu", AMP_GRAY, OP_ACTIVATES, MAP_LEAKY_RELU, leaky_relu_value, leaky_relu_slope,
                                   {"alpha", 0.01F})};
const OpDef op_elu = {UNARY("Elu", AMP_GRAY, OP_ACTIVATES, MAP_ELU, elu_value, elu_slope, {"alpha", 1}, {NULL, 1})};
const OpDef op_selu = {UNARY("Selu", AMP_GRAY, OP_ACTIVATES, MAP_ELU, elu_value, elu_slope, {"alpha", 1.67326319F},
                             {"gamma", 1.05070102F})};
const OpDef op_softplus = {UNARY("Softplus", AMP_FP32, OP_ACTIVATES, MAP_SOFTPLUS, softplus_value, softplus_slope)};
const OpDef op_mish = {UNARY("Mish", AMP_GRAY, OP_ACTIVATES, MAP_MISH, mish_value, mish_slope)};
/* clang-format on */

static const Unary *unary_of(const Node *node) {
    static const Unary gelu_tanh = {MAP_GELU_TANH, gelu_tanh_value, gelu_tanh_slope};
    return node->op == &op_gelu && attribute_is(node, "approximate", "none", "tanh") ? &gelu_tanh : node->op->family;
}

static bool is_inf_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    bool positive = attribute_int(node, "detect_positive", 1), negative = attribute_int(node, "detect_negative", 1);
    for (int64_t i = 0, count = shape_count(&out->shape); i < count; i++)
        tensor_set_int(out, i, isinf(tensor_get(in, i)) && (tensor_get(in, i) > 0 ? positive : negative));
    return true;
}

const OpDef op_is_inf = {.name = "IsInf", .traits = OP_ELEMENTWISE, .infer = infer_like_input, .eval = is_inf_eval};
