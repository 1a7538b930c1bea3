/* An epilogue in the form that products can apply: each instruction works on the result of the one before. */
#pragma once

#include "kernels/kernel.h"

/* An instruction, and its second argument. */
typedef struct {
    MapInstruction instruction;
    enum { WITH_NOTHING, WITH_NUMBER, WITH_CHANNELS, WITH_WHOLE } with;
    float number;
    int operand; /* of the kernel: it has an element for each channel, or for each of the result's */
} Link;

typedef struct {
    int count;
    Link links[MAP_MAX_INSTRUCTIONS];
} Chain;

/* False if the request's epilogue is no chain of functions and arithmetic. The result's channels lie along `axis`. */
bool chain_from_epilogue(const KernelRequest *request, int axis, Chain *chain);
/* How the operand of a link WITH_WHOLE lies if it does as the kernel's result. */
Layout chain_whole_layout(const Kernel *kernel, const Link *link, DType type);
/* Whether dividing by the link is multiplying by a reciprocal, but for a rounding. */
bool link_has_reciprocal(const Link *link);
