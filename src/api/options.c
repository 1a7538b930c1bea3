/* The public functions for options. */
#include "api/options.h"

#include "api/handles.h"
#include "train/loss.h"
#include "train/optimizer.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

static const bf16r_options defaults = {
    .seed = NAN,
    .criteria =
        {.limits = {.max_error = NAN, .min_top1 = NAN, .min_cosine = NAN, .rtol = NAN, .atol = NAN, .etol = NAN},
         .max_drop = NAN},
    .max_cost = NAN,
    .epochs = 10,
    .batch_size = 32,
    .learning_rate = NAN,
    .momentum = 0.9,
};

/* With the type of the field. */
typedef enum {
    SWITCH,   /* bool */
    TEXT,     /* const char * */
    STAGE,    /* likewise; empty stands for the last */
    ITEMS,    /* Strings, from between commas */
    CHOICE,   /* int */
    COUNT,    /* int, from 1 */
    THREADS,  /* likewise */
    WHOLE,    /* double, from 0 */
    NUMBER,   /* likewise */
    FRACTION, /* likewise */
} Kind;

typedef struct {
    const char *name;
    Kind kind;
    size_t offset;
    const char *const *choices; /* NULL after the last */
} Option;

static const char *const losses[] = {
    [LOSS_CROSS_ENTROPY] = "cross-entropy",
    [LOSS_BINARY_CROSS_ENTROPY] = "binary-cross-entropy",
    [LOSS_MEAN_SQUARED_ERROR] = "mse",
    NULL,
};
static const char *const deployments[] = {[DEPLOY_ANYWHERE] = "anywhere", [DEPLOY_HERE] = "here", NULL};
static const char *const optimizers[] = {[OPTIMIZER_ADAM] = "adam", [OPTIMIZER_SGD] = "sgd", NULL};
static const char *const schedules[] = {
    [DECAY_NONE] = "constant", [DECAY_LINEAR] = "linear", [DECAY_COSINE] = "cosine", NULL};

#define AT(field) offsetof(bf16r_options, field)

static const Option table[] = {
    {"threads", THREADS, AT(run.threads)},
    {"no-fuse", SWITCH, AT(run.no_fuse)},
    {"onednn", SWITCH, AT(run.onednn_only)},
    {"dump-plan", STAGE, AT(run.dump_stage)},
    {"seed", WHOLE, AT(seed)},

    {"opset", COUNT, AT(opset)},
    {"simulate", SWITCH, AT(simulate)},

    {"carry", ITEMS, AT(carried)},
    {"steps", COUNT, AT(steps)},
    {"runs", COUNT, AT(runs)},
    {"profile", SWITCH, AT(profile)},

    {"max-error", NUMBER, AT(criteria.limits.max_error)},
    {"rtol", NUMBER, AT(criteria.limits.rtol)},
    {"atol", NUMBER, AT(criteria.limits.atol)},
    {"etol", FRACTION, AT(criteria.limits.etol)},
    {"min-top1", FRACTION, AT(criteria.limits.min_top1)},
    {"min-cosine", FRACTION, AT(criteria.limits.min_cosine)},
    {"outputs", ITEMS, AT(criteria.outputs)},
    {"deploy", CHOICE, AT(criteria.deployment), deployments},
    {"max-drop", NUMBER, AT(criteria.max_drop)},
    {"max-cost", FRACTION, AT(max_cost)},
    {"per-node", SWITCH, AT(per_node)},
    {"speed", SWITCH, AT(speed)},
    {"time-limit", NUMBER, AT(time_limit)},

    {"labels", TEXT, AT(labels)},
    {"loss", CHOICE, AT(loss), losses},
    {"optimizer", CHOICE, AT(optimizer), optimizers},
    {"schedule", CHOICE, AT(schedule), schedules},
    {"epochs", COUNT, AT(epochs)},
    {"batch-size", COUNT, AT(batch_size)},
    {"learning-rate", NUMBER, AT(learning_rate)},
    {"momentum", FRACTION, AT(momentum)},
    {"weight-decay", NUMBER, AT(weight_decay)},
    {"clip-norm", NUMBER, AT(clip_norm)},
    {"warmup", WHOLE, AT(warmup)},
    {"freeze", ITEMS, AT(frozen)},
    {"reinitialize", SWITCH, AT(reinitialize)},
};

static bool store_number(const Option *option, const char *text, void *field, Error *error) {
    /* Past 2^53 a double no longer holds every whole number. */
    static const struct {
        double least, most;
        bool whole;
        const char *words;
    } ranges[] = {
        [COUNT] = {.least = 1, .most = INT_MAX, .whole = true, .words = "whole number from 1 up"},
        [THREADS] = {.least = 1, .most = 1024, .whole = true, .words = "whole number from 1 to 1024"},
        [WHOLE] = {.most = 0x1p53, .whole = true, .words = "whole number from 0 up"},
        [NUMBER] = {.most = 0x1p53, .words = "number from 0 up"},
        [FRACTION] = {.most = 1, .words = "number from 0 to 1"},
    };
    Kind kind = option->kind;
    double number;
    bool in_range = text_to_double(text, &number) && number >= ranges[kind].least && number <= ranges[kind].most;
    if (!in_range || (ranges[kind].whole && number != floor(number)))
        return FAIL_USAGE(error, "--%s takes a %s, not \"%s\"", option->name, ranges[kind].words, text);

    if (kind == COUNT || kind == THREADS)
        *(int *)field = (int)number;
    else
        *(double *)field = number;
    return true;
}

static bool store_choice(const Option *option, const char *text, int *field, Arena *arena, Error *error) {
    Strings choices = {0};
    for (int i = 0; option->choices[i]; i++) {
        if (!strcmp(option->choices[i], text)) {
            *field = i;
            return true;
        }
        PUSH(arena, choices, option->choices[i]);
    }
    return FAIL_USAGE(error, "--%s is one of %s; not \"%s\"", option->name, text_join(arena, &choices, ", "), text);
}

static bool store_stage(const char *text, const char **field, Arena *arena, Error *error) {
    Strings stages = {0};
    for (int i = 0; pipeline_stage_name(i); i++) PUSH(arena, stages, pipeline_stage_name(i));
    if (*text && !strings_contain(&stages, text))
        return FAIL_USAGE(error, "--dump-plan: there is no stage \"%s\"; they are %s", text,
                          text_join(arena, &stages, ", "));

    *field = *text ? arena_strdup(arena, text) : pipeline_stage_name(stages.count - 1);
    return true;
}

static bool is_limit(const Option *option) {
    return option->offset >= AT(criteria.limits) && option->offset < AT(criteria.limits) + sizeof(Limits);
}

/* NAME=LIMIT, where the name may itself hold '='. */
static bool store_named_limit(bf16r_options *options, const Option *option, const char *text, Error *error) {
    Arena *arena = &options->arena;
    const char *sign = strrchr(text, '=');
    NamedLimits named = {.target = text_trim(arena, arena_strndup(arena, text, (size_t)(sign - text))),
                         .limits = NO_LIMITS};
    if (!store_number(option, sign + 1, (char *)&named.limits + (option->offset - AT(criteria.limits)), error))
        return false;
    PUSH(arena, options->criteria.named, named);
    return true;
}

static bool store(bf16r_options *options, const Option *option, const char *text, Error *error) {
    void *field = (char *)options + option->offset;
    Arena *arena = &options->arena;
    if (is_limit(option) && strchr(text, '=')) return store_named_limit(options, option, text, error);

    switch (option->kind) {
    case SWITCH:
        if (*text) return FAIL_USAGE(error, "--%s takes no value", option->name);
        *(bool *)field = true;
        return true;
    case TEXT: *(const char **)field = arena_strdup(arena, text); return true;
    case ITEMS: text_split(arena, text, ",", field); return true;
    case STAGE: return store_stage(text, field, arena, error);
    case CHOICE: return store_choice(option, text, field, arena, error);
    default: return store_number(option, text, field, error);
    }
}

const bf16r_options *api_options(const bf16r_options *options) {
    return options ? options : &defaults;
}

bf16r_options *bf16r_options_new(void) {
    return memcpy(api_allocate(sizeof defaults), &defaults, sizeof defaults);
}

bf16r_error *bf16r_options_set(bf16r_options *options, const char *option, const char *value) {
    Error error;
    Nearest nearest = {.wanted = option};
    for (int i = 0; i < COUNT_OF(table); i++) {
        if (!strcmp(table[i].name, option))
            return api_outcome(store(options, &table[i], value ? value : "", &error), &error);
        nearest_offer(&nearest, table[i].name);
    }
    const char *hint = nearest_hint(&nearest, &options->arena);
    return api_outcome(FAIL_USAGE(&error, "there is no option \"%s\"%s", option, hint), &error);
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
