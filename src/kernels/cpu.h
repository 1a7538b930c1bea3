/* What this CPU can do. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>
#include <stddef.h>

/* Whether bf16 products have instructions of their own. Without them, they are rounded to bf16 and run in fp32. */
bool cpu_has_bf16(void);
/* Whether oneDNN has little but reference loops for it. */
bool cpu_onednn_is_slow(void);
const char *cpu_isa_name(void);
/* As its maker calls it. */
const char *cpu_model_name(Arena *arena);
/* What bf16 gains on this CPU: the end of "bf16 is ...". */
const char *cpu_describe_bf16(void);

/* Of one core, in bytes. */
size_t cpu_level2_size(void);

typedef struct {
    int major, minor, patch;
} OnednnVersion;
OnednnVersion onednn_version(void);

/* GFLOP/s of a loop of bare multiply-adds: in bf16 if that is asked for and native, else in fp32. */
double cpu_measure_peak(bool bf16, int threads);
/* GB/s of a loop that only reads a buffer far larger than the caches; 0 if there is no memory for one. */
double cpu_measure_bandwidth(int threads);
