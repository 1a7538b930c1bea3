/* What the elementwise kernels share. */
#pragma once

#include "kernels/internal.h"

/* One program over one shape. Each layout is coalesced by itself, in the order in which the result lies. */
typedef struct {
    const Routines *routines;
    const MapProgram *program;
    int64_t count;
    int operand_count;
    Layout result, *operands; /* TYPE_UNKNOWN for one that the program does not read */
} Mapper;

bool map_reads(const MapProgram *program, int operand);
Mapper mapper_create(const MapProgram *program, const Layout *operands, int count, const Layout *result, Arena *arena);
/* The result lies as the largest operand does, so that a channels-last tensor stays one. */
Layout map_result_layout(const KernelRequest *request, bool broadcasts);
/* Makes the kernel copy each operand to its place in the result, if that needs no conversion and goes by lines. */
bool copy_take(Kernel *kernel, const Layout *places);
