/* What differs between architectures. Each has one file that defines these, and cpu_has_bf16 and cpu_level2_size. */
#pragma once

#include "kernels/cpu.h"
#include "kernels/vector/tiles.h"

typedef struct {
    const char *name;
    const Routines *routines;
    const Tiles *tiles;
    bool fp32_on_onednn, bf16_on_onednn; /* oneDNN's products of that type are faster than the tiles */
    bool onednn_is_slow;                 /* it has little but reference loops, so the tiles take all that they can */
} Isa;

/* The best that this CPU has, within ONEDNN_MAX_CPU_ISA. */
Isa cpu_isa(void);
/* Runs so many rounds of bare multiply-adds, in bf16 if `native`. Returns their FLOP, or 0 if it has no such loop. */
double cpu_spin(bool native, long rounds);
