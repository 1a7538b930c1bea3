/* What the commands share: the parsed command line, and printing. */
#pragma once

#include "accuracy/metrics.h"
#include "driver/files.h"
#include "driver/json.h"
#include "driver/stepper.h"
#include "passes/amp.h"
#include "train/train.h"

typedef enum { EXIT_DONE, EXIT_LIMIT_MISSED, EXIT_USAGE, EXIT_BAD_FILE, EXIT_INTERRUPTED = 130 } ExitStatus;

typedef struct {
    Strings paths; /* of models */
    Strings policy_files, carried;
    const char *output, *dump, *why, *report, *save_policy, *output_gradients, *validation, *loss, *optimizer,
        *schedule;
    Policy policy;
    bool amp; /* --amp, or any policy option */
    InputOptions inputs;
    bool has_inputs;
    Limits limits;
    RunOptions run;
    TrainOptions train;
    bool simulate, ops, json, profile, per_node, help, version;
    int runs, steps, opset;
    double seed, time_limit, learning_rate, momentum, weight_decay, clip_norm, warmup;
} Options;

/* One invocation. What a command puts here is freed for it. */
typedef struct {
    Options options;
    Arena arena;
    Model *model;     /* as it came from the file */
    Model *rewritten; /* a copy after the pass, or a second file */
    Rewrite rewrite;
    Samples samples;
    Runner runners[2];
    Stepper stepper;   /* of the first runner, with --carry */
    ExitStatus status; /* if the command itself succeeds */
    Error error;
} Job;

typedef struct {
    const char *name;
    int least_paths, most_paths;
    unsigned groups;     /* of options that it takes */
    const char *options; /* further ones, between spaces */
    const char *help;
    bool (*run)(Job *job);
} Command;

enum { TAKES_POLICY = 1, TAKES_INPUTS = 2, TAKES_LIMITS = 4 };

extern const Command rewrite_command, run_command, bench_command, compare_command, tune_command, grad_command,
    train_command, convert_command, info_command;

bool parse_options(int argc, char **argv, const Command *command, Job *job);
void print_help(const Command *command);

/* Each prints one line, in which nothing can drive the terminal: to standard output, or to standard error. */
void say(const char *format, ...) __attribute__((format(printf, 1, 2)));
void remark(const char *kind, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* A line of --dump-plan: to standard output, or to standard error where that is kept for JSON. */
void say_plain(const char *line), say_aside(const char *line);
/* A line on standard error that the next replaces, if that is a terminal. NULL clears it. */
void show_progress(const char *text);
/* Prints and releases. */
void say_json(json_t *json);
void say_metrics(const MetricsList *list);

/* Rewrites job->model in place, and prints the pass's warnings. */
bool rewrite_in_place(Job *job, RewriteOptions options);
/* Makes job->rewritten from job->model. */
bool rewrite_copy(Job *job, const Policy *policy);
/* Opens job->samples. Unless `optional`, a model with inputs must be given some. */
bool open_samples(Job *job, bool optional);
/* Rewrites the model if asked, and runs it on the first sample in job->runners[0]. */
bool run_first_sample(Job *job, bool inputs_optional);
/* The same for --carry, but that it runs nothing yet. */
bool open_stepper(Job *job, bool inputs_optional);
/* --steps, or else one for each sample. */
int steps_wanted(const Job *job);
bool require_one_sample(Job *job);
/* Runs job->model and job->rewritten on every sample, leaving the last in their runners. */
bool compare_outputs(Job *job, MetricsList *metrics);
/* The notes on inputs, and what ran slowly. `in_full` adds what the command's own output does not say. */
void print_run_notes(Job *job, bool in_full);
/* What bf16 gains on this CPU. */
const char *describe_bf16(void);
void note_emulation(void);
/* Saves a rewritten model, and says who can run it. */
bool save_rewritten(Job *job, const Model *model);
/* Fails if `path` is one of the files that the job reads. */
bool refuse_overwriting(Job *job, const char *path);
const char *describe_samples(Job *job);

bool is_dump_format(const char *format);
void print_dump(Job *job, const char *format);
void print_dot(const Model *model, const Rewrite *rewrite, Arena *arena);
void say_cast(const Cast *cast, Arena *arena);
bool print_why(Job *job, const char *name);
