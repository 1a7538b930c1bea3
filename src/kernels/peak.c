/* The limits of the machine, in arithmetic and in memory, against which a profile rates each step. */
#include "base/clock.h"
#include "base/pages.h"
#include "base/parallel.h"
#include "kernels/cpu.h"

#include <math.h>
#include <string.h>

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

enum { SUMS = 12, ROUNDS = 1 << 20, TRIES = 8, LINE = 64, STREAMS = 8 };

static void spin(void *native, Range part, int thread) {
    (void)part, (void)thread;
    long rounds = ROUNDS;
    if (*(bool *)native)
        SPIN("vdpbf16ps", "zmm");
    else if (cpu_has_avx512())
        SPIN("vfmadd231ps", "zmm");
    else
        SPIN("vfmadd231ps", "ymm");
}

static double least_seconds(int threads, int64_t count, ParallelBody *body, void *argument) {
    double least = INFINITY;
    for (int i = 0; i < TRIES; i++) {
        double start = clock_seconds();
        parallel_for(threads, count, body, argument);
        least = fmin(least, clock_seconds() - start);
    }
    return least;
}

double cpu_measure_peak(bool bf16, int threads) {
    if (!cpu_has_avx2()) return 0;
    bool native = bf16 && cpu_has_bf16();
    double per_instruction = cpu_has_avx512() ? 32 : 16;
    if (native) per_instruction = 64;
    return 1e-9 * per_instruction * SUMS * ROUNDS * threads / least_seconds(threads, threads, spin, &native);
}

/* One byte fetches a whole line. Several streams keep more lines on their way than one does. */
static void read_lines(void *buffer, Range lines, int thread) {
    (void)thread;
    const volatile char *start = (char *)buffer + lines.first * LINE;
    const int64_t run = lines.count / STREAMS * LINE;
    for (int64_t at = 0; at < run; at += LINE)
        for (int stream = 0; stream < STREAMS; stream++) (void)start[stream * run + at];
}

double cpu_measure_bandwidth(int threads) {
    enum { SIZE = 512 << 20 };
    Pages buffer = {0};
    if (!pages_reserve(&buffer, SIZE, &(Error){0})) return 0;
    memset(buffer.data, 1, SIZE);
    double seconds = least_seconds(threads, SIZE / LINE, read_lines, buffer.data);
    pages_free(&buffer);
    return 1e-9 * SIZE / seconds;
}
