/* Runs the protections that the policy has not lifted. */
#include "passes/amp/hazards.h"

/* Puts the low format's name in the place of "%s". */
static const char *name_format(const Pass *pass, const char *text, Arena *arena) {
    const char *place = strstr(text, "%s");
    if (!place) return text;
    return arena_printf(arena, "%.*s%s%s", (int)(place - text), text, pass->rewrite->format->name, place + 2);
}

Protection *amp_protect(Pass *pass, const Facts *facts) {
    static const struct {
        const char *name, *hazard;
        void (*run)(Hazards *);
        enum { ALWAYS, IN_SHORT_RANGE, IF_REFINED } applies;
    } protections[] = {
        {"index", "positions or sizes that end in", protect_index},
        {"angle", "computes the angle for", protect_angle},
        {"range", "a constant that overflows %s enters at", protect_range},
        {"norm", "part of the norm around", protect_norm},
        {"tail", "after the last product, on the way to", protect_tail},
        {"quantized", "part of the quantised group at", protect_quantized},
        {"geometry", "%s gains nothing in the few terms of", protect_geometry},
        {"choice", "computes the scores that are chosen from by", protect_choice},
        {"spectrum", "computes the quiet bins of the spectrum for", protect_spectrum},
        {"offset", "a constant dwarfs the signal at", protect_offset},
        {"state", "a value that is carried or summed many times, at", protect_state},
        {"range", "%s may not hold what grows from", protect_growth, IN_SHORT_RANGE},
        {"range", "%s may not hold the whole numbers from", protect_counts, IN_SHORT_RANGE},
        {"range", "a constant that vanishes in %s enters at", protect_epsilons, IN_SHORT_RANGE},
        {"range", "", protect_misfits, IN_SHORT_RANGE},
        {"length", "computes the length that is rounded at", protect_length, IF_REFINED},
        /* A second phase, since it asks which values the others have left unrounded. */
        {"difference", "no product has rounded what may cancel at", protect_difference},
    };
    Arena scratch = {0};
    Hazards hazards = {.pass = pass, .facts = facts};
    hazards.protections = NEW_ARRAY(&pass->scratch, Protection, pass->model->node_count);
    for (int i = 0; i < COUNT_OF(protections); i++) {
        bool for_short_range = protections[i].applies == IN_SHORT_RANGE;
        if (policy_lifts(pass->policy, protections[i].name) || (for_short_range && !facts->magnitudes)) continue;
        if (protections[i].applies == IF_REFINED && !amp_refines(pass->policy)) continue;
        if (pass->rewrite->weights_only && for_short_range && protections[i].run != protect_misfits) continue;
        hazards.name = protections[i].name;
        hazards.hazard = name_format(pass, protections[i].hazard, &scratch);
        hazards.reasons = NEW_ARRAY(&scratch, const char *, pass->model->node_count);
        protections[i].run(&hazards);
    }
    if (facts->magnitudes && !pass->rewrite->weights_only) hazards_mark_unproven(&hazards);
    arena_free(&scratch);
    return hazards.protections;
}
