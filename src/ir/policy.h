/* What the user asks of the mixed-precision pass: a list of rules, each of which knows where it was given. */
#pragma once

#include "base/dtype.h"
#include "base/option.h"

typedef struct {
    OptionId option;
    const char *value;    /* one name, glob or choice; empty for a switch */
    const char *place;    /* "policy.xml:3", or NULL for a flag */
    const char *reason;   /* the author's remark, or NULL */
    const char *spelling; /* NULL, or the neutral name by which the option was given */
} PolicyRule;

/* The largest finite size of a tensor's elements, on some samples. */
typedef struct {
    const char *tensor;
    double size;
} Peak;

/* The mean of each of a tensor's channels. */
typedef struct {
    const char *tensor;
    int axis;     /* of the channels: 1, or -1 for the last */
    double share; /* of the tensor's sum of squares, that is due to the means; NAN if unknown */
    int64_t count;
    const float *values;
} Means;

/* A zeroed Policy is the default one. */
typedef struct {
    Arena arena;
    LIST(PolicyRule) rules;
    LIST(Peak) peaks;
    LIST(Means) means;
} Policy;

/* By the flag without its dashes, which is also the element in a policy file. */
bool policy_option_find(const char *name, OptionId *option);

/* Checks the rule's value and copies its strings. */
bool policy_add(Policy *policy, PolicyRule rule, Error *error);
/* Adds one rule for each item of a comma-separated list. */
bool policy_add_list(Policy *policy, OptionId option, const char *list, Error *error);
void policy_add_peak(Policy *policy, Peak peak);
void policy_add_means(Policy *policy, Means means);
void policy_append(Policy *policy, const Policy *other);
void policy_free(Policy *policy);

/* The last rule for an option, or NULL. */
const PolicyRule *policy_last(const Policy *policy, OptionId option);
bool policy_chooses(const Policy *policy, OptionId option, const char *choice);
/* Whether --no-protect or the preset turns that protection off. */
bool policy_lifts(const Policy *policy, const char *protection);
/* What --to says: fp32, or a 16-bit format. */
DType policy_target(const Policy *policy);
/* "--fp32-ops Add", or "fp32-ops Add (policy.xml:3)". */
const char *policy_rule_text(const PolicyRule *rule, Arena *arena);
