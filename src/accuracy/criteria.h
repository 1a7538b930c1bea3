/* What the user says matters: which outputs, which parts of them, and within which limits. */
#pragma once

#include "accuracy/metrics.h"
#include "ir/graph.h"

typedef struct {
    const char *target; /* an output, a glob of them, or a slice such as scores[:,4:] */
    Limits limits;
} NamedLimits;

typedef enum { DEPLOY_ANYWHERE, DEPLOY_HERE } Deployment;

/* The user's own measure of one sample's outputs. Higher is better. */
typedef bool Scorer(void *argument, int sample, const Tensors *outputs, double *score, Error *error);

typedef struct {
    Limits limits; /* for each output that counts, unless one of `named` says otherwise */
    LIST(NamedLimits) named;
    Strings outputs; /* globs; with none, all count */
    Deployment deployment;
    Scorer *score; /* may be NULL */
    void *argument;
    double max_drop; /* of the mean score; or NAN */
} Criteria;

/* As in Python. A negative axis counts from the last. */
typedef struct {
    int axis;
    int64_t start, end;
} AxisRange;

/* An output, or a slice of one, that is measured. */
typedef struct {
    const char *name, *output;
    LIST(AxisRange) slice;
    Classes classes;
    Limits limits;
    bool is_named;       /* in a limit of its own */
    bool must_be_ranked; /* that is one on top-1 agreement */
} Subject;

typedef LIST(Subject) Subjects;

bool criteria_have_limits(const Criteria *criteria);
/* Fails on a name that matches no output. */
bool criteria_find_subjects(const Criteria *criteria, const Model *model, Arena *arena, Subjects *subjects,
                            Error *error);
/* The subject's part of these outputs. */
bool subject_select(const Subject *subject, const Table *outputs, Arena *arena, Tensor *part, Error *error);
