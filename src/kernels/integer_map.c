/* Elementwise programs on integers, in registers of int64, and casts between integers and floats. */
#include "base/tensor.h"
#include "kernels/walk.h"

enum { BLOCK = 256 };

typedef int64_t Register[BLOCK];

#define INTEGER_TYPES(X)                                                                                               \
    X(TYPE_I64, int64_t)                                                                                               \
    X(TYPE_I32, int32_t)                                                                                               \
    X(TYPE_U32, uint32_t)                                                                                              \
    X(TYPE_I16, int16_t) X(TYPE_U16, uint16_t) X(TYPE_I8, int8_t) X(TYPE_U8, uint8_t) X(TYPE_BOOL, uint8_t)

static bool fits_register(DType type) {
#define IS(name, element) || type == (name)
    return false INTEGER_TYPES(IS);
}

/* The elements of a walk from `start` to the end of their row, and no more than `most`. */
typedef struct {
    char *first;
    int64_t stride, count;
} Run;

static Run run_at(const Layout *walk, void *memory, int64_t start, int64_t most) {
    int last = walk->shape.rank - 1;
    int64_t length = walk->shape.dims[last], stride = walk->strides[last], column = start % length;
    int64_t at = layout_locate(walk, last, start / length) + column * stride;
    return (Run){(char *)memory + at * (int64_t)dtype_size(walk->type), stride, MIN(length - column, most)};
}

/* The callers' buffers need not be aligned. */
#define DEFINE_MOVES(name, element)                                                                                    \
    static void load_##name(int64_t *restrict to, Run run) {                                                           \
        for (int64_t i = 0; i < run.count; i++) {                                                                      \
            element value;                                                                                             \
            memcpy(&value, run.first + i * run.stride * (int64_t)sizeof value, sizeof value);                          \
            to[i] = (name) == TYPE_BOOL ? value != 0 : (int64_t)value;                                                 \
        }                                                                                                              \
    }                                                                                                                  \
    static void store_##name(const int64_t *restrict from, Run run) {                                                  \
        for (int64_t i = 0; i < run.count; i++) {                                                                      \
            element value = (name) == TYPE_BOOL ? from[i] != 0 : (element)from[i];                                     \
            memcpy(run.first + i * run.stride * (int64_t)sizeof value, &value, sizeof value);                          \
        }                                                                                                              \
    }
INTEGER_TYPES(DEFINE_MOVES)

#define LOAD_CASE(name, element)                                                                                       \
    case name:                                                                                                         \
        load_##name(to, run);                                                                                          \
        return;
#define STORE_CASE(name, element)                                                                                      \
    case name: store_##name(from, run); return;

static void load_run(int64_t *to, DType type, Run run) {
    switch (type) {
        INTEGER_TYPES(LOAD_CASE)
    default: break;
    }
    float floats[BLOCK];
    routines_for_cpu()->load(floats, 1, run.first, type, run.stride, run.count);
    for (int64_t i = 0; i < run.count; i++) to[i] = truncate_to_int(floats[i]);
}

static void store_run(const int64_t *from, DType type, Run run) {
    switch (type) {
        INTEGER_TYPES(STORE_CASE)
    default: break;
    }
    float floats[BLOCK];
    for (int64_t i = 0; i < run.count; i++) floats[i] = (float)from[i];
    routines_for_cpu()->store(floats, 1, run.first, type, run.stride, run.count);
}

static int64_t quotient(int64_t a, int64_t b) {
    if (b == -1) return (int64_t) - (uint64_t)a;
    return b ? a / b : 0;
}

#define EACH(formula)                                                                                                  \
    for (int64_t i = 0; i < count; i++) result[i] = (int64_t)(formula);                                                \
    return true

/* False for an instruction that has no meaning here. Integers wrap, and a quotient by zero is zero. */
/* NOLINTNEXTLINE(readability-function-cognitive-complexity): a table, with a loop in each row */
static bool apply(const MapInstruction *instruction, int64_t *restrict result, Register *registers, int64_t count) {
    const int64_t *a = registers[instruction->in[0]], *b = registers[instruction->in[1]],
                  *c = registers[instruction->in[2]];
    switch (instruction->op) {
    case MAP_COPY:
    case MAP_ROUND_BF16: EACH(a[i]);
    case MAP_NEG: EACH(-(uint64_t)a[i]);
    case MAP_ABS: EACH(a[i] < 0 ? -(uint64_t)a[i] : (uint64_t)a[i]);
    case MAP_SIGN: EACH((a[i] > 0) - (a[i] < 0));
    case MAP_NOT: EACH(!a[i]);
    case MAP_RELU: EACH(MAX(a[i], 0));
    case MAP_ADD: EACH((uint64_t)a[i] + (uint64_t)b[i]);
    case MAP_SUB: EACH((uint64_t)a[i] - (uint64_t)b[i]);
    case MAP_MUL: EACH((uint64_t)a[i] * (uint64_t)b[i]);
    case MAP_DIV: EACH(quotient(a[i], b[i]));
    case MAP_MIN: EACH(MIN(a[i], b[i]));
    case MAP_MAX: EACH(MAX(a[i], b[i]));
    case MAP_EQUAL: EACH(a[i] == b[i]);
    case MAP_XOR: EACH(a[i] != b[i]);
    case MAP_LESS: EACH(a[i] < b[i]);
    case MAP_LESS_OR_EQUAL: EACH(a[i] <= b[i]);
    case MAP_GREATER: EACH(a[i] > b[i]);
    case MAP_GREATER_OR_EQUAL: EACH(a[i] >= b[i]);
    case MAP_SELECT: EACH(a[i] ? b[i] : c[i]);
    default: return false;
    }
}

static void run_block(const Mapper *mapper, const Call *call, Range part, Register *registers) {
    for (int i = 0; i < mapper->operand_count; i++) {
        const Layout *walk = &mapper->operands[i];
        int64_t done = walk->type ? 0 : part.count;
        while (done < part.count) {
            Run run = run_at(walk, call->operands[i], part.first + done, part.count - done);
            load_run(registers[i] + done, walk->type, run);
            done += run.count;
        }
    }

    const MapProgram *program = mapper->program;
    for (int i = 0; i < program->count; i++)
        apply(&program->code[i], registers[MAP_MAX_OPERANDS + i], registers, part.count);

    int64_t done = 0;
    while (done < part.count) {
        Run run = run_at(&mapper->result, call->results[0], part.first + done, part.count - done);
        store_run(registers[MAP_MAX_OPERANDS + program->count - 1] + done, mapper->result.type, run);
        done += run.count;
    }
}

static void run_blocks(void *argument, Range blocks, int thread) {
    const Call *call = argument;
    const Mapper *mapper = call->kernel->state;
    for (int64_t first = blocks.first * BLOCK; first < range_end(blocks) * BLOCK; first += BLOCK)
        run_block(mapper, call, (Range){first, MIN(BLOCK, mapper->count - first)}, own_scratch(call, thread));
}

static bool integer_map_run(Call *call, Error *error) {
    (void)error;
    const Mapper *mapper = call->kernel->state;
    parallel_for(threads_for(call->kernel, mapper->count), divide_up(mapper->count, BLOCK), run_blocks, call);
    return true;
}

bool integer_map_create(const KernelRequest *request, Kernel *kernel) {
    static Register unused[MAP_MAX_OPERANDS + MAP_MAX_INSTRUCTIONS];
    const MapProgram *program = &kernel->spec->program;
    Layout *result = &kernel->results[0];
    bool is_cast = program->count == 1 && (program->code[0].op == MAP_COPY || program->code[0].op == MAP_ROUND_BF16);
    for (int i = 0; i < program->count; i++)
        if (!apply(&program->code[i], NULL, unused, 0)) return false;
    if (!fits_register(result->type) && !(is_cast && is_vector_type(result->type))) return false;
    for (int i = 0; i < kernel->operand_count; i++) {
        DType type = kernel->operands[i].type;
        if (map_reads(program, i) && !fits_register(type) && !(is_cast && is_vector_type(type))) return false;
    }

    if (!request->strides_given) *result = map_result_layout(request, true);
    Mapper *mapper = kernel->state = NEW(kernel->arena, Mapper);
    *mapper = mapper_create(program, kernel->operands, kernel->operand_count, result, kernel->arena);
    kernel->thread_scratch_size = (size_t)(MAP_MAX_OPERANDS + program->count) * sizeof(Register);
    kernel->name = "integer map";
    kernel->run = integer_map_run;
    return true;
}
