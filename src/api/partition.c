/* The public functions for running inside another runtime. */
#include "api/handles.h"
#include "guest/guest.h"

#include <stdlib.h>

struct bf16r_partition {
    Partition partition;
    LIST(bf16r_model *) parts;
};

bf16r_error *bf16r_partition_new(const bf16r_model *model, const bf16r_policy *policy, const char *original,
                                 const char *const *kept, int takes_all, bf16r_partition **partition) {
    Error error;
    Arena scratch = {0};
    GuestOptions options = {
        .policy = policy ? &policy->policy : NULL,
        .original = original,
        .kept = api_list_names(kept, &scratch),
        .takes_all = takes_all,
    };
    bf16r_partition *made = api_allocate(sizeof *made);
    bool ok = partition_make(model->model, &options, &made->partition, &error);
    arena_free(&scratch);

    for (int i = 0; i < made->partition.parts.count; i++)
        PUSH(&made->partition.arena, made->parts, api_adopt_model(made->partition.parts.items[i]));
    if (!ok) bf16r_partition_free(made);
    *partition = ok ? made : NULL;
    return api_outcome(ok, &error);
}

const bf16r_model *bf16r_partition_part(const bf16r_partition *partition, size_t index) {
    return index < (size_t)partition->parts.count ? partition->parts.items[index] : NULL;
}

int bf16r_partition_node(const bf16r_partition *partition, size_t index, const char **reason, double *multiply_adds) {
    static const Placement none = {.part = NO_PART, .reason = "there is no such node"};
    const Placements *placements = &partition->partition.placements;
    const Placement *placement = index < (size_t)placements->count ? &placements->items[index] : &none;
    if (reason) *reason = placement->reason;
    if (multiply_adds) *multiply_adds = placement->work;
    return placement->part;
}

double bf16r_partition_bf16_multiply_adds(const bf16r_partition *partition) {
    return partition->partition.bf16_work;
}

int bf16r_partition_keeps_host_busy(const bf16r_partition *partition) {
    return partition->partition.keeps_host_busy;
}

const char *bf16r_partition_warning(const bf16r_partition *partition, size_t index) {
    const Strings *warnings = &partition->partition.warnings;
    return index < (size_t)warnings->count ? warnings->items[index] : NULL;
}

void bf16r_partition_free(bf16r_partition *partition) {
    if (!partition) return;
    for (int i = 0; i < partition->parts.count; i++) bf16r_model_free(partition->parts.items[i]);
    arena_free(&partition->partition.arena);
    free(partition);
}
