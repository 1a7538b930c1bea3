/* A kernel computes one spec on buffers. It is told how its operands lie, and answers how it wants them to. */
#pragma once

#include "base/arena.h"
#include "base/layout.h"
#include "kernels/spec.h"

/* Offsets in layouts are 0: the pointers that a kernel is given are those of first elements. */
typedef struct {
    Layout layout;   /* TYPE_UNKNOWN if left out */
    bool fixed;      /* the same in every run, so worth packing */
    bool expendable; /* nothing reads its memory afterwards */

    /* Set by a kernel that needs the operand in a form of its own, which its `pack` makes from `layout`. */
    size_t packed_size;
    uint64_t packing; /* equal for equal forms */
} Operand;

enum { MAX_KERNEL_RESULTS = 2, NO_OPERAND = -1 };

/* An elementwise program that a kernel applies to its result before storing it. */
typedef struct {
    const MapProgram *program;      /* NULL if there is none */
    int operands[MAP_MAX_OPERANDS]; /* of the kernel, for each of the program's; NO_OPERAND for the result itself */
} Epilogue;

typedef struct Kernel {
    KernelSpec spec;
    Epilogue epilogue;
    int operand_count;
    Operand *operands;
    /* Given as types and shapes; the kernel sets the strides, and may widen a type to fp32. A norm takes a second
     * result as a request for a copy of the first in that type. */
    Layout results[MAX_KERNEL_RESULTS];
    bool onednn_only; /* no tiled kernel is tried */

    int in_place; /* the operand whose memory the first result takes, or NO_OPERAND */
    size_t scratch_size;
    const char *name; /* of the implementation */
    bool slow;        /* that is one of oneDNN's reference loops */
    bool emulated;    /* bf16 products run in fp32 */
    int threads;

    bool (*run)(const struct Kernel *kernel, void *const *operands, void *const *results, void *scratch, Error *error);
    /* Makes the packed form of the operand that has a `packed_size`. */
    bool (*pack)(const struct Kernel *kernel, const void *from, void *to, Error *error);
    /* NULL, or asks the kernel to run `feeder`, which makes its first operand, a piece at a time as it needs it. If it
     * agrees, it takes the feeder's array of operands in place of that operand. */
    bool (*absorb)(struct Kernel *kernel, const struct Kernel *feeder);
    void *state;
    const struct Tasks *tasks; /* of a tiled kernel */
    LIST(struct Primitive *) primitives;
    struct Primitive *packer;
    Arena *arena;
} Kernel;

/* Completes a kernel whose spec, operands, results and arena are set, none of them empty. False if no implementation
 * fits them or the epilogue; the operands may then have been changed. */
bool kernel_create(Kernel *kernel);
void kernel_destroy(Kernel *kernel);

/* Whether a program only hands on its first operand. */
static inline bool map_is_copy(const MapProgram *program) {
    return program->count == 1 && program->code[0].op == MAP_COPY && !program->code[0].in[0];
}
