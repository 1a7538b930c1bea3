/* The limits of the machine, in arithmetic and in memory, against which a profile rates each step. */
#include "base/clock.h"
#include "base/pages.h"
#include "base/parallel.h"
#include "kernels/isa.h"

#include <math.h>
#include <string.h>

enum { ROUNDS = 1 << 20, TRIES = 8, LINE = 64, READS = 8 };

static void spin(void *native, Range part, int thread) {
    (void)part, (void)thread;
    cpu_spin(*(bool *)native, ROUNDS);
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
    bool native = bf16 && cpu_has_bf16();
    return 1e-9 * cpu_spin(native, 1) * ROUNDS * threads / least_seconds(threads, threads, spin, &native);
}

/* One byte fetches a whole line. Several streams keep more lines on their way than one does. */
static void read_lines(void *buffer, Range lines, int thread) {
    (void)thread;
    const volatile char *start = (char *)buffer + lines.first * LINE;
    const int64_t run = lines.count / READS * LINE;
    for (int64_t at = 0; at < run; at += LINE)
        for (int stream = 0; stream < READS; stream++) (void)start[stream * run + at];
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
