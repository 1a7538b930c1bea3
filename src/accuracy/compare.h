/* How far one model's outputs are from another's. */
#pragma once

#include "accuracy/node_errors.h"
#include "accuracy/ranges.h"

/* One run of the reference in another runtime, and one of the candidate in ours. */
typedef struct {
    const char *name; /* NULL if none was timed */
    double seconds, own_seconds;
} PeerTiming;

typedef struct {
    const Criteria *criteria;
    CarryOptions carry;
    bool per_node; /* finds what each node adds to the error */
    bool speed;    /* times both models */
    PeerTiming peer;
    const char *digest; /* NULL, or that of the reference's files */
} CompareOptions;

/* `rewrite` is NULL, or what made the candidate from the reference. */
bool compare_models(Job *job, const Model *reference, const Model *candidate, const Rewrite *rewrite,
                    const CompareOptions *options);

typedef struct {
    const char *model, *against, *samples;
    const CompareOptions *options;
    Verdict verdict;
    bool is_chaotic;         /* fp32 itself is so unsteady that the errors say little */
    const char *format;      /* the name of the candidate's low one */
    Ranges ranges;           /* of the candidate's fp16 tensors */
    const NodeErrors *nodes; /* NULL unless per node */
    double reference_seconds, candidate_seconds;
} Comparison;

/* As text, as a few lines, as JSON, and as one self-contained web page. */
void comparison_write(const Comparison *comparison, Report *report, Arena *arena);
