/* Looking options up, and reading their values. */
#include "base/option.h"

#include "base/text.h"

#include <limits.h>
#include <math.h>
#include <string.h>
#include <strings.h>

static const Option options[] = {
#define OPTION(id, ...) {__VA_ARGS__},
#include "base/options.inc"
#undef OPTION
};

const Option *option_at(OptionId id) {
    return &options[id];
}

bool option_find(const char *name, OptionId *id) {
    for (*id = 0; *id < OPTION_COUNT; ++*id)
        if (!strcmp(options[*id].name, name)) return true;
    return false;
}

const char *option_hint(const char *name, Receiver receiver, Arena *arena) {
    Nearest nearest = {.wanted = name};
    for (int i = 0; i < OPTION_COUNT; i++)
        if (options[i].receiver == receiver) nearest_offer(&nearest, options[i].name);
    return nearest_hint(&nearest, arena);
}

static Strings list_choices(const Option *option, Arena *arena) {
    Strings choices = {0};
    text_split(arena, option->value, "|", &choices);
    return choices;
}

const char *option_choice(const Option *option, const char *text, Arena *arena) {
    Strings choices = list_choices(option, arena);
    for (int i = 0; i < choices.count; i++)
        if (!strcasecmp(choices.items[i], text)) return choices.items[i];
    return NULL;
}

const char *option_choices(const Option *option, Arena *arena) {
    Strings choices = list_choices(option, arena);
    return text_join(arena, &choices, ", ");
}

bool option_number(const Option *option, const char *text, double *number, Error *error) {
    /* Past 2^53 a double no longer holds every whole number. */
    static const struct Bounds {
        double least, most;
        bool whole;
        const char *words;
    } by_kind[] = {
        [KIND_COUNT] = {.least = 1, .most = INT_MAX, .whole = true, .words = "whole number from 1 up"},
        [KIND_THREADS] = {.least = 1, .most = 1024, .whole = true, .words = "whole number from 1 to 1024"},
        [KIND_WHOLE] = {.most = 0x1p53, .whole = true, .words = "whole number from 0 up"},
        [KIND_NUMBER] = {.most = 0x1p53, .words = "number from 0 up"},
        [KIND_FRACTION] = {.most = 1, .words = "number from 0 to 1"},
    };
    const struct Bounds *bounds = &by_kind[option->kind];
    bool fits = text_to_double(text, number) && *number >= bounds->least && *number <= bounds->most;
    return (fits && (!bounds->whole || *number == floor(*number))) ||
           FAIL_USAGE(error, "--%s takes a %s, not \"%s\"", option->name, bounds->words, text);
}

static const struct {
    JobKind job;
    const char *name;
} jobs[] = {
    {JOB_CONVERT, "convert"}, {JOB_REWRITE, "rewrite"}, {JOB_SUMMARY, ""},        {JOB_RUN, "run"},
    {JOB_BENCH, "bench"},     {JOB_COMPARE, "compare"}, {JOB_TUNE, "tune"},       {JOB_GRAD, "grad"},
    {JOB_TRAIN, "train"},     {JOB_INFO, "info"},       {JOB_CONTEXT, "context"}, {JOB_PROVIDER, "provider"},
};

JobKind job_kind_named(const char *name) {
    for (int i = 0; i < COUNT_OF(jobs); i++)
        if (!strcmp(jobs[i].name, name)) return jobs[i].job;
    return 0;
}

const char *job_kind_name(JobKind job) {
    int i = 0;
    while (jobs[i].job != job) i++;
    return jobs[i].name;
}
