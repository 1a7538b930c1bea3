/* Elementwise programs, copies and concatenation: operands of any strides, a block at a time through the cache. */
#include "kernels/internal.h"

/* A dozen blocks fit the first level of the cache. A row is short if it fills no vector. */
enum { BLOCK = 512, SHORT_ROW = 8 };

/* One program over one shape. Each layout is coalesced by itself, in the order in which the result lies. */
typedef struct {
    const Routines *routines;
    const MapProgram *program;
    int64_t count;
    int operand_count;
    Layout result, *operands; /* TYPE_UNKNOWN for one that the program does not read */
} Mapper;

static Layout walk_of(const Layout *order, const Layout *layout) {
    Layout both[] = {*order, layout_broadcast(layout, &order->shape)};
    layouts_coalesce(both, 2);
    return both[1];
}

static bool reads(const MapProgram *program, int operand) {
    for (int i = 0; i < program->count; i++)
        for (int j = 0; j < map_arity(program->code[i].op); j++)
            if (program->code[i].in[j] == operand) return true;
    return false;
}

static Mapper mapper_create(const MapProgram *program, const Layout *operands, int count, const Layout *result,
                            Arena *arena) {
    Layout order = layout_following(result->type, &result->shape, result);
    Mapper mapper = {.routines = routines_for_cpu(),
                     .program = program,
                     .count = shape_count(&result->shape),
                     .operand_count = count,
                     .result = walk_of(&order, result),
                     .operands = NEW_ARRAY(arena, Layout, count)};
    for (int i = 0; i < count; i++)
        if (reads(program, i)) mapper.operands[i] = walk_of(&order, &operands[i]);
    return mapper;
}

typedef enum { LOAD, STORE } Direction;

/* Evenly spaced elements in memory, and where they lie in a block. */
typedef struct {
    float *block;
    char *memory;
    int64_t block_stride, stride, count;
} Line;

static void move_line(const Routines *routines, Direction direction, DType type, const Line *line) {
    if (direction == STORE)
        routines->store(line->block, line->block_stride, line->memory, type, line->stride, line->count);
    else
        routines->load(line->block, line->block_stride, line->memory, type, line->stride, line->count);
}

/* Moves elements [start, start + count) of a walk between memory and a block, a tile of whole rows at a time. */
static void transfer(const Routines *routines, Direction direction, float *block, const Layout *walk, void *memory,
                     int64_t start, int64_t count) {
    const int last = walk->shape.rank - 1;
    const int64_t length = walk->shape.dims[last], stride = walk->strides[last];
    const int64_t height = last ? walk->shape.dims[last - 1] : 1, row_stride = last ? walk->strides[last - 1] : 0;
    while (count) {
        int64_t row = start / length, column = start % length, width = MIN(length - column, count);
        int64_t rows = width == length ? MIN(count / length, height - row % height) : 1;
        char *corner = element_at(memory, walk->type, layout_locate(walk, last, row) + column * stride);

        /* A tile of short rows goes column by column, in fewer and longer calls. */
        Line line = {.block = block, .memory = corner, .block_stride = 1, .stride = stride, .count = width};
        int64_t lines = rows, block_step = width, step = row_stride;
        if (width < SHORT_ROW && rows > width) {
            line = (Line){.block = block, .memory = corner, .block_stride = width, .stride = row_stride, .count = rows};
            lines = width;
            block_step = 1;
            step = stride;
        }
        for (int64_t i = 0; i < lines; i++) {
            line.block = block + i * block_step;
            line.memory = element_at(corner, walk->type, i * step);
            move_line(routines, direction, walk->type, &line);
        }

        block += rows * width;
        start += rows * width;
        count -= rows * width;
    }
}

/* Where a whole number of vectors lies in memory as it would in a register, the memory is the register. */
static float *direct(const Layout *walk, void *memory, int64_t start, int64_t count) {
    bool usable = walk->type == TYPE_F32 && walk->shape.rank == 1 && walk->strides[0] == 1 && count == padded(count) &&
                  (uintptr_t)memory % sizeof(float) == 0;
    return usable ? (float *)memory + walk->offset + start : NULL;
}

/* Returns where the operand's part is: in `block`, or where it lay. */
static float *load_operand(const Mapper *mapper, int index, void *memory, Range part, float *block) {
    const Layout *walk = &mapper->operands[index];
    if (!walk->type) return NULL;
    float *in_memory = direct(walk, memory, part.first, part.count);
    if (in_memory) return in_memory;

    transfer(mapper->routines, LOAD, block, walk, memory, part.first, part.count);
    memset(block + part.count, 0, (size_t)(padded(part.count) - part.count) * sizeof(float));
    return block;
}

static void run_block(const Mapper *mapper, void *const *operands, void *result, int64_t start,
                      float (*blocks)[BLOCK]) {
    const MapProgram *program = mapper->program;
    const Range part = {start, MIN(BLOCK, mapper->count - start)};
    float *registers[MAP_MAX_OPERANDS + MAP_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < mapper->operand_count; i++)
        registers[i] = load_operand(mapper, i, operands[i], part, blocks[i]);

    float *in_memory = direct(&mapper->result, result, start, part.count);
    float *last = NULL;
    for (int i = 0; i < program->count; i++) {
        const MapInstruction *instruction = &program->code[i];
        const int *in = instruction->in;
        bool is_final = i + 1 == program->count;
        if (is_final && !in_memory && instruction->op == MAP_COPY) {
            last = registers[in[0]];
            break;
        }
        last = is_final && in_memory ? in_memory : blocks[MAP_MAX_OPERANDS + i];
        registers[MAP_MAX_OPERANDS + i] = last;
        mapper->routines->apply(instruction, last,
                                (const float *[]){registers[in[0]], registers[in[1]], registers[in[2]]}, part.count);
    }
    if (!in_memory) transfer(mapper->routines, STORE, last, &mapper->result, result, start, part.count);
}

static int64_t blocks_in(const Mapper *mapper) {
    return divide_up(mapper->count, BLOCK);
}

static void map_blocks(void *argument, Range blocks, int thread) {
    const Call *call = argument;
    for (int64_t i = blocks.first; i < range_end(blocks); i++)
        run_block(call->kernel->state, call->operands, call->results[0], i * BLOCK, own_scratch(call, thread));
}

static void reserve_registers(Kernel *kernel, const MapProgram *program) {
    kernel->thread_scratch_size = (size_t)(MAP_MAX_OPERANDS + program->count) * BLOCK * sizeof(float);
}

static bool map_run(Call *call, Error *error) {
    (void)error;
    const Kernel *kernel = call->kernel;
    const Mapper *mapper = kernel->state;
    int threads = threads_for(kernel, mapper->count * (1 + mapper->program->count / 4));
    parallel_for(threads, blocks_in(mapper), map_blocks, call);
    return true;
}

static bool bytes_run(Call *call, Error *error) {
    (void)error;
    const Kernel *kernel = call->kernel;
    layout_copy(call->results[0], &kernel->results[0], call->operands[0], &kernel->operands[0]);
    return true;
}

/* The result lies as the largest operand does, so that a channels-last tensor stays one. */
static Layout follow_operands(const KernelRequest *request, bool broadcasts) {
    const Layout *result = &request->results[0];
    Layout best = layout_dense(result->type, &result->shape);
    int64_t most = 0;
    for (int i = 0; i < request->operand_count; i++) {
        const Operand *operand = &request->operands[i];
        if (!operand->layout.type || operand->fixed) continue;
        Layout spread = broadcasts ? layout_broadcast(&operand->layout, &result->shape) : operand->layout;
        int64_t elements = 1;
        for (int axis = 0; axis < spread.shape.rank; axis++)
            elements *= spread.strides[axis] ? spread.shape.dims[axis] : 1;
        if (elements > most) best = spread;
        most = MAX(most, elements);
    }
    return layout_following(result->type, &result->shape, &best);
}

bool map_create(const KernelRequest *request, Kernel *kernel) {
    const MapProgram *program = &kernel->spec->program;
    Layout *result = &kernel->results[0];
    if (!request->strides_given) *result = follow_operands(request, true);
    bool vectors = is_vector_type(result->type);
    for (int i = 0; i < kernel->operand_count; i++)
        vectors &= !reads(program, i) || is_vector_type(kernel->operands[i].type);
    if (!vectors) {
        kernel->name = "copy";
        kernel->run = bytes_run;
        return map_is_copy(program) && kernel->operands[0].type == result->type;
    }

    for (int i = kernel->operand_count - 1; i >= 0; i--) kernel_offer_in_place(request, kernel, i);
    Mapper *mapper = kernel->state = NEW(kernel->arena, Mapper);
    *mapper = mapper_create(program, kernel->operands, kernel->operand_count, result, kernel->arena);
    reserve_registers(kernel, program);
    kernel_set_name(kernel, "map");
    kernel->run = map_run;
    return true;
}

/* Each thread copies its share of every part. */
static void concat_shares(void *argument, Range shares, int thread) {
    const Call *call = argument;
    const Kernel *kernel = call->kernel;
    const Mapper *mappers = kernel->state;
    for (int i = 0; i < kernel->operand_count; i++) {
        int64_t blocks = blocks_in(&mappers[i]);
        int64_t end = blocks * range_end(shares) / kernel->threads;
        for (int64_t block = blocks * shares.first / kernel->threads; block < end; block++)
            run_block(&mappers[i], &call->operands[i], call->results[0], block * BLOCK, own_scratch(call, thread));
    }
}

static bool concat_run(Call *call, Error *error) {
    (void)error;
    const Kernel *kernel = call->kernel;
    int threads = threads_for(kernel, shape_count(&kernel->results[0].shape));
    parallel_for(threads, kernel->threads, concat_shares, call);
    return true;
}

bool concat_create(const KernelRequest *request, Kernel *kernel) {
    static const MapProgram copy = {1, {{MAP_COPY}}};
    if (!is_vector_type(kernel->results[0].type)) return false;
    Mapper *mappers = kernel->state = NEW_ARRAY(kernel->arena, Mapper, kernel->operand_count);
    Layout part = kernel->results[0] = follow_operands(request, false);
    for (int i = 0; i < kernel->operand_count; i++) {
        part.shape = kernel->operands[i].shape;
        mappers[i] = mapper_create(&copy, &kernel->operands[i], 1, &part, kernel->arena);
        part.offset += part.shape.dims[kernel->spec->axis] * part.strides[kernel->spec->axis];
    }

    reserve_registers(kernel, &copy);
    kernel_set_name(kernel, "concat");
    kernel->run = concat_run;
    return true;
}
