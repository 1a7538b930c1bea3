/* How far a tensor is from its reference, summed over samples, and the user's limits on that. */
#pragma once

#include "base/tensor.h"

/* A limit that is not given is NAN. */
typedef struct {
    double max_error, min_top1, min_cosine;
    /* MXNet's: at most the share etol of the elements may have |error| > atol + rtol * |fp32|. */
    double rtol, atol, etol;
} Limits;

#define NO_LIMITS                                                                                                      \
    ((Limits){.max_error = NAN, .min_top1 = NAN, .min_cosine = NAN, .rtol = NAN, .atol = NAN, .etol = NAN})

typedef struct {
    const char *name;
    double error_squares, reference_squares, own_squares, products, largest_error;
    int64_t elements, outside_tolerance, nans, infinities;
    int64_t lost; /* elements that are finite on one side only, or all if the shapes differ */
    int64_t rows, rows_agreeing;
    bool is_ranking; /* it looks like class scores, so top-1 agreement makes sense */
} Metrics;
typedef LIST(Metrics) MetricsList;

void metrics_add(Metrics *metrics, const Tensor *reference, const Tensor *actual, const Limits *limits);
/* Adds each of the reference's tensors, finding its counterpart by name. */
bool metrics_add_all(MetricsList *list, const Tensors *reference, const Tensors *actual, const Limits *limits,
                     Arena *arena, Error *error);

/* Relative L2. */
double metrics_error(const Metrics *metrics);
double metrics_cosine(const Metrics *metrics);
/* NAN unless the tensor is a ranking. */
double metrics_top1(const Metrics *metrics);
double metrics_worst_error(const MetricsList *list);

bool limits_given(const Limits *limits);
/* Which limit which output misses, or NULL if all are met. */
const char *limits_missed(const Limits *limits, const MetricsList *list, Arena *arena);
