/* Every option, of the command line, the library, policies and the provider alike. options.inc has the records. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef enum {
#define OPTION(id, ...) OPTION_##id,
#include "base/options.inc"
#undef OPTION
    OPTION_COUNT
} OptionId;

typedef enum {
    JOB_CONVERT = 1 << 0,
    JOB_REWRITE = 1 << 1,
    JOB_SUMMARY = 1 << 2, /* the command line without a command */
    JOB_RUN = 1 << 3,
    JOB_BENCH = 1 << 4,
    JOB_COMPARE = 1 << 5,
    JOB_TUNE = 1 << 6,
    JOB_GRAD = 1 << 7,
    JOB_TRAIN = 1 << 8,
    JOB_INFO = 1 << 9,
    JOB_CONTEXT = 1 << 10,
    JOB_PROVIDER = 1 << 11,
} JobKind;

typedef enum {
    KIND_SWITCH,
    KIND_TEXT,     /* given once */
    KIND_TEXTS,    /* given any number of times */
    KIND_OPTIONAL, /* a text that may be left out */
    KIND_ITEMS,    /* between commas */
    KIND_CHOICE,
    KIND_CHOICES, /* between commas */
    KIND_COUNT,   /* from 1 */
    KIND_THREADS,
    KIND_WHOLE, /* from 0, as are those below */
    KIND_NUMBER,
    KIND_FRACTION,
} OptionKind;

typedef enum { TO_OPTIONS, TO_POLICY, TO_POLICY_FILE, TO_SAMPLES, TO_CALLER } Receiver;

typedef struct {
    const char *name;
    OptionKind kind;
    const char *value; /* as the help shows it; choices stand between bars */
    const char *group; /* in the help; NULL if the command line lacks it */
    Receiver receiver;
    unsigned jobs;
} Option;

const Option *option_at(OptionId id);
bool option_find(const char *name, OptionId *id);
/* `; did you mean "NAME"?`, among those of the receiver. */
const char *option_hint(const char *name, Receiver receiver, Arena *arena);
/* The choice as the table spells it, or NULL. */
const char *option_choice(const Option *option, const char *text, Arena *arena);
/* "a, b, c" */
const char *option_choices(const Option *option, Arena *arena);
bool option_number(const Option *option, const char *text, double *number, Error *error);

/* 0 if there is no job of this name. */
JobKind job_kind_named(const char *name);
const char *job_kind_name(JobKind job);
