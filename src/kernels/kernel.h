/* A kernel computes one spec on buffers. A request says how the operands lie, and the kernel that is the reply says
 * how it wants them to. Offsets in layouts are 0: the pointers that a kernel is given are those of first elements. */
#pragma once

#include "base/arena.h"
#include "base/layout.h"
#include "base/table.h"
#include "kernels/spec.h"

typedef struct Kernel Kernel;
typedef struct Tiles Tiles;

enum { MAX_KERNEL_RESULTS = 2, NO_OPERAND = -1 };

typedef struct {
    Layout layout;      /* TYPE_UNKNOWN if left out */
    DType widened_from; /* TYPE_UNKNOWN, or the narrow type in which a product's fp32 operand lies */
    bool fixed;         /* the same in every run, so worth packing */
    bool expendable;    /* nothing reads its memory afterwards */
} Operand;

/* An elementwise program that a kernel applies to its result before storing it. */
typedef struct {
    const MapProgram *program;      /* NULL if there is none */
    int operands[MAP_MAX_OPERANDS]; /* of the kernel, for each of the program's; NO_OPERAND for the result itself */
} Epilogue;

/* What a kernel is to run on. */
typedef struct {
    int threads;
    const Tiles *tiles;                  /* NULL if there are to be no tiled kernels */
    bool fp32_on_onednn, bf16_on_onednn; /* products of that type are left to oneDNN all the same */
    bool tiles_take_all;                 /* that they can, also where a well-tuned oneDNN would be faster */
} KernelTarget;

/* This CPU's best. */
KernelTarget kernel_target(int threads);

typedef struct {
    const KernelSpec *spec; /* must outlive the kernel */
    Epilogue epilogue;
    int operand_count;
    const Operand *operands; /* none of them empty, unless they are only copied */
    /* Types and shapes. A norm takes a second result as a request for a copy of the first in that type. */
    Layout results[MAX_KERNEL_RESULTS];
    bool strides_given; /* of the first result; only for a map */
    /* NULL, or a kernel that makes the first operand, and is to be run a piece at a time as that is needed. Its
     * operands follow the kernel's own. */
    const Kernel *feeder;
    KernelTarget target;
} KernelRequest;

/* A form of the kernel's own for one operand, which its `pack` makes from the layout that it wants. */
typedef struct {
    int operand; /* NO_OPERAND if there is none */
    size_t size;
    Key form; /* tells it from all other forms */
} Packing;

/* Scratch of which each thread has its own, at the same place for all kernels. Memory that another core has touched
 * would cost a round trip to that core for each line written. */
typedef struct {
    char *data;
    size_t stride;
} ThreadScratch;

/* One run of a kernel. */
typedef struct {
    const Kernel *kernel;
    void *const *operands;
    void *const *results;
    char *scratch;
    ThreadScratch threads;
} Call;

struct Kernel {
    const KernelSpec *spec;
    int threads;
    int operand_count;
    Layout *operands;
    Layout results[MAX_KERNEL_RESULTS]; /* a type may have been widened to fp32 */
    Packing packing;
    int in_place; /* the operand whose memory the first result takes, or NO_OPERAND */
    size_t scratch_size, thread_scratch_size;

    const char *name; /* of the implementation */
    bool slow;        /* that is one of oneDNN's reference loops */
    bool emulated;    /* bf16 products run in fp32 */

    bool (*run)(Call *call, Error *error);
    bool (*pack)(const Kernel *kernel, const void *from, void *to, Error *error);
    void (*destroy)(const Kernel *kernel); /* NULL if all its state is in the arena */
    void *state;                           /* the back end's own */
    Arena *arena;
};

/* The reply of the first back end that takes the request; NULL if none does. */
const Kernel *kernel_create(const KernelRequest *request, Arena *arena);
void kernel_destroy(const Kernel *kernel);
/* oneDNN keeps the code of kernels that are gone, for any like them that may come. This lets go of that. */
void kernel_forget_code(void);
/* A kernel that copies between two layouts of one shape; NULL if it cannot convert between their types. */
const Kernel *kernel_create_copy(const Layout *from, const Layout *to, KernelTarget target, Arena *arena);
