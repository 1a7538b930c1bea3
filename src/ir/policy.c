/* Policy options and their values. */
#include "ir/policy.h"

#include "base/text.h"

#include <string.h>

bool policy_option_find(const char *name, OptionId *option) {
    return option_find(name, option) && option_at(*option)->receiver == TO_POLICY;
}

static void push_copy(Policy *policy, PolicyRule rule) {
    rule.value = arena_strdup(&policy->arena, rule.value);
    if (rule.place) rule.place = arena_strdup(&policy->arena, rule.place);
    if (rule.reason) rule.reason = arena_strdup(&policy->arena, rule.reason);
    PUSH(&policy->arena, policy->rules, rule);
}

/* The options that say bf16 mean the low format, and have neutral names too. */
static OptionId behind_neutral_name(OptionId option) {
    switch (option) {
    case OPTION_LOW_OPS: return OPTION_BF16_OPS;
    case OPTION_LOW_NODES: return OPTION_BF16_NODES;
    case OPTION_LOW_IO: return OPTION_BF16_IO;
    default: return option;
    }
}

bool policy_add(Policy *policy, PolicyRule rule, Error *error) {
    const Option *option = option_at(rule.option);
    if (option->kind == KIND_SWITCH && *rule.value)
        return FAIL_USAGE(error, "%s takes no value, and was given \"%s\"", option->name, rule.value);
    if (option->kind == KIND_CHOICES) {
        const char *choice = option_choice(option, rule.value, &policy->arena);
        if (!choice)
            return FAIL_USAGE(error, "%s is one of %s, not \"%s\"", option->name,
                              option_choices(option, &policy->arena), rule.value);
        rule.value = choice;
    }
    if (behind_neutral_name(rule.option) != rule.option) rule.spelling = option->name;
    rule.option = behind_neutral_name(rule.option);
    push_copy(policy, rule);
    return true;
}

bool policy_add_list(Policy *policy, OptionId option, const char *list, Error *error) {
    Strings items = {0};
    text_split(&policy->arena, list, ",", &items);
    if (!items.count && option_at(option)->kind == KIND_SWITCH) PUSH(&policy->arena, items, "");
    for (int i = 0; i < items.count; i++)
        if (!policy_add(policy, (PolicyRule){.option = option, .value = items.items[i]}, error)) return false;
    return items.count || FAIL_USAGE(error, "%s needs a value", option_at(option)->name);
}

void policy_add_peak(Policy *policy, Peak peak) {
    peak.tensor = arena_strdup(&policy->arena, peak.tensor);
    PUSH(&policy->arena, policy->peaks, peak);
}

void policy_add_means(Policy *policy, Means means) {
    means.tensor = arena_strdup(&policy->arena, means.tensor);
    means.values = arena_copy(&policy->arena, means.values, (size_t)means.count * sizeof *means.values);
    PUSH(&policy->arena, policy->means, means);
}

void policy_append(Policy *policy, const Policy *other) {
    for (int i = 0; i < other->means.count; i++) policy_add_means(policy, other->means.items[i]);
    for (int i = 0; i < other->peaks.count; i++) policy_add_peak(policy, other->peaks.items[i]);
    for (int i = 0; i < other->rules.count; i++) push_copy(policy, other->rules.items[i]);
}

void policy_free(Policy *policy) {
    arena_free(&policy->arena);
    *policy = (Policy){0};
}

const PolicyRule *policy_last(const Policy *policy, OptionId option) {
    for (int i = policy->rules.count - 1; i >= 0; i--)
        if (policy->rules.items[i].option == option) return &policy->rules.items[i];
    return NULL;
}

bool policy_chooses(const Policy *policy, OptionId option, const char *choice) {
    const PolicyRule *rule = policy_last(policy, option);
    return rule && !strcmp(rule->value, choice);
}

bool policy_lifts(const Policy *policy, const char *protection) {
    for (int i = 0; i < policy->rules.count; i++) {
        const PolicyRule *rule = &policy->rules.items[i];
        if (rule->option == OPTION_NO_PROTECT && (!strcmp(rule->value, protection) || !strcmp(rule->value, "all")))
            return true;
    }
    return policy_chooses(policy, OPTION_PRESET, "paddle");
}

DType policy_target(const Policy *policy) {
    if (policy_chooses(policy, OPTION_TO, "fp32")) return TYPE_F32;
    return policy_chooses(policy, OPTION_TO, "fp16") ? TYPE_F16 : TYPE_BF16;
}

const char *policy_rule_text(const PolicyRule *rule, Arena *arena) {
    const char *name = rule->spelling ? rule->spelling : option_at(rule->option)->name;
    const char *space = *rule->value ? " " : "";
    if (!rule->place) return arena_printf(arena, "--%s%s%s", name, space, rule->value);
    return arena_printf(arena, "%s%s%s (%s%s%s)", name, space, rule->value, rule->place, rule->reason ? ": " : "",
                        rule->reason ? rule->reason : "");
}
