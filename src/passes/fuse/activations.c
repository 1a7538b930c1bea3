/* Recognises GELU, SiLU and hard swish in an elementwise program, however their products are bracketed. */
#include "passes/fuse/internal.h"

enum { MOST_FACTORS = 4 };

/* coefficient * factors[0] * factors[1] ... */
typedef struct {
    double coefficient;
    int count, factors[MOST_FACTORS];
} Monomial;

static const MapInstruction *made(const MapProgram *program, int reg, MapOp op) {
    if (reg < MAP_MAX_OPERANDS) return NULL;
    const MapInstruction *instruction = &program->code[reg - MAP_MAX_OPERANDS];
    return instruction->op == op ? instruction : NULL;
}

/* Does not look inside the register `atom`. */
static void multiply(const MapProgram *program, int reg, int atom, Monomial *monomial) {
    const MapInstruction *times = made(program, reg, MAP_MUL), *over = made(program, reg, MAP_DIV);
    const MapInstruction *number = made(program, over ? over->in[1] : reg, MAP_CONSTANT);
    if (monomial->count > MOST_FACTORS) return;

    if (number && reg != atom) {
        monomial->coefficient *= over ? 1 / (double)number->alpha : number->alpha;
        if (over) multiply(program, over->in[0], atom, monomial);
    } else if (times && reg != atom) {
        multiply(program, times->in[0], atom, monomial);
        multiply(program, times->in[1], atom, monomial);
    } else {
        if (monomial->count < MOST_FACTORS) monomial->factors[monomial->count] = reg;
        monomial->count++;
    }
}

static Monomial monomial_of(const MapProgram *program, int reg, int atom) {
    Monomial monomial = {.coefficient = 1};
    multiply(program, reg, atom, &monomial);
    return monomial;
}

/* A constant that was stored as bf16 is given that much latitude: using the exact one only skips a rounding. */
static bool is_near(double actual, double expected, bool rounded) {
    return fabs(actual - expected) <= fabs(expected) * (rounded ? 0x1p-6 : 2e-6);
}

typedef struct {
    double terms[MOST_FACTORS]; /* by power */
    bool valid, rounded;
} Polynomial;

/* Invalid past degree 3. */
static Polynomial polynomial_product(const Polynomial *a, const Polynomial *b) {
    Polynomial product = {.valid = true};
    for (int i = 0; i < MOST_FACTORS; i++) {
        for (int j = 0; j < MOST_FACTORS; j++) {
            double term = a->terms[i] * b->terms[j];
            if (i + j < MOST_FACTORS)
                product.terms[i + j] += term;
            else if (term != 0)
                product.valid = false;
        }
    }
    return product;
}

/* `known` has the polynomials of the earlier registers. */
static Polynomial polynomial_of(const MapProgram *program, const MapInstruction *instruction, const Polynomial *known) {
    MapOp op = instruction->op;
    if (op == MAP_CONSTANT)
        return (Polynomial){.terms = {instruction->alpha}, .valid = true, .rounded = instruction->was_bf16};

    const Polynomial *a = &known[instruction->in[0]], *b = &known[instruction->in[1]];
    Polynomial result = {.valid = true};
    if (op == MAP_MUL) {
        result = polynomial_product(a, b);
    } else if (op == MAP_ADD) {
        for (int i = 0; i < MOST_FACTORS; i++) result.terms[i] = a->terms[i] + b->terms[i];
    } else if (op == MAP_DIV && made(program, instruction->in[1], MAP_CONSTANT)) {
        for (int i = 0; i < MOST_FACTORS; i++) result.terms[i] = a->terms[i] / b->terms[0];
    } else {
        result.valid = false;
    }
    result.valid &= a->valid && b->valid;
    result.rounded = a->rounded || b->rounded;
    return result;
}

/* The register as a polynomial in the register x. */
static Polynomial polynomial_in(const MapProgram *program, int reg, int x) {
    Polynomial all[MAP_MAX_OPERANDS + MAP_MAX_INSTRUCTIONS] = {0};
    all[x] = (Polynomial){.terms = {0, 1}, .valid = true};
    for (int at = MAP_MAX_OPERANDS; at <= reg; at++)
        if (at != x) all[at] = polynomial_of(program, &program->code[at - MAP_MAX_OPERANDS], all);
    return all[reg];
}

static bool is_odd_cubic(Polynomial polynomial, double linear, double cubic) {
    return polynomial.valid && !polynomial.terms[0] && !polynomial.terms[2] &&
           is_near(polynomial.terms[1], linear, polynomial.rounded) &&
           is_near(polynomial.terms[3], cubic, polynomial.rounded);
}

static bool is_one(const MapProgram *program, int reg) {
    const MapInstruction *number = made(program, reg, MAP_CONSTANT);
    return number && number->alpha == 1;
}

/* The instruction f, if the register is 1 + f(...). */
static const MapInstruction *one_plus(const MapProgram *program, int reg, MapOp op) {
    const MapInstruction *sum = made(program, reg, MAP_ADD);
    if (sum && is_one(program, sum->in[0])) return made(program, sum->in[1], op);
    if (sum && is_one(program, sum->in[1])) return made(program, sum->in[0], op);
    return NULL;
}

/* Hard swish is also spelled x * clip(x + 3, 0, 6) / 6. */
static bool is_shifted_clip(const MapProgram *program, double coefficient, int x, int gate) {
    const MapInstruction *clip = made(program, gate, MAP_CLIP);
    if (!clip || clip->alpha != 0 || clip->beta != 6) return false;
    Polynomial shifted = polynomial_in(program, clip->in[0], x);
    return shifted.valid && shifted.terms[0] == 3 && shifted.terms[1] == 1 && !shifted.terms[2] && !shifted.terms[3] &&
           is_near(coefficient, 1 / 6.0, false);
}

/* The single instruction that is coefficient * x * gate, or one with MAP_CONSTANT if there is none. */
static MapInstruction recognise(const MapProgram *program, double coefficient, int x, int gate) {
    const MapInstruction *erf = one_plus(program, gate, MAP_ERF), *tanh = one_plus(program, gate, MAP_TANH);
    const MapInstruction *sigmoid = made(program, gate, MAP_SIGMOID), *hard = made(program, gate, MAP_HARD_SIGMOID);
    const double gain = M_2_SQRTPI * M_SQRT1_2;
    if (coefficient == 0.5 && erf && is_odd_cubic(polynomial_in(program, erf->in[0], x), M_SQRT1_2, 0))
        return (MapInstruction){MAP_GELU, {x}};
    if (coefficient == 0.5 && tanh && is_odd_cubic(polynomial_in(program, tanh->in[0], x), gain, gain * 0.044715))
        return (MapInstruction){MAP_GELU_TANH, {x}};
    if (coefficient == 1 && hard && hard->in[0] == x)
        return (MapInstruction){.op = MAP_HARD_SWISH, .in = {x}, .alpha = hard->alpha, .beta = hard->beta};
    if (is_shifted_clip(program, coefficient, x, gate))
        return (MapInstruction){.op = MAP_HARD_SWISH, .in = {x}, .alpha = 1 / 6.0F, .beta = 0.5F};

    Polynomial argument = sigmoid ? polynomial_in(program, sigmoid->in[0], x) : (Polynomial){0};
    if (coefficient == 1 && is_odd_cubic(argument, argument.terms[1], 0))
        return (MapInstruction){MAP_SWISH, {x}, (float)argument.terms[1]};
    return (MapInstruction){MAP_CONSTANT};
}

static void remove_unused(MapProgram *program) {
    bool used[MAP_MAX_OPERANDS + MAP_MAX_INSTRUCTIONS] = {0};
    int renamed[MAP_MAX_OPERANDS + MAP_MAX_INSTRUCTIONS];
    used[MAP_MAX_OPERANDS + program->count - 1] = true;
    for (int i = program->count - 1; i >= 0; i--) {
        if (!used[MAP_MAX_OPERANDS + i]) continue;
        for (int j = 0; j < map_arity(program->code[i].op); j++) used[program->code[i].in[j]] = true;
    }

    MapProgram kept = {0};
    for (int reg = 0; reg < MAP_MAX_OPERANDS + program->count; reg++) {
        renamed[reg] = reg;
        if (reg < MAP_MAX_OPERANDS || !used[reg]) continue;
        MapInstruction instruction = program->code[reg - MAP_MAX_OPERANDS];
        for (int j = 0; j < map_arity(instruction.op); j++) instruction.in[j] = renamed[instruction.in[j]];
        renamed[reg] = map_append(&kept, instruction);
    }
    *program = kept;
}

/* Tries each earlier register as the x of x * gate(x). */
static void simplify_product(MapProgram *program, int reg) {
    for (int x = 0; x < reg; x++) {
        Monomial monomial = monomial_of(program, reg, x);
        if (monomial.count != 2 || (monomial.factors[0] != x && monomial.factors[1] != x)) continue;

        int gate = monomial.factors[0] == x ? monomial.factors[1] : monomial.factors[0];
        MapInstruction whole = recognise(program, monomial.coefficient, x, gate);
        if (whole.op == MAP_CONSTANT) continue;
        program->code[reg - MAP_MAX_OPERANDS] = whole;
        return;
    }
}

void map_simplify(MapProgram *program) {
    for (int reg = MAP_MAX_OPERANDS; reg < MAP_MAX_OPERANDS + program->count; reg++)
        if (made(program, reg, MAP_MUL) || made(program, reg, MAP_DIV)) simplify_product(program, reg);
    remove_unused(program);
}
