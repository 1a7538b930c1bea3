/* One piece of work on a model and its samples, which tells of its progress and leaves a report. */
#pragma once

#include "base/parallel.h"
#include "session/report.h"
#include "session/runner.h"
#include "session/stepper.h"
#include "session/tally.h"

typedef enum { EVENT_STATUS, EVENT_MILESTONE, EVENT_PLAN } Event;

/* `done` is a share, or UNKNOWN. False cancels the job. */
typedef bool Listener(void *argument, Event event, const char *text, double done);

/* Its maker sets the fields up to `error`, and the rest to zero. */
typedef struct {
    RunOptions run;
    SampleSource source;
    Listener *listen; /* may be NULL */
    void *argument;
    Report *report;
    Error *error;

    Samples samples;
    Arena arena;
    Tally *tally;                    /* NULL, or where the present sweep's work is counted */
    double run_started, nested_work; /* of the present run, on made-up inputs */
    Arena sample_arena;              /* holds the sample that was read last */
} Job;

bool job_open(Job *job, const Model *model);
void job_close(Job *job);

/* Fails if the listener cancels. */
bool job_notify(const Job *job, Event event, const char *text, double done);

/* Some of the job's samples. */
typedef struct {
    Range samples;
    Range rows; /* unless it is empty, only these of each array, along its first axis */
} SampleSet;

SampleSet job_all_samples(const Job *job);

typedef struct {
    const char *activity; /* for the listener */
    Runner *runners;
    int runner_count;
    const CarryOptions *carry; /* NULL, or with these pairs the samples are the steps of one generation */
    /* NULL, or what is called once all runners have their results. `sample` counts within the set. */
    bool (*visit)(void *argument, int sample, Arena *scratch);
    void *argument;
} Sweep;

/* Runs each of the runners on each sample. They can run again on the last one, until the next sweep. */
bool job_sweep(Job *job, SampleSet set, const Sweep *sweep);
/* The same for one runner and the first sample. */
bool job_run_first(Job *job, Runner *runner);

/* Counts the work of the model's nodes on these samples. */
bool job_count_work(Job *job, const Model *model, SampleSet set, Tally *tally);

/* Put into the report: how inputs were converted; what ran slowly; that bf16 was emulated. */
void job_remark_on_samples(Job *job);
void job_remark_on_speed(Job *job, const Runner *runner);
void job_remark_on_emulation(Job *job, const Runner *runner);
/* All three, and that inputs were made up: for a job whose report does not say these things itself. */
void job_remark_on_run(Job *job, const Runner *runner);
