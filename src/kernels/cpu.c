/* What the rest of the program asks of the CPU. */
#include "base/text.h"
#include "kernels/isa.h"

#include <oneapi/dnnl/dnnl.h>
#include <stdio.h>

bool cpu_onednn_is_slow(void) {
    return cpu_isa().onednn_is_slow;
}

const char *cpu_isa_name(void) {
    return cpu_isa().name;
}

const char *cpu_model_name(Arena *arena) {
    char line[256], part[16], name[128] = "unknown CPU";
    FILE *info = fopen("/proc/cpuinfo", "re");
    while (info && fgets(line, sizeof line, info)) {
        if (sscanf(line, "model name : %127[^\n]", name) == 1) break;
        /* An Arm core has only a number. */
        if (sscanf(line, "CPU part : %15s", part) == 1) snprintf(name, sizeof name, "Arm part %s", part);
    }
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

const Routines *routines_for_cpu(void) {
    return cpu_isa().routines;
}
