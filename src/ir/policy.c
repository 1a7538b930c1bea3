/* Policy options and their values. */
#include "ir/policy.h"

#include "base/text.h"

#include <string.h>
#include <strings.h>

static const struct {
    const char *name;
    const char *choices; /* NULL: any name or glob. Empty: a switch. */
} options[POLICY_OPTION_COUNT] = {
    [POLICY_BF16_OPS] = {"bf16-ops"},
    [POLICY_FP32_OPS] = {"fp32-ops"},
    [POLICY_FP32_VARS] = {"fp32-vars"},
    [POLICY_FP32_NODES] = {"fp32-nodes"},
    [POLICY_BF16_NODES] = {"bf16-nodes"},
    [POLICY_GUARD] = {"guard"},
    [POLICY_FP32_SCOPE] = {"fp32-scope"},
    [POLICY_NO_PROTECT] =
        {"no-protect",
         "index, angle, range, norm, tail, quantized, geometry, choice, spectrum, offset, state, difference, all"},
    [POLICY_BF16_IO] = {"bf16-io"},
    [POLICY_GRAY] = {"gray", "mincut, follow"},
    [POLICY_PRESET] = {"preset", "default, paddle, pure"},
    [POLICY_ROUNDING] = {"rounding", "nearest, truncate"},
    [POLICY_IGNORE_GUARDS] = {"ignore-guards", ""},
    [POLICY_KEEP_OPSET] = {"keep-opset", ""},
};

const char *policy_option_name(PolicyOption option) {
    return options[option].name;
}

bool policy_option_find(const char *name, PolicyOption *option) {
    for (*option = 0; *option < POLICY_OPTION_COUNT; ++*option)
        if (!strcmp(options[*option].name, name)) return true;
    return false;
}

bool policy_option_is_switch(PolicyOption option) {
    return options[option].choices && !*options[option].choices;
}

static void push_copy(Policy *policy, PolicyRule rule) {
    rule.value = arena_strdup(&policy->arena, rule.value);
    if (rule.place) rule.place = arena_strdup(&policy->arena, rule.place);
    if (rule.reason) rule.reason = arena_strdup(&policy->arena, rule.reason);
    PUSH(&policy->arena, policy->rules, rule);
}

bool policy_add(Policy *policy, PolicyRule rule, Error *error) {
    const char *name = options[rule.option].name, *choices = options[rule.option].choices;
    if (policy_option_is_switch(rule.option)) {
        if (*rule.value) return FAIL_USAGE(error, "%s takes no value, and was given \"%s\"", name, rule.value);
    } else if (choices) {
        Strings allowed = {0};
        text_split(&policy->arena, choices, ",", &allowed);
        int i = 0;
        while (i < allowed.count && strcasecmp(allowed.items[i], rule.value) != 0) i++;
        if (i == allowed.count) return FAIL_USAGE(error, "%s is one of %s, not \"%s\"", name, choices, rule.value);
        rule.value = allowed.items[i];
    }
    push_copy(policy, rule);
    return true;
}

bool policy_add_list(Policy *policy, PolicyOption option, const char *list, Error *error) {
    Strings items = {0};
    text_split(&policy->arena, list, ",", &items);
    if (!items.count && policy_option_is_switch(option)) PUSH(&policy->arena, items, "");
    for (int i = 0; i < items.count; i++)
        if (!policy_add(policy, (PolicyRule){.option = option, .value = items.items[i]}, error)) return false;
    return items.count || FAIL_USAGE(error, "%s needs a value", options[option].name);
}

void policy_append(Policy *policy, const Policy *other) {
    for (int i = 0; i < other->rules.count; i++) push_copy(policy, other->rules.items[i]);
}

void policy_free(Policy *policy) {
    arena_free(&policy->arena);
    *policy = (Policy){0};
}

const PolicyRule *policy_last(const Policy *policy, PolicyOption option) {
    for (int i = policy->rules.count - 1; i >= 0; i--)
        if (policy->rules.items[i].option == option) return &policy->rules.items[i];
    return NULL;
}

bool policy_chooses(const Policy *policy, PolicyOption option, const char *choice) {
    const PolicyRule *rule = policy_last(policy, option);
    return rule && !strcmp(rule->value, choice);
}

const char *policy_rule_text(const PolicyRule *rule, Arena *arena) {
    const char *name = options[rule->option].name, *space = *rule->value ? " " : "";
    if (!rule->place) return arena_printf(arena, "--%s%s%s", name, space, rule->value);
    return arena_printf(arena, "%s%s%s (%s%s%s)", name, space, rule->value, rule->place, rule->reason ? ": " : "",
                        rule->reason ? rule->reason : "");
}
