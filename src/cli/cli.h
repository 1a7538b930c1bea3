/* What the commands share. They use the library through its public header alone. */
#pragma once

#include "bf16rewrite.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof *(array)))

typedef enum { EXIT_DONE, EXIT_LIMIT_MISSED, EXIT_USAGE, EXIT_BAD_FILE, EXIT_INTERRUPTED = 130 } ExitStatus;

/* One option as it was typed. */
typedef struct {
    const char *name;
    const char *value; /* empty for a switch */
} Argument;

/* One invocation. What a command puts here is freed for it. */
typedef struct {
    const char **paths; /* of models */
    int path_count;
    Argument *arguments;
    int argument_count;

    bool has_policy; /* --amp, or any policy option */
    bf16r_policy *policy;
    bf16r_options *options;    /* of the work on samples */
    bf16r_options *conversion; /* of the rewrite before that */
    bf16r_samples *samples;

    bf16r_model *model;
    bf16r_model *second; /* a rewrite, another file, or what training made */
    bf16r_arrays *arrays;
    bf16r_report *report;

    int milestones;
    double last_drawn; /* when the status was */
    double activity_started, last_done;
    ExitStatus status;
} Cli;

typedef struct {
    const char *name;
    int least_paths, most_paths;
    const char *help;
    bool (*run)(Cli *cli);
} Command;

extern const Command rewrite_command, run_command, bench_command, compare_command, tune_command, grad_command,
    train_command, convert_command, info_command, exec_command;

bool options_parse(Cli *cli, const Command *command, int argc, char **argv);
/* The last value of an option, which is empty for a switch; NULL if it was not given. */
static inline const char *options_value(const Cli *cli, const char *name) {
    for (int i = cli->argument_count - 1; i >= 0; i--)
        if (!strcmp(cli->arguments[i].name, name)) return cli->arguments[i].value;
    return NULL;
}

static inline bool options_give_samples(const Cli *cli) {
    return options_value(cli, "inputs") || options_value(cli, "input");
}

/* Of those that only a run would read. */
void options_warn_of_no_run(const Cli *cli);
void options_print_help(const Command *command);

/* Each of these prints the error, sets the status, and is false. cli_check takes NULL too, and is then true. */
bool cli_fail(Cli *cli, ExitStatus status, const char *format, ...) __attribute__((format(printf, 3, 4)));
bool cli_check(Cli *cli, bf16r_error *error);
#define FAIL_USAGE(cli, ...) cli_fail(cli, EXIT_USAGE, __VA_ARGS__)

typedef enum { REMARK_NOTE, REMARK_WARNING, REMARK_ERROR } RemarkKind;

/* One line on standard error, in which nothing can drive the terminal. */
void print_remark(RemarkKind kind, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Prints what a function of the library has handed over, if it has not failed, and frees it. */
bool print_text(Cli *cli, bf16r_error *error, char **text);
/* Prints the report in a format, unless that is NULL, and its remarks. */
void print_report(const Cli *cli, const char *format);
/* "json" or "text", as the user asks. */
const char *print_format(const Cli *cli);
/* For bf16r_options_set_progress, with the Cli. It never cancels. */
bf16r_progress print_progress;

/* Loads the first path into cli->model, as it is. */
bool files_load(Cli *cli);
/* The same, but rewritten if `policy` is not NULL. */
/* Gives the policy what the samples, if there are any, show of the loaded model. */
bool files_calibrate(Cli *cli);
bool files_load_calibrated(Cli *cli);
bool files_load_converted(Cli *cli, const bf16r_policy *policy);
/* Makes cli->second from cli->model. */
bool files_rewrite(Cli *cli, const bf16r_policy *policy);
/* Saves a rewritten model to -o, and says who can run it. */
bool files_save_rewritten(Cli *cli, const bf16r_model *model);
/* Fails if `path`, which may be NULL, is one of the files that the command reads. */
bool files_refuse_overwriting(Cli *cli, const char *path);

/* NULL unless the user has asked for a rewrite. */
static inline const bf16r_policy *cli_policy(const Cli *cli) {
    return cli->has_policy ? cli->policy : NULL;
}
