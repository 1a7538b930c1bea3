/* Elementwise programs, copies and concatenation: operands of any strides, a block at a time through the cache. */
#include "kernels/walk.h"

/* A dozen blocks fit the first level of the cache. A row is short if it fills no vector. */
enum { BLOCK = 512, SHORT_ROW = 8 };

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

static void repeat_start(float *block, int64_t period, int64_t count) {
    for (int64_t done = period; done < count; done *= 2)
        memcpy(block + done, block, (size_t)MIN(done, count - done) * sizeof *block);
}

/* Moves so many rows like the first. A tile of short ones goes column by column, in fewer and longer calls. A row that
 * repeats, as a channel's scale does, is converted once. */
static void move_tile(const Routines *routines, Direction direction, DType type, Line first, int64_t rows,
                      int64_t row_stride) {
    const int64_t width = first.count;
    if (direction == LOAD && !row_stride) {
        move_line(routines, LOAD, type, &first);
        repeat_start(first.block, width, rows * width);
        return;
    }

    const bool by_columns = width < SHORT_ROW && rows > width;
    Line line = by_columns ? (Line){.block_stride = width, .stride = row_stride, .count = rows} : first;
    for (int64_t i = 0; i < (by_columns ? width : rows); i++) {
        line.block = first.block + i * (by_columns ? 1 : width);
        line.memory = element_at(first.memory, type, i * (by_columns ? first.stride : row_stride));
        move_line(routines, direction, type, &line);
    }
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

        Line line = {.block = block, .memory = corner, .block_stride = 1, .stride = stride, .count = width};
        move_tile(routines, direction, walk->type, line, rows, row_stride);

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

bool map_create(const KernelRequest *request, Kernel *kernel) {
    const MapProgram *program = &kernel->spec->program;
    Layout *result = &kernel->results[0];
    if (!request->strides_given) *result = map_result_layout(request, true);
    bool vectors = is_vector_type(result->type);
    for (int i = 0; i < kernel->operand_count; i++)
        vectors &= !map_reads(program, i) || is_vector_type(kernel->operands[i].type);
    if (!vectors) {
        kernel->name = "copy";
        kernel->run = bytes_run;
        return map_is_copy(program) && kernel->operands[0].type == result->type;
    }

    if (map_is_copy(program) && kernel->operand_count == 1 && copy_take(kernel, result)) return true;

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
    Layout *places = NEW_ARRAY(kernel->arena, Layout, kernel->operand_count);
    Layout part = kernel->results[0] = map_result_layout(request, false);
    for (int i = 0; i < kernel->operand_count; i++) {
        part.shape = kernel->operands[i].shape;
        places[i] = part;
        part.offset += part.shape.dims[kernel->spec->axis] * part.strides[kernel->spec->axis];
    }
    if (copy_take(kernel, places)) return true;

    Mapper *mappers = kernel->state = NEW_ARRAY(kernel->arena, Mapper, kernel->operand_count);
    for (int i = 0; i < kernel->operand_count; i++)
        mappers[i] = mapper_create(&copy, &kernel->operands[i], 1, &places[i], kernel->arena);
    reserve_registers(kernel, &copy);
    kernel_set_name(kernel, "concat");
    kernel->run = concat_run;
    return true;
}
