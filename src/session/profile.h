/* Where the time of a run goes, step by step, beside what the machine can do. */
#pragma once

#include "runtime/runtime.h"
#include "session/document.h"

typedef struct {
    StepInfos steps;
    double peak_fp32, peak_bf16; /* GFLOP/s */
    double bandwidth;            /* GB/s */
    double weight_bytes;
} Profile;

/* Of a context that has run since context_profile. */
Profile profile_take(const Context *context, Arena *arena);
void profile_print(const Profile *profile, FILE *out, Arena *arena);
void profile_add_to_json(const Profile *profile, json_t *root, Arena *arena);
