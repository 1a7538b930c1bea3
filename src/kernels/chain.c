/* Reading an epilogue as a chain. */
#include "kernels/chain.h"

#include <math.h>

static bool classify_operand(const KernelRequest *request, int axis, Link *link) {
    const Shape *shape = &request->operands[link->operand].layout.shape, *result = &request->results[0].shape;
    int own = axis - (result->rank - shape->rank);
    bool per_channel = shape_count(shape) == result->dims[axis] && own >= 0 && shape->dims[own] == result->dims[axis];
    link->with = per_channel ? WITH_CHANNELS : WITH_WHOLE;
    /* Other broadcasts can send a whole primitive to a reference implementation. */
    return per_channel || shape_count(shape) == shape_count(result);
}

bool chain_from_epilogue(const KernelRequest *request, int axis, Chain *chain) {
    const MapProgram *program = request->epilogue.program;
    const int *operands = request->epilogue.operands;
    unsigned taken = 0; /* an operand has one layout, so it can serve one link */
    int current = 0;
    chain->count = 0;
    if (!program) return true;
    while (operands[current] != NO_OPERAND) current++;
    for (int i = 0; i < program->count; i++) {
        Link link = {program->code[i]};
        MapOp op = link.instruction.op;
        if (op == MAP_CONSTANT) continue;
        bool swapped = (op == MAP_ADD || op == MAP_MUL) && link.instruction.in[1] == current;
        int other = link.instruction.in[!swapped];
        if (link.instruction.in[swapped] != current || op > MAP_DIV) return false;
        if (map_arity(op) == 2 && other >= MAP_MAX_OPERANDS) {
            const MapInstruction *number = &program->code[other - MAP_MAX_OPERANDS];
            if (number->op != MAP_CONSTANT) return false;
            link.with = WITH_NUMBER;
            link.number = number->alpha;
        } else if (map_arity(op) == 2) {
            link.operand = operands[other];
            if (link.operand == NO_OPERAND || taken >> other & 1 || !classify_operand(request, axis, &link))
                return false;
            taken |= 1U << other;
        }
        if (op != MAP_COPY) chain->links[chain->count++] = link;
        current = MAP_MAX_OPERANDS + i;
    }
    return current == MAP_MAX_OPERANDS + program->count - 1;
}

Layout chain_whole_layout(const Kernel *kernel, const Link *link, DType type) {
    Layout layout = kernel->results[0];
    layout.type = type;
    layout_reshape(&layout, &kernel->operands[link->operand].shape);
    return layout;
}

bool link_has_reciprocal(const Link *link) {
    return link->with == WITH_NUMBER && isnormal(link->number) && isnormal(1 / link->number);
}
