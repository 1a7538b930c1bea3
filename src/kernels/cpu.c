/* Instruction sets and caches. */
#include "kernels/cpu.h"

#include "base/text.h"
#include "kernels/vector/routines.h"
#include "kernels/vector/tiles.h"

#include <oneapi/dnnl/dnnl.h>
#include <stdio.h>
#include <unistd.h>

/* oneDNN fixes its answer at the first question, and kernels ask often. */
static bool includes(dnnl_cpu_isa_t isa) {
    static _Atomic dnnl_cpu_isa_t effective;
    if (!effective) effective = dnnl_get_effective_cpu_isa();
    return (effective & isa) == isa;
}

bool cpu_has_amx(void) {
    return includes(dnnl_cpu_isa_avx512_core_amx);
}

bool cpu_has_bf16(void) {
    return includes(dnnl_cpu_isa_avx512_core_bf16);
}

bool cpu_has_avx512(void) {
    return includes(dnnl_cpu_isa_avx512_core);
}

bool cpu_has_avx2(void) {
    return includes(dnnl_cpu_isa_avx2) && __builtin_cpu_supports("fma");
}

const char *cpu_isa_name(void) {
    if (cpu_has_amx()) return "AMX";
    if (cpu_has_bf16()) return "AVX512-BF16";
    if (cpu_has_avx512()) return "AVX-512";
    return cpu_has_avx2() ? "AVX2" : "SSE";
}

const char *cpu_model_name(Arena *arena) {
    char line[256], name[128] = "unknown CPU";
    FILE *info = fopen("/proc/cpuinfo", "re");
    while (info && fgets(line, sizeof line, info))
        if (sscanf(line, "model name : %127[^\n]", name) == 1) break;
    if (info) fclose(info);
    return text_trim(arena, name);
}

const char *cpu_describe_bf16(void) {
    if (cpu_has_bf16()) return "native";
    return "not native: it halves the weights' memory and speeds up products of few rows, as in generating text, but "
           "not larger ones";
}

OnednnVersion onednn_version(void) {
    const dnnl_version_t *version = dnnl_version();
    return (OnednnVersion){version->major, version->minor, version->patch};
}

bool cpu_is_intel(void) {
    return __builtin_cpu_is("intel");
}

/* Some virtual machines report no caches. No CPU with AVX2 has smaller ones than these. */
Caches cpu_caches(void) {
    enum { LEAST_LEVEL1 = 32 << 10, LEAST_LEVEL2 = 256 << 10 };
    long level1 = sysconf(_SC_LEVEL1_DCACHE_SIZE), level2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return (Caches){(size_t)MAX(level1, LEAST_LEVEL1), (size_t)MAX(level2, LEAST_LEVEL2)};
}

const Routines *routines_for_cpu(void) {
    if (cpu_has_avx512()) return &routines_avx512;
    return cpu_has_avx2() ? &routines_avx2 : &routines_sse2;
}

const Tiles *tiles_for_cpu(void) {
    if (cpu_has_bf16()) return &tiles_avx512bf16;
    if (cpu_has_avx512()) return &tiles_avx512;
    return cpu_has_avx2() ? &tiles_avx2 : &tiles_sse2;
}
