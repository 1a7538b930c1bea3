/* Holding a model's outputs, over all samples, to the criteria. */
#pragma once

#include "accuracy/criteria.h"
#include "session/job.h"

/* Our execution fuses nodes, which skips roundings that the file states and that another runtime would make.
 * The last reading is of the fp32 model itself, on inputs that are moved by one rounding. */
typedef enum { AS_EXECUTED, AS_WRITTEN, WITH_JITTER, READING_COUNT } Reading;

typedef struct {
    Job *job;
    const Criteria *criteria;
    Subjects subjects;
} Judge;

/* One sample's outputs from the fp32 model. */
typedef struct {
    const char *sample;
    int index;
    Tensor *parts; /* one for each subject */
    double score;
} Expectation;

/* A zeroed Verdict has seen no sample. */
typedef struct {
    MetricsList readings[READING_COUNT]; /* by subject; empty for a reading that was not taken */
    double score_sums[READING_COUNT], reference_score_sum;
    int samples;

    /* Set by verdict_close, from the worse of the readings that count. */
    MetricsList outputs;
    double score, reference_score; /* means; NAN without a metric */
    const char *missed;            /* NULL if the limits are met */
} Verdict;

bool judge_open(Judge *judge, Job *job, const Model *model, const Criteria *criteria);
/* Takes the results of the fp32 model's runner. They are copied into `arena`. */
bool judge_expect(const Judge *judge, const Runner *runner, const char *sample, int index, Arena *arena,
                  Expectation *expectation);
/* Each sample is to be added as executed, and to every other reading that is taken. */
bool verdict_add(Verdict *verdict, const Judge *judge, Reading reading, const Expectation *expectation,
                 const Runner *runner, Arena *scratch);
/* Limits on errors are multiplied by `margin`. It may be closed again with another. */
void verdict_close(Verdict *verdict, const Judge *judge, double margin);

/* The largest of the errors over their limits; 0 if there are no such limits. */
double verdict_excess(const Verdict *verdict, const Judge *judge);
/* How much a subject's error counts beside the others': 1 for the strictest, and 0 if it has no limit and others do. */
double judge_weight(const Judge *judge, int subject);
/* The largest error, each times its weight. */
double verdict_error(const Verdict *verdict, const Judge *judge);
bool verdict_has_mismatch(const Verdict *verdict);
/* The roundings that do not count: those that fusion skips, unless the file as written counts and is worse. */
const SkippedRoundings *verdict_ignored_roundings(const Verdict *verdict, const Judge *judge,
                                                  const SkippedRoundings *skipped);
