/* An epilogue in the form that products can apply: each instruction works on the result of the one before. */
#pragma once

#include "kernels/kernel.h"

/* An instruction, and its second argument. */
typedef struct {
    MapInstruction instruction;
    enum { WITH_NOTHING, WITH_NUMBER, WITH_CHANNELS, WITH_WHOLE } with;
    float number;
    int operand; /* of the kernel: it has an element for each channel, or for each of the result's */
} EpilogueOp;

typedef struct {
    int count;
    EpilogueOp steps[MAP_MAX_INSTRUCTIONS];
} EpilogueChain;

/* False if the request's epilogue is no chain of functions and arithmetic. The result's channels lie along `axis`. */
bool epilogue_to_chain(const KernelRequest *request, int axis, EpilogueChain *chain);
/* How the operand of a step WITH_WHOLE lies if it does as the kernel's result. */
Layout epilogue_residual_layout(const Kernel *kernel, const EpilogueOp *step, DType type);
/* Whether dividing by the step's number is multiplying by a reciprocal, but for a rounding. */
bool epilogue_op_has_reciprocal(const EpilogueOp *step);
