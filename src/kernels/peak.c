/* The arithmetic limit of the machine, against which a profile rates each step. */
#include "base/clock.h"
#include "kernels/cpu.h"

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

enum { SUMS = 12, ROUNDS = 1 << 20, TRIES = 8 };

/* Returns the floating-point operations of one instruction. */
static int spin(bool bf16) {
    long rounds = ROUNDS;
    if (bf16 && cpu_has_bf16()) {
        SPIN("vdpbf16ps", "zmm");
        return 64;
    }
    if (cpu_has_avx512()) {
        SPIN("vfmadd231ps", "zmm");
        return 32;
    }
    SPIN("vfmadd231ps", "ymm");
    return 16;
}

double cpu_measure_peak(bool bf16) {
    double best = 0;
    for (int i = 0; cpu_has_avx2() && i < TRIES; i++) {
        double operations = 0, start = clock_seconds();
#pragma omp parallel reduction(+ : operations)
        operations += (double)SUMS * ROUNDS * spin(bf16);
        double rate = operations / (clock_seconds() - start) / 1e9;
        best = rate > best ? rate : best;
    }
    return best;
}
