/* From the host's graph to the models of our parts. Precision is decided on the whole graph, since a protection may
 * span nodes that the host keeps. */
#include "guest/guest.h"
#include "ir/clone.h"
#include "session/load.h"

#include <stdlib.h>

static void rule_deeply(Node *node, const Ruling *ruling) {
    node->ruling = ruling;
    EACH_BODY (body, node)
        EACH_NODE (inner, body) rule_deeply(inner, ruling);
}

static bool rewrite_copy(const Survey *survey, Partition *partition, Model **copy, Error *error) {
    static const Ruling left = {.precision = PRECISION_FP32, .reason = "the host runs it"};
    if (!model_copy(survey->model, copy, error)) return false;
    const Placement *placement = survey->placements.items;
    double work = 0, bf16_share;
    EACH_NODE (node, (*copy)->graph) {
        if (placement->reason) rule_deeply(node, &left);
        work += placement++->work;
    }

    Strings warnings = {0};
    if (!guest_rewrite(*copy, survey->options, &bf16_share, &warnings, &partition->arena, error)) return false;
    if (survey->part_count) partition->warnings = warnings;
    partition->bf16_work = bf16_share * work;
    return true;
}

/* The weights are packed at the first run, and the host frees its own before that. Until then they wait on a disk,
 * where they count against no memory. */
static bool detach(const Model *part, bool is_needed, Model **detached, Error *error) {
    enum { FEW_BYTES = 1 << 20 };
    if (model_weight_bytes(part) <= FEW_BYTES) return model_detach(part, NULL, detached, error);

    /* /tmp is often in memory. */
    const char *chosen = getenv("TMPDIR");
    if (chosen && !*chosen) chosen = NULL;
    if (model_detach(part, chosen ? chosen : "/var/tmp", detached, error)) return true;
    if (!chosen && model_detach(part, "/tmp", detached, &(Error){0})) return true;
    if (is_needed) return model_detach(part, NULL, detached, error);
    return FAIL_IN(error, "the weights need a temporary folder, which TMPDIR chooses");
}

static bool cut_parts(const Survey *survey, const Model *whole, Partition *partition, Error *error) {
    const Border *borders = parts_find_borders(survey, survey->part_count);
    bool is_needed = false, ok = true;
    for (int i = 0; i < survey->placements.count; i++) is_needed |= survey->placements.items[i].needs_us;

    for (int i = 0; ok && i < survey->part_count; i++) {
        Model *part = model_clone(whole), *detached;
        ok = model_extract(part, survey->model, &borders[i].inputs, &borders[i].outputs, error) &&
             detach(part, is_needed, &detached, error);
        if (ok) PUSH(&partition->arena, partition->parts, detached);
        model_free(part);
    }
    if (!ok) error->kind = ERROR_INVALID;
    return ok;
}

bool partition_make(const Model *model, const GuestOptions *options, Partition *partition, Error *error) {
    *partition = (Partition){0};
    Survey survey = survey_model(model, options, &partition->arena);
    parts_choose(&survey);
    partition->placements = survey.placements;
    for (int i = 0; i < survey.placements.count; i++) {
        const Placement *placement = &survey.placements.items[i];
        if (placement->reason)
            partition->keeps_host_busy |= !op_has(placement->node, OP_RANDOM);
        else
            partition->bf16_work += placement->bf16_work;
    }

    /* A mistake in a policy is to show even on a machine where we take nothing. */
    Model *rewritten = NULL;
    bool rewrites = options->policy && (survey.part_count || options->policy->rules.count);
    bool ok = (!rewrites || rewrite_copy(&survey, partition, &rewritten, error)) &&
              cut_parts(&survey, rewritten ? rewritten : model, partition, error);
    model_free(rewritten);
    return ok;
}
