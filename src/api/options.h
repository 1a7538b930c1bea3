/* The options of all jobs, as the caller has set them. */
#pragma once

#include "accuracy/compare.h"
#include "base/option.h"
#include "bf16rewrite.h"

typedef struct {
    bool is_given;
    double number;    /* NAN where only limits on single outputs are given */
    const char *text; /* of a text or a choice */
    Strings items;
} Setting;

struct bf16r_options {
    Setting settings[OPTION_COUNT];
    LIST(NamedLimits) named_limits;
    PeerTiming peer;
    bf16r_metric *metric;
    void *metric_argument;
    bf16r_progress *progress;
    void *argument;
    Arena arena;
};

/* The defaults in place of NULL. */
const bf16r_options *api_options(const bf16r_options *options);
bool options_have(const bf16r_options *options, OptionId id);
double options_number(const bf16r_options *options, OptionId id, double fallback);
bool options_choose(const bf16r_options *options, OptionId id, const char *choice);
RunOptions options_for_running(const bf16r_options *options);
/* But for a scorer. */
Criteria options_criteria(const bf16r_options *options);
/* One warning for each option that is given, and that the job does not take. */
Strings options_ignored(const bf16r_options *options, JobKind job, Arena *arena);
