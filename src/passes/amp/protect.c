/* Runs the protections that the policy has not lifted. */
#include "passes/amp/hazards.h"

static bool is_lifted(const Policy *policy, const char *name) {
    for (int i = 0; i < policy->rules.count; i++) {
        const PolicyRule *rule = &policy->rules.items[i];
        if (rule->option == OPTION_NO_PROTECT && (!strcmp(rule->value, name) || !strcmp(rule->value, "all")))
            return true;
    }
    return policy_chooses(policy, OPTION_PRESET, "paddle");
}

/* Puts the low format's name in the place of "%s". */
static const char *name_format(const Pass *pass, const char *text, Arena *arena) {
    const char *place = strstr(text, "%s");
    if (!place) return text;
    return arena_printf(arena, "%.*s%s%s", (int)(place - text), text, pass->rewrite->format->name, place + 2);
}

Protection *amp_protect(Pass *pass) {
    static const struct {
        const char *name, *hazard;
        void (*run)(Hazards *);
        bool for_short_range;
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
        {"range", "%s may not hold what grows from", protect_growth, true},
        {"range", "%s may not hold the whole numbers from", protect_counts, true},
        {"range", "a constant that vanishes in %s enters at", protect_epsilons, true},
        {"range", "", protect_misfits, true},
        /* A second phase, since it asks which values the others have left unrounded. */
        {"difference", "no product has rounded what may cancel at", protect_difference},
    };
    Arena scratch = {0};
    Facts facts;
    facts_find(&facts, pass, &scratch);
    Hazards hazards = {.pass = pass, .facts = &facts};
    hazards.protections = NEW_ARRAY(&pass->scratch, Protection, pass->model->node_count);
    for (int i = 0; i < COUNT_OF(protections); i++) {
        if (is_lifted(pass->policy, protections[i].name)) continue;
        if (protections[i].for_short_range && !facts.magnitudes) continue;
        if (pass->rewrite->weights_only && protections[i].for_short_range && protections[i].run != protect_misfits)
            continue;
        hazards.name = protections[i].name;
        hazards.hazard = name_format(pass, protections[i].hazard, &scratch);
        hazards.reasons = NEW_ARRAY(&scratch, const char *, pass->model->node_count);
        protections[i].run(&hazards);
    }
    if (facts.magnitudes && !pass->rewrite->weights_only) hazards_mark_unproven(&hazards);
    arena_free(&scratch);
    return hazards.protections;
}
