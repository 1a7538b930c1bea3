/* Reading an epilogue as a chain. */
#include "kernels/epilogue.h"

#include <math.h>

static bool classify_operand(const KernelRequest *request, int axis, EpilogueOp *step) {
    const Shape *shape = &request->operands[step->operand].layout.shape, *result = &request->results[0].shape;
    int own = axis - (result->rank - shape->rank);
    bool per_channel = shape_count(shape) == result->dims[axis] && own >= 0 && shape->dims[own] == result->dims[axis];
    step->with = per_channel ? WITH_CHANNELS : WITH_WHOLE;
    /* Other broadcasts can send a whole primitive to a reference implementation. */
    return per_channel || shape_count(shape) == shape_count(result);
}

static bool can_chain(MapOp op) {
    return map_arity(op) == 1 || op == MAP_ADD || op == MAP_SUB || op == MAP_MUL || op == MAP_DIV;
}

typedef struct {
    const KernelRequest *request;
    int channel_axis;
    int current;    /* the register that holds the result so far */
    unsigned taken; /* of the program's operands: each has one layout, so it can serve one step */
} Chainer;

static bool take_second_argument(Chainer *chainer, int reg, EpilogueOp *step) {
    const Epilogue *epilogue = &chainer->request->epilogue;
    if (reg >= MAP_MAX_OPERANDS) {
        const MapInstruction *number = &epilogue->program->code[reg - MAP_MAX_OPERANDS];
        step->with = WITH_NUMBER;
        step->number = number->alpha;
        return number->op == MAP_CONSTANT;
    }

    step->operand = epilogue->operands[reg];
    if (step->operand == NO_OPERAND || chainer->taken >> reg & 1) return false;
    chainer->taken |= 1U << reg;
    return classify_operand(chainer->request, chainer->channel_axis, step);
}

/* False unless the step's instruction works on the result so far. */
static bool take_arguments(Chainer *chainer, EpilogueOp *step) {
    MapOp op = step->instruction.op;
    const int *in = step->instruction.in;
    if (!can_chain(op)) return false;
    if (map_arity(op) == 1) return in[0] == chainer->current;

    bool commutes = op == MAP_ADD || op == MAP_MUL;
    if (commutes && in[1] == chainer->current) return take_second_argument(chainer, in[0], step);
    return in[0] == chainer->current && take_second_argument(chainer, in[1], step);
}

bool epilogue_to_chain(const KernelRequest *request, int axis, EpilogueChain *chain) {
    const MapProgram *program = request->epilogue.program;
    chain->count = 0;
    if (!program) return true;

    Chainer chainer = {.request = request, .channel_axis = axis};
    while (request->epilogue.operands[chainer.current] != NO_OPERAND) chainer.current++;
    for (int i = 0; i < program->count; i++) {
        EpilogueOp step = {.instruction = program->code[i]};
        if (step.instruction.op == MAP_CONSTANT) continue;
        if (!take_arguments(&chainer, &step)) return false;
        if (step.instruction.op != MAP_COPY) chain->steps[chain->count++] = step;
        chainer.current = MAP_MAX_OPERANDS + i;
    }
    return chainer.current == MAP_MAX_OPERANDS + program->count - 1;
}

Layout epilogue_residual_layout(const Kernel *kernel, const EpilogueOp *step, DType type) {
    Layout layout = kernel->results[0];
    layout.type = type;
    layout_reshape(&layout, &kernel->operands[step->operand].shape);
    return layout;
}

bool epilogue_op_has_reciprocal(const EpilogueOp *step) {
    return step->with == WITH_NUMBER && isnormal(step->number) && isnormal(1 / step->number);
}
