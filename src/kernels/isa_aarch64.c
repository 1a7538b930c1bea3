/* Arm's instruction sets, as the kernel reports them. */
#include "kernels/isa.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>

/* Older C libraries have no name for it. */
enum { HAS_BF16 = 1 << 14 };

static bool has_bf16;
static size_t level2_size;

/* The C library does not know it here. No Neoverse has less than the default. */
static size_t read_level2_size(void) {
    enum { DEFAULT = 512 << 10 };
    char text[32];
    FILE *file = fopen("/sys/devices/system/cpu/cpu0/cache/index2/size", "re");
    if (!file) return DEFAULT;
    const size_t kilobytes = fgets(text, sizeof text, file) ? strtoul(text, NULL, 10) : 0;
    fclose(file);
    return kilobytes ? kilobytes << 10 : DEFAULT;
}

static void look_at_cpu(void) {
    const char *limit = getenv("ONEDNN_MAX_CPU_ISA");
    has_bf16 = getauxval(AT_HWCAP2) & HAS_BF16 && !(limit && !strcmp(limit, "ADVANCED_SIMD"));
    level2_size = read_level2_size();
}

static pthread_once_t looked = PTHREAD_ONCE_INIT;

bool cpu_has_bf16(void) {
    pthread_once(&looked, look_at_cpu);
    return has_bf16;
}

size_t cpu_level2_size(void) {
    pthread_once(&looked, look_at_cpu);
    return level2_size;
}

Isa cpu_isa(void) {
    if (cpu_has_bf16()) return (Isa){"NEON-BF16", &routines_neon, &tiles_neonbf16, .onednn_is_slow = true};
    return (Isa){"NEON", &routines_neon, &tiles_neon, .onednn_is_slow = true};
}

/* Twenty-two independent sums hide the latency of four pipes. Assembly, since a compiler would see that nothing is
 * used.
 */
#define EACH_SUM(instruction)                                                                                          \
    ".irp n,2,3,4,5,6,7,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n" instruction "\n.endr\n"
#define SPIN(instruction)                                                                                              \
    __asm__ volatile(                                                                                                  \
        ".arch armv8.2-a+bf16\nmovi v0.4s, 0\nmovi v1.4s, 0\n1:\n" EACH_SUM (instruction) "subs %0, %0, 1\nb.ne 1b"    \
        : "+r"(rounds)                                                                                                 \
        :                                                                                                              \
        : "cc", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v16", "v17", "v18", "v19", "v20", "v21", "v22",       \
          "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31")

double cpu_spin(bool native, long rounds) {
    enum { SUMS = 22 };
    const double instructions = (double)(SUMS * rounds);
    if (native) {
        SPIN("bfmmla v\\n\\().4s, v0.8h, v1.8h");
        return 32 * instructions;
    }
    SPIN("fmla v\\n\\().4s, v0.4s, v1.4s");
    return 8 * instructions;
}
