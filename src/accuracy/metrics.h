/* How far a tensor is from its reference, summed over samples, and the user's limits on that. */
#pragma once

#include "base/tensor.h"

#include <math.h>

/* A limit that is not given is NAN. */
typedef struct {
    double max_error, min_top1, min_cosine;
    /* MXNet's: at most the share etol of the elements may have |error| > atol + rtol * |fp32|. */
    double rtol, atol, etol;
} Limits;

#define NO_LIMITS                                                                                                      \
    ((Limits){.max_error = NAN, .min_top1 = NAN, .min_cosine = NAN, .rtol = NAN, .atol = NAN, .etol = NAN})

typedef struct {
    enum { CLASSES_UNKNOWN, CLASSES_ALONG_AXIS, CLASSES_ONE_LOGIT } layout;
    int axis;
} Classes;

typedef struct {
    const char *name;
    Classes classes;
    double error_squares, reference_squares, own_squares, products, largest_error;
    int64_t elements, outside_tolerance, nans, infinities;
    int64_t compared;     /* elements that are finite on both sides */
    int64_t lost;         /* elements that are finite on one side only, or all if the shapes differ */
    const char *mismatch; /* NULL, or both shapes where they first differed */
    const char *worst_sample;
    double worst_sample_error;

    int64_t rows, rows_agreeing;
    int64_t rows_crossing_half; /* of one score each, that agree in sign and lie on different sides of 0.5 */
    bool exceeds_probability;   /* some such score of the reference lies outside 0 to 1 */
    bool is_ranking;            /* it looks like class scores, so top-1 agreement makes sense */
} Metrics;
typedef LIST(Metrics) MetricsList;

/* What the limits are held against. */
typedef struct {
    double error, cosine;
    double top1;    /* NAN without a row to rank */
    double outside; /* the share of the elements that are outside the tolerance */
    bool has_lost;
} Figures;

void metrics_add(Metrics *metrics, const Tensor *reference, const Tensor *actual, const Limits *limits);
/* The same, keeping track of the worst sample and of shapes that differ. */
void metrics_add_sample(Metrics *metrics, const char *sample, const Tensor *reference, const Tensor *actual,
                        const Limits *limits, Arena *arena);

/* Relative L2. */
double metrics_error(const Metrics *metrics);
double metrics_cosine(const Metrics *metrics);
/* NAN unless the tensor is a ranking. */
double metrics_top1(const Metrics *metrics);
double metrics_worst_error(const MetricsList *list);

Figures metrics_figures(const Metrics *metrics);
/* The worse of each. */
Figures figures_worse(Figures a, Figures b);

bool limits_given(const Limits *limits);
/* Which limit the figures miss, or NULL. */
const char *limits_missed(const Limits *limits, Figures figures, Arena *arena);
