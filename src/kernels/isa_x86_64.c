/* x86's instruction sets, as oneDNN sees them, so that its limit holds for our own kernels too. */
#include "kernels/isa.h"

#include <oneapi/dnnl/dnnl.h>
#include <unistd.h>

/* oneDNN fixes its answer at the first question, and kernels ask often. */
static bool includes(dnnl_cpu_isa_t isa) {
    static _Atomic dnnl_cpu_isa_t effective;
    if (!effective) effective = dnnl_get_effective_cpu_isa();
    return (effective & isa) == isa;
}

bool cpu_has_bf16(void) {
    return includes(dnnl_cpu_isa_avx512_core_bf16);
}

static bool has_avx512(void) {
    return includes(dnnl_cpu_isa_avx512_core);
}

static bool has_avx2(void) {
    return includes(dnnl_cpu_isa_avx2) && __builtin_cpu_supports("fma");
}

Isa cpu_isa(void) {
    /* AMX is many times faster than vectors. Intel's vdpbf16ps is slower than AMD's, which the tiles suit. */
    if (cpu_has_bf16())
        return (Isa){includes(dnnl_cpu_isa_avx512_core_amx) ? "AMX" : "AVX512-BF16", &routines_avx512,
                     &tiles_avx512bf16, .bf16_on_onednn = __builtin_cpu_is("intel")};
    if (has_avx512()) return (Isa){"AVX-512", &routines_avx512, &tiles_avx512};
    if (has_avx2()) return (Isa){"AVX2", &routines_avx2, &tiles_avx2};
    /* The SSE2 tiles exist to keep bf16 weights small; oneDNN has AVX too. */
    return (Isa){"SSE", &routines_sse2, &tiles_sse2, .fp32_on_onednn = true};
}

/* Some virtual machines report no caches. No CPU with AVX2 has a smaller one than this. */
size_t cpu_level2_size(void) {
    enum { LEAST = 256 << 10 };
    const long size = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return (size_t)MAX(size, LEAST);
}

/* Twelve independent sums hide the latency of two pipes. Assembly, since a compiler would see that nothing is used. */
#define FOUR(op, r, a, b, c, d)                                                                                        \
    op " %%" r "14, %%" r "15, %%" r #a "\n" op " %%" r "14, %%" r "15, %%" r #b "\n" op " %%" r "14, %%" r            \
       "15, %%" r #c "\n" op " %%" r "14, %%" r "15, %%" r #d "\n"
#define SPIN(op, r)                                                                                                    \
    __asm__ volatile("vzeroall\n1:\n" FOUR(op, r, 0, 1, 2, 3) FOUR(op, r, 4, 5, 6, 7)                                  \
                         FOUR(op, r, 8, 9, 10, 11) "dec %0\njnz 1b\nvzeroupper"                                        \
                     : "+r"(rounds)                                                                                    \
                     :                                                                                                 \
                     : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10",  \
                       "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

double cpu_spin(bool native, long rounds) {
    enum { SUMS = 12 };
    const double instructions = (double)(SUMS * rounds);
    if (native) {
        SPIN("vdpbf16ps", "zmm");
        return 64 * instructions;
    }
    if (has_avx512()) {
        SPIN("vfmadd231ps", "zmm");
        return 32 * instructions;
    }
    if (!has_avx2()) return 0;
    SPIN("vfmadd231ps", "ymm");
    return 16 * instructions;
}
