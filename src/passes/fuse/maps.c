/* Each group of elementwise nodes with one result becomes one program, whose values stay in fp32 registers. */
#include "passes/fuse/internal.h"

typedef struct {
    Node *root;
    Nodes members; /* from the root backwards */
    int instructions, operand_count;
    Value *operands[MAP_MAX_OPERANDS];
} Region;

static bool fits_register(const Value *value) {
    return !value || dtype_is_f32_or_bf16(value->type) || value->type == TYPE_BOOL;
}

static bool program_of(const Node *node, MapProgram *program) {
    KernelSpec spec = {0};
    if (!op_has(node, OP_ELEMENTWISE) || !node->op->lower || !fits_register(node->outputs[0])) return false;
    for (int slot = 0; slot < node->input_count; slot++)
        if (!fits_register(node->inputs[slot])) return false;
    bool lowers = node->op->lower(node, &spec);
    *program = spec.program;
    return lowers;
}

static int find_operand(const Region *region, const Value *value) {
    for (int i = 0; i < region->operand_count; i++)
        if (region->operands[i] == value) return i;
    return UNKNOWN;
}

/* Takes the node in, unless the program would outgrow its limits. */
static bool admit(Fuser *fuser, Region *region, Node *node, const MapProgram *program) {
    Region grown = *region;
    int replaced = find_operand(&grown, node->outputs[0]);
    if (replaced != UNKNOWN) grown.operands[replaced] = grown.operands[--grown.operand_count];
    grown.instructions += program->count;
    for (int slot = 0; slot < node->input_count; slot++) {
        Value *operand = node->inputs[slot];
        if (!operand || find_operand(&grown, operand) != UNKNOWN) continue;
        if (value_scalar(operand, &(double){0}))
            grown.instructions++;
        else if (grown.operand_count == MAP_MAX_OPERANDS)
            return false;
        else
            grown.operands[grown.operand_count++] = operand;
    }

    if (grown.instructions >= MAP_MAX_INSTRUCTIONS) return false;
    PUSH(&fuser->scratch, grown.members, node);
    *region = grown;
    return true;
}

/* The region that holds every reader of the value, if there is one. */
static Region *region_of_readers(Region *const *regions, const Value *value) {
    Region *region = value->uses ? regions[value->uses->node->id] : NULL;
    EACH_USE (use, value)
        if (regions[use->node->id] != region) return NULL;
    return region;
}

/* A cast to bf16 must really round only if the author then casts back; otherwise the rounding may be skipped. */
static bool must_round(const Node *cast, const Region *region) {
    EACH_USE (use, cast->outputs[0])
        if (use->node->op == &op_cast && cast != region->root && !cast->annotations.implied) return true;
    return false;
}

typedef struct {
    Region *region; /* its operands are collected anew */
    MapProgram program;
    int *registers; /* by value id */
    Region *const *regions;
} Compiler;

static int register_of(Compiler *compiler, Value *value) {
    double number;
    Region *region = compiler->region;
    if (value->producer && compiler->regions[value->producer->id] == region) return compiler->registers[value->id];
    if (value_scalar(value, &number)) {
        MapInstruction constant = {.op = MAP_CONSTANT, .alpha = (float)number, .was_bf16 = value->type == TYPE_BF16};
        return map_append(&compiler->program, constant);
    }
    if (find_operand(region, value) == UNKNOWN) region->operands[region->operand_count++] = value;
    return find_operand(region, value);
}

static void compile_node(Compiler *compiler, const Node *node) {
    MapProgram own;
    int registers[MAP_MAX_OPERANDS + MAP_MAX_INSTRUCTIONS], result = 0;
    for (int i = 0; i < COUNT_OF(registers); i++) registers[i] = UNKNOWN;
    program_of(node, &own);
    for (int i = 0; i < own.count; i++) {
        MapInstruction instruction = own.code[i];
        for (int j = 0; j < map_arity(instruction.op); j++) {
            int *from = &registers[instruction.in[j]];
            if (*from == UNKNOWN) *from = register_of(compiler, node->inputs[instruction.in[j]]);
            instruction.in[j] = *from;
        }
        bool idle =
            instruction.op == MAP_COPY || (instruction.op == MAP_ROUND_BF16 && !must_round(node, compiler->region));
        result = idle ? instruction.in[0] : map_append(&compiler->program, instruction);
        registers[MAP_MAX_OPERANDS + i] = result;
    }
    compiler->registers[node->outputs[0]->id] = result;
}

static void compile_region(Compiler compiler) {
    Region *region = compiler.region;
    Value *result = region->root->outputs[0];
    region->operand_count = 0;
    for (int i = region->members.count - 1; i >= 0; i--) compile_node(&compiler, region->members.items[i]);
    if (compiler.registers[result->id] != MAP_MAX_OPERANDS + compiler.program.count - 1 || !compiler.program.count)
        map_append(&compiler.program, (MapInstruction){MAP_COPY, {compiler.registers[result->id]}});
    map_simplify(&compiler.program);
    Emitter emitter = emitter_at(region->root, NULL);
    KernelSpec spec = {.kind = KERNEL_MAP, .program = compiler.program};
    Node *map = fuse_emit(&emitter, &op_map, &spec, region->operands, region->operand_count, result)->producer;
    /* The old value moves to the new node, so that the regions after this one still find it. */
    node_set_output(map, 0, result);
    node_remove(region->root);
}

/* The product that a value is a function of, if it is of that alone; else NULL. */
static const Node *sole_product_behind(const Value *value, int steps) {
    const Node *node = value->producer, *product = NULL;
    if (!node || !steps || !op_has(node, OP_ELEMENTWISE)) return node && node->op == &op_matmul ? node : NULL;
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *operand = node->inputs[slot];
        if (!operand || operand->shape.rank <= 1) continue;
        const Node *own = sole_product_behind(operand, steps - 1);
        if (!own || (product && own != product)) return NULL;
        product = own;
    }
    return product;
}

/* An activation of one product that multiplies another. Apart, each can be its product's epilogue. */
static bool is_gate(const Node *node) {
    enum { LONGEST_ACTIVATION = 5 };
    const Value *result = node->outputs[0];
    const Node *gating = match_sole_reader(result, &op_mul);
    if (!gating || result->type != TYPE_BF16 || !op_has(node, OP_MULTIPLIES | OP_ACTIVATES)) return false;
    const Node *own = sole_product_behind(result, LONGEST_ACTIVATION),
               *other = match_other_operand(gating, result)->producer;
    return own && other && other != own && other->op == &op_matmul;
}

void fuse_maps(Fuser *fuser) {
    Graph *graph = fuser->graph;
    LIST(Region *) all = {0};
    /* Each region adds one node. */
    Region **regions = NEW_ARRAY(&fuser->scratch, Region *, 2 * graph->model->node_count);
    EACH_NODE_REVERSED (node, graph) {
        MapProgram program;
        if (!program_of(node, &program)) continue;
        const Value *result = node->outputs[0];
        Region *region = region_of_readers(regions, result);
        /* What is smaller than the region, or fixed, would be computed again for each element or each run. */
        bool joins = region && !is_gate(node) && shape_equal(&result->shape, &region->root->outputs[0]->shape) &&
                     fuser_is_fixed(fuser, result) == fuser_is_fixed(fuser, region->root->outputs[0]);
        if (!joins || !admit(fuser, region, node, &program)) {
            region = NEW(&fuser->scratch, Region);
            region->root = node;
            if (!admit(fuser, region, node, &program)) continue;
            PUSH(&fuser->scratch, all, region);
        }
        regions[node->id] = region;
    }

    int *registers = NEW_ARRAY(&fuser->scratch, int, graph->model->value_count);
    for (int i = all.count - 1; i >= 0; i--)
        compile_region((Compiler){.region = all.items[i], .registers = registers, .regions = regions});
    graph_prune(graph);
}
