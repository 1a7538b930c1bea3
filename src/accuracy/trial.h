/* Trying one policy for real. */
#pragma once

#include "accuracy/candidates.h"

/* Samples, and what the fp32 model gives for them. */
typedef struct {
    SampleSet set;

    Expectation *expectations;
    double margin; /* by which the limits on errors are multiplied */
} EvalSet;

/* What all trials of one model share. */
typedef struct {
    Judge judge;
    const Model *model;
    const Policy *policy; /* to which the pins are added */
    Tally tally;
    int passes; /* over samples, so far */
} Trials;

/* The model under one policy. */
typedef struct {
    Policy policy;
    Model *model;
    Rewrite rewrite;
} Variant;

typedef struct {
    int pins; /* candidates */
    Verdict verdict;
    double low_share; /* of the multiply-adds */
    int products, low_products;
    bool all_fp32;
} Trial;

bool trials_record_references(Trials *trials, EvalSet *samples);
Policy trials_policy_with(const Trials *trials, const Candidate *pins, int count);
/* It is to be freed either way. */
bool variant_make(Variant *variant, const Trials *trials, const Candidate *pins, int count);
void variant_free(Variant *variant);
/* `skipped` is NULL, or gets the roundings that fusion skips. */
bool variant_try(Variant *variant, Trials *trials, const EvalSet *samples, SkippedRoundings *skipped, Trial *trial);
/* Makes a variant and tries it. */
bool trials_run(Trials *trials, const EvalSet *samples, const Candidate *pins, int count, Trial *trial);
