/* Rewriting the host's graph. A policy means the user's file, so it is applied there if that file is at hand. */
#include "formats/model_file.h"
#include "guest/guest.h"

static bool has_guards(const Model *model) {
    Arena scratch = {0};
    Nodes nodes = model_nodes(model, &scratch);
    bool found = false;
    for (int i = 0; i < nodes.count; i++) found |= nodes.items[i]->guard_levels != 0;
    arena_free(&scratch);
    return found;
}

/* NULL if the file cannot be read, or has nothing to say that the host's graph does not. */
static Model *open_original(const GuestOptions *options, Strings *warnings, Arena *arena) {
    if (!options->original) return NULL;
    Error error;
    Model *original = model_create(options->original);
    bool has_rules = options->policy->rules.count;
    bool ok = model_read_file(original, schema_attribute_kind, &error);
    if (ok && (has_rules || has_guards(original)) && model_resolve(original, &error) && model_infer(original, &error))
        return original;

    if (has_rules)
        PUSH(arena, *warnings, arena_printf(arena, "the policy is applied to the optimised graph: %s", error.message));
    model_free(original);
    return NULL;
}

static bool names_something(OptionId option) {
    return option != OPTION_NO_PROTECT && option != OPTION_GRAY && option != OPTION_PRESET &&
           option != OPTION_ROUNDING && option != OPTION_KEEP_OPSET && option != OPTION_TO &&
           option != OPTION_WEIGHTS_ONLY;
}

/* It views the rules of `policy`. */
static Policy without_names(const Policy *policy, Arena *arena) {
    Policy rest = {0};
    for (int i = 0; i < policy->rules.count; i++)
        if (!names_something(policy->rules.items[i].option)) PUSH(arena, rest.rules, policy->rules.items[i]);
    return rest;
}

static bool is_stored_name(const PolicyRule *rule) {
    return rule->option == OPTION_FP32_NODES && rule->place && !strpbrk(rule->value, "*?[");
}

/* A tuned policy names each product with the light nodes around it, of which the host may have fused some away. As
 * long as it fits the graph otherwise, those are passed over. It views the rules of `policy`. */
static Policy without_lost_nodes(const Policy *policy, const Model *model, Strings *warnings, Arena *arena) {
    Table labels = {0};
    Nodes nodes = model_nodes(model, arena);
    for (int i = 0; i < nodes.count; i++) *table_slot(&labels, arena, node_label(nodes.items[i])) = nodes.items[i];

    Policy rest = {0};
    Strings lost = {0};
    bool fits = false;
    for (int i = 0; i < policy->rules.count; i++) {
        const PolicyRule *rule = &policy->rules.items[i];
        bool is_lost = is_stored_name(rule) && !table_get(&labels, rule->value);
        fits |= is_stored_name(rule) && !is_lost;
        if (is_lost)
            PUSH(arena, lost, rule->value);
        else
            PUSH(arena, rest.rules, *rule);
    }
    if (!fits || !lost.count) return (Policy){.rules = policy->rules};
    PUSH(arena, *warnings,
         arena_printf(arena, "the optimised graph lacks %d of the policy's nodes, the first being \"%s\"", lost.count,
                      lost.items[0]));
    return rest;
}

static void copy_warnings(const Rewrite *rewrite, Strings *warnings, Arena *arena) {
    for (int i = 0; i < rewrite->warnings.count; i++)
        PUSH(arena, *warnings, arena_strdup(arena, rewrite->warnings.items[i]));
}

static bool follow_original(Model *model, Model *original, const Policy *policy, Strings *warnings, Arena *arena,
                            Error *error) {
    Rewrite decided;
    bool ok = amp_rewrite(original, policy, (RewriteOptions){.decides_only = true}, &decided, error) &&
              amp_prepare(model, policy, &(int){0}, error);
    if (ok) {
        precedents_follow(model, original, &decided);
        copy_warnings(&decided, warnings, arena);
    }
    rewrite_free(&decided);
    return ok;
}

bool guest_rewrite(Model *model, const GuestOptions *options, double *bf16_share, Strings *warnings, Arena *arena,
                   Error *error) {
    Model *original = open_original(options, warnings, arena);
    const bool has_original = original;
    bool ok = model_unfuse_gemms(model, error) &&
              (!original || follow_original(model, original, options->policy, warnings, arena, error));
    model_free(original);
    if (!ok) return false;

    Policy policy = has_original ? without_names(options->policy, arena)
                                 : without_lost_nodes(options->policy, model, warnings, arena);
    policy.means = options->policy->means;
    Rewrite rewrite;
    ok = amp_rewrite(model, &policy, (RewriteOptions){0}, &rewrite, error);
    if (ok && !has_original) copy_warnings(&rewrite, warnings, arena);
    bool computes_in_bf16 = rewrite.format->type == TYPE_BF16 && !rewrite.weights_only;
    *bf16_share = computes_in_bf16 && rewrite.work ? rewrite.low_work / rewrite.work : 0;
    rewrite_free(&rewrite);

    if (!ok && !has_original && error->kind == ERROR_USAGE)
        error_prefix(error, "the host's optimiser may have renamed or removed what the policy names, and the model's "
                            "file is not at hand");
    return ok;
}
