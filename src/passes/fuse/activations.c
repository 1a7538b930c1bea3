/* Recognises GELU, SiLU and hard swish in an elementwise program, however their products are bracketed. */
#include "passes/fuse/internal.h"

enum { MOST_FACTORS = 4 };

/* coefficient * factors[0] * factors[1] ... */
typedef struct {
    double coefficient;
    int count, factors[MOST_FACTORS];
} Product;

static const MapInstruction *made(const MapProgram *program, int reg, MapOp op) {
    return reg >= MAP_MAX_OPERANDS && program->code[reg - MAP_MAX_OPERANDS].op == op
               ? &program->code[reg - MAP_MAX_OPERANDS]
               : NULL;
}

/* Does not look inside the register `atom`. */
static void multiply(const MapProgram *program, int reg, int atom, Product *product) {
    const MapInstruction *times = made(program, reg, MAP_MUL), *over = made(program, reg, MAP_DIV);
    const MapInstruction *number = made(program, over ? over->in[1] : reg, MAP_CONSTANT);
    if (product->count > MOST_FACTORS) return;
    if (number && reg != atom) {
        product->coefficient *= over ? 1 / (double)number->alpha : number->alpha;
        if (over) multiply(program, over->in[0], atom, product);
    } else if (times && reg != atom) {
        multiply(program, times->in[0], atom, product);
        multiply(program, times->in[1], atom, product);
    } else if (product->count++ < MOST_FACTORS) {
        product->factors[product->count - 1] = reg;
    }
}

static Product product_of(const MapProgram *program, int reg, int atom) {
    Product product = {.coefficient = 1};
    multiply(program, reg, atom, &product);
    return product;
}

/* A constant that was stored as bf16 is given that much latitude: using the exact one only skips a rounding. */
static bool is_near(double actual, double expected, bool rounded) {
    return fabs(actual - expected) <= fabs(expected) * (rounded ? 0x1p-6 : 2e-6);
}

typedef struct {
    double terms[MOST_FACTORS]; /* by power */
    bool valid, rounded;
} Polynomial;

/* The register as a polynomial, of degree 3 at most, in the register x. */
static Polynomial polynomial_in(const MapProgram *program, int reg, int x) {
    Polynomial all[MAP_MAX_OPERANDS + MAP_MAX_INSTRUCTIONS] = {0};
    all[x] = (Polynomial){{0, 1}, true, false};
    for (int at = MAP_MAX_OPERANDS; at <= reg; at++) {
        const MapInstruction *instruction = &program->code[at - MAP_MAX_OPERANDS];
        const Polynomial *a = &all[instruction->in[0]], *b = &all[instruction->in[1]];
        MapOp op = instruction->op;
        if (at == x) continue;
        if (op == MAP_CONSTANT) all[at] = (Polynomial){{instruction->alpha}, true, instruction->beta != 0};
        if (!(op == MAP_ADD || op == MAP_MUL || (op == MAP_DIV && made(program, instruction->in[1], MAP_CONSTANT))) ||
            !a->valid || !b->valid)
            continue;
        Polynomial result = {.valid = true, .rounded = a->rounded || b->rounded};
        for (int i = 0; i < MOST_FACTORS; i++) {
            if (op != MAP_MUL) result.terms[i] = op == MAP_ADD ? a->terms[i] + b->terms[i] : a->terms[i] / b->terms[0];
            for (int j = 0; op == MAP_MUL && j < MOST_FACTORS; j++) {
                if (i + j < MOST_FACTORS)
                    result.terms[i + j] += a->terms[i] * b->terms[j];
                else
                    result.valid &= a->terms[i] * b->terms[j] == 0;
            }
        }
        all[at] = result;
    }
    return all[reg];
}

static bool is_odd_cubic(Polynomial polynomial, double linear, double cubic) {
    return polynomial.valid && !polynomial.terms[0] && !polynomial.terms[2] &&
           is_near(polynomial.terms[1], linear, polynomial.rounded) &&
           is_near(polynomial.terms[3], cubic, polynomial.rounded);
}

/* The instruction f, if the register is 1 + f(...). */
static const MapInstruction *one_plus(const MapProgram *program, int reg, MapOp op) {
    const MapInstruction *sum = made(program, reg, MAP_ADD);
    for (int i = 0; sum && i < 2; i++) {
        const MapInstruction *one = made(program, sum->in[i], MAP_CONSTANT);
        if (one && one->alpha == 1) return made(program, sum->in[!i], op);
    }
    return NULL;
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
        return (MapInstruction){MAP_HARD_SWISH, {x}, hard->alpha, hard->beta};
    Polynomial argument = sigmoid ? polynomial_in(program, sigmoid->in[0], x) : (Polynomial){0};
    if (coefficient == 1 && is_odd_cubic(argument, argument.terms[1], 0))
        return (MapInstruction){MAP_SWISH, {x}, (float)argument.terms[1]};
    return (MapInstruction){MAP_CONSTANT};
}

static void remove_unused(MapProgram *program) {
    bool used[MAP_MAX_OPERANDS + MAP_MAX_INSTRUCTIONS] = {0};
    int renamed[MAP_MAX_OPERANDS + MAP_MAX_INSTRUCTIONS];
    used[MAP_MAX_OPERANDS + program->count - 1] = true;
    for (int i = program->count - 1; i >= 0; i--)
        for (int j = 0; used[MAP_MAX_OPERANDS + i] && j < map_arity(program->code[i].op); j++)
            used[program->code[i].in[j]] = true;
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

void map_simplify(MapProgram *program) {
    for (int reg = MAP_MAX_OPERANDS; reg < MAP_MAX_OPERANDS + program->count; reg++)
        for (int x = 0; x < reg && (made(program, reg, MAP_MUL) || made(program, reg, MAP_DIV)); x++) {
            Product product = product_of(program, reg, x);
            if (product.count != 2 || (product.factors[0] != x && product.factors[1] != x)) continue;
            MapInstruction whole = recognise(program, product.coefficient, x, product.factors[product.factors[0] == x]);
            if (whole.op != MAP_CONSTANT) program->code[reg - MAP_MAX_OPERANDS] = whole;
        }
    remove_unused(program);
}
