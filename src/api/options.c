/* The public functions for options. */
#include "api/options.h"

#include "api/handles.h"

#include <stdlib.h>
#include <string.h>

/* NULL if the option is no limit on outputs. */
static double *limit_of(Limits *limits, OptionId id) {
    switch (id) {
    case OPTION_MAX_ERROR: return &limits->max_error;
    case OPTION_MIN_TOP1: return &limits->min_top1;
    case OPTION_MIN_COSINE: return &limits->min_cosine;
    case OPTION_RTOL: return &limits->rtol;
    case OPTION_ATOL: return &limits->atol;
    case OPTION_ETOL: return &limits->etol;
    default: return NULL;
    }
}

/* NAME=LIMIT, where the name may itself hold '='. */
static bool store_named_limit(bf16r_options *options, OptionId id, const char *text, Error *error) {
    Arena *arena = &options->arena;
    const char *sign = strrchr(text, '=');
    NamedLimits named = {.target = text_trim(arena, arena_strndup(arena, text, (size_t)(sign - text))),
                         .limits = NO_LIMITS};
    if (!option_number(option_at(id), sign + 1, limit_of(&named.limits, id), error)) return false;
    PUSH(arena, options->named_limits, named);
    if (!options->settings[id].is_given) options->settings[id] = (Setting){.is_given = true, .number = NAN};
    return true;
}

/* Empty stands for the last. */
static bool read_pass(const char *text, const char **pass, Arena *arena, Error *error) {
    Strings passes = {0};
    for (int i = 0; pipeline_pass_name(i); i++) PUSH(arena, passes, pipeline_pass_name(i));
    *pass = *text ? arena_strdup(arena, text) : pipeline_pass_name(passes.count - 1);
    return strings_contain(&passes, *pass) || FAIL_USAGE(error, "--dump-plan: there is no pass \"%s\"; they are %s",
                                                         text, text_join(arena, &passes, ", "));
}

static bool read_value(OptionId id, const char *text, Setting *setting, Arena *arena, Error *error) {
    const Option *option = option_at(id);
    if (id == OPTION_DUMP_PLAN) return read_pass(text, &setting->text, arena, error);
    switch (option->kind) {
    case KIND_SWITCH: return !*text || FAIL_USAGE(error, "--%s takes no value", option->name);
    case KIND_TEXT: setting->text = arena_strdup(arena, text); return true;
    case KIND_ITEMS: text_split(arena, text, ",", &setting->items); return true;
    case KIND_CHOICE:
        setting->text = option_choice(option, text, arena);
        return setting->text ||
               FAIL_USAGE(error, "--%s is one of %s; not \"%s\"", option->name, option_choices(option, arena), text);
    default: return option_number(option, text, &setting->number, error);
    }
}

static bool store(bf16r_options *options, const char *name, const char *text, Error *error) {
    OptionId id;
    if (!option_find(name, &id) || option_at(id)->receiver != TO_OPTIONS)
        return FAIL_USAGE(error, "there is no option \"%s\"%s", name, option_hint(name, TO_OPTIONS, &options->arena));
    if (limit_of(&(Limits){0}, id) && strchr(text, '=')) return store_named_limit(options, id, text, error);

    Setting setting = options->settings[id];
    setting.is_given = true;
    if (!read_value(id, text, &setting, &options->arena, error)) return false;
    options->settings[id] = setting;
    return true;
}

const bf16r_options *api_options(const bf16r_options *options) {
    static const bf16r_options defaults;
    return options ? options : &defaults;
}

bool options_have(const bf16r_options *options, OptionId id) {
    return options->settings[id].is_given;
}

double options_number(const bf16r_options *options, OptionId id, double fallback) {
    return options_have(options, id) ? options->settings[id].number : fallback;
}

bool options_choose(const bf16r_options *options, OptionId id, const char *choice) {
    return options_have(options, id) && !strcmp(options->settings[id].text, choice);
}

RunOptions options_for_running(const bf16r_options *options) {
    return (RunOptions){
        .threads = (int)options_number(options, OPTION_THREADS, 0),
        .no_fuse = options_have(options, OPTION_NO_FUSE),
        .onednn_only = options_have(options, OPTION_ONEDNN),
        .dump_pass = options->settings[OPTION_DUMP_PLAN].text,
    };
}

Criteria options_criteria(const bf16r_options *options) {
    Criteria criteria = {
        .named = {.items = options->named_limits.items, .count = options->named_limits.count},
        .outputs = options->settings[OPTION_OUTPUTS].items,
        .deployment = options_choose(options, OPTION_DEPLOY, "here") ? DEPLOY_HERE : DEPLOY_ANYWHERE,
        .max_drop = options_number(options, OPTION_MAX_DROP, NAN),
    };
    for (OptionId id = 0; id < OPTION_COUNT; id++)
        if (limit_of(&criteria.limits, id)) *limit_of(&criteria.limits, id) = options_number(options, id, NAN);
    return criteria;
}

Strings options_ignored(const bf16r_options *options, JobKind job, Arena *arena) {
    Strings warnings = {0};
    for (OptionId id = 0; id < OPTION_COUNT; id++)
        if (options_have(options, id) && !(option_at(id)->jobs & job))
            PUSH(arena, warnings,
                 arena_printf(arena, "the option %s does not apply to %s, and is ignored", option_at(id)->name,
                              job_kind_name(job)));
    return warnings;
}

const char *bf16r_option(size_t index, bf16r_option_form *form, bf16r_option_receiver *receiver, const char **value,
                         const char **group) {
    static const bf16r_option_receiver receivers[] = {
        [TO_OPTIONS] = BF16R_TO_OPTIONS, [TO_POLICY] = BF16R_TO_POLICY, [TO_POLICY_FILE] = BF16R_TO_POLICY_FILE,
        [TO_SAMPLES] = BF16R_TO_SAMPLES, [TO_CALLER] = BF16R_TO_CALLER,
    };
    if (index >= OPTION_COUNT) return NULL;
    const Option *option = option_at((OptionId)index);
    *form = BF16R_VALUES;
    if (option->kind == KIND_SWITCH) *form = BF16R_SWITCH;
    if (option->kind == KIND_TEXT || option->kind == KIND_CHOICE) *form = BF16R_ONE_VALUE;
    if (option->kind == KIND_OPTIONAL) *form = BF16R_OPTIONAL_VALUE;
    *receiver = receivers[option->receiver];
    *value = option->value;
    *group = option->group;
    return option->name;
}

int bf16r_option_applies(const char *option, const char *job) {
    OptionId id;
    return option_find(option, &id) && option_at(id)->jobs & job_kind_named(job);
}

bf16r_options *bf16r_options_new(void) {
    return api_allocate(sizeof(bf16r_options));
}

bf16r_error *bf16r_options_set(bf16r_options *options, const char *option, const char *value) {
    Error error;
    return api_outcome(store(options, option, value ? value : "", &error), &error);
}

void bf16r_options_set_progress(bf16r_options *options, bf16r_progress *progress, void *argument) {
    options->progress = progress;
    options->argument = argument;
}

void bf16r_options_set_metric(bf16r_options *options, bf16r_metric *metric, void *argument) {
    options->metric = metric;
    options->metric_argument = argument;
}

void bf16r_options_set_timing(bf16r_options *options, const char *peer, double peer_seconds, double own_seconds) {
    options->peer = (PeerTiming){arena_strdup(&options->arena, peer), peer_seconds, own_seconds};
}

void bf16r_options_free(bf16r_options *options) {
    if (options) arena_free(&options->arena);
    free(options);
}
