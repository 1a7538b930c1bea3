/* Laying out the operands of an elementwise program for one pass over its result. */
#include "kernels/walk.h"

static Layout walk_of(const Layout *order, const Layout *layout) {
    Layout both[] = {*order, layout_broadcast(layout, &order->shape)};
    layouts_coalesce(both, 2);
    return both[1];
}

bool map_reads(const MapProgram *program, int operand) {
    for (int i = 0; i < program->count; i++)
        for (int j = 0; j < map_arity(program->code[i].op); j++)
            if (program->code[i].in[j] == operand) return true;
    return false;
}

Mapper mapper_create(const MapProgram *program, const Layout *operands, int count, const Layout *result, Arena *arena) {
    Layout order = layout_following(result->type, &result->shape, result);
    Mapper mapper = {.routines = routines_for_cpu(),
                     .program = program,
                     .count = shape_count(&result->shape),
                     .operand_count = count,
                     .result = walk_of(&order, result),
                     .operands = NEW_ARRAY(arena, Layout, count)};
    for (int i = 0; i < count; i++)
        if (map_reads(program, i)) mapper.operands[i] = walk_of(&order, &operands[i]);
    return mapper;
}

Layout map_result_layout(const KernelRequest *request, bool broadcasts) {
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
