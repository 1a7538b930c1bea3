/* What this CPU can do, as oneDNN sees it, so that ONEDNN_MAX_CPU_ISA holds for our own kernels too. */
#pragma once

#include <stdbool.h>

/* Whether bf16 products have instructions of their own. Without them, they are rounded to bf16 and run in fp32. */
bool cpu_has_bf16(void);
bool cpu_has_amx(void);
bool cpu_has_avx512(void);
bool cpu_has_avx2(void);
const char *cpu_isa_name(void);

typedef struct {
    int major, minor, patch;
} OnednnVersion;
OnednnVersion onednn_version(void);

/* The threads that kernels made or run by the calling thread use. Setting returns the number before. */
int cpu_threads(void);
int cpu_set_threads(int threads);

/* GFLOP/s of a loop of bare multiply-adds on all those threads: vdpbf16ps if `bf16` and the CPU has it, else FMA. */
double cpu_measure_peak(bool bf16);
