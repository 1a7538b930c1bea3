/* Instruction sets and threads. */
#include "kernels/cpu.h"

#include "kernels/vector/routines.h"
#include "kernels/vector/tiles.h"

#include <omp.h>
#include <oneapi/dnnl/dnnl.h>

static bool includes(dnnl_cpu_isa_t isa) {
    return (dnnl_get_effective_cpu_isa() & isa) == isa;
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
    return cpu_has_bf16() ? "AVX512-BF16" : cpu_has_avx512() ? "AVX-512" : cpu_has_avx2() ? "AVX2" : "SSE";
}

OnednnVersion onednn_version(void) {
    const dnnl_version_t *version = dnnl_version();
    return (OnednnVersion){version->major, version->minor, version->patch};
}

int cpu_threads(void) {
    return omp_get_max_threads();
}

int cpu_set_threads(int threads) {
    int before = cpu_threads();
    if (threads > 0) omp_set_num_threads(threads);
    return before;
}

const Routines *routines_for_cpu(void) {
    return cpu_has_avx512() ? &routines_avx512 : cpu_has_avx2() ? &routines_avx2 : &routines_sse2;
}

const Tiles *tiles_for_cpu(void) {
    return cpu_has_bf16() ? &tiles_avx512bf16 : cpu_has_avx512() ? &tiles_avx512 : cpu_has_avx2() ? &tiles_avx2 : NULL;
}
