/* Error measures. */
#include "accuracy/metrics.h"

#include <math.h>
#include <string.h>

static bool is_elementwise(const Limits *limits) {
    return !isnan(limits->rtol) || !isnan(limits->atol) || !isnan(limits->etol);
}

static void add_element(Metrics *metrics, double want, double got, double tolerance) {
    double error = fabs(got - want);
    if (isnan(got)) metrics->nans++;
    if (isinf(got)) metrics->infinities++;
    if (!isfinite(error)) {
        if (got == want || (isnan(got) && isnan(want))) return;
        metrics->lost++;
        metrics->largest_error = INFINITY;
        metrics->outside_tolerance++;
        return;
    }

    metrics->compared++;
    metrics->error_squares += error * error;
    metrics->reference_squares += want * want;
    metrics->own_squares += got * got;
    metrics->products += got * want;
    metrics->largest_error = MAX(metrics->largest_error, error);
    if (error > tolerance) metrics->outside_tolerance++;
}

static void add_elements(Metrics *metrics, const Tensor *reference, const Tensor *actual, const Limits *limits) {
    /* With only etol given, the tolerances are those of about two roundings to bf16. */
    bool stated = !isnan(limits->rtol) || !isnan(limits->atol);
    double rtol = stated ? fmax(limits->rtol, 0) : 1e-2, atol = stated ? fmax(limits->atol, 0) : 1e-3;
    for (int64_t i = 0, count = shape_count(&reference->shape); i < count; i++) {
        double want = tensor_get(reference, i);
        add_element(metrics, want, tensor_get(actual, i), atol + rtol * fabs(want));
    }
}

/* The scores of one choice. */
typedef struct {
    int64_t start, length, stride;
} Row;

/* UNKNOWN if a score is NaN, or none is above minus infinity. */
static int64_t best_in_row(const Tensor *tensor, Row row) {
    int64_t best = UNKNOWN;
    double highest = -INFINITY;
    for (int64_t i = 0; i < row.length; i++) {
        double score = tensor_get(tensor, row.start + i * row.stride);
        if (isnan(score)) return UNKNOWN;
        if (score > highest) best = i;
        highest = fmax(highest, score);
    }
    return best;
}

static void add_choice(Metrics *metrics, const Tensor *reference, const Tensor *actual, Row row) {
    int64_t best = best_in_row(reference, row);
    if (best == UNKNOWN) return;
    metrics->rows++;
    if (best == best_in_row(actual, row)) metrics->rows_agreeing++;
}

/* A single score chooses by its sign if it is a logit, and by its side of 0.5 if it is a probability. */
static void add_binary_choice(Metrics *metrics, double want, double got) {
    if (isnan(want)) return;
    metrics->rows++;
    metrics->exceeds_probability |= want < 0 || want > 1;
    if ((want < 0) != (got < 0) || isnan(got)) return;
    metrics->rows_agreeing++;
    if ((want > 0.5) != (got > 0.5)) metrics->rows_crossing_half++;
}

/* UNKNOWN if each score is a choice of its own. Unless the graph tells, it is the last axis of more than one. */
static int class_axis(Classes classes, const Shape *shape) {
    if (classes.layout == CLASSES_ONE_LOGIT) return UNKNOWN;
    if (classes.layout == CLASSES_ALONG_AXIS && classes.axis < shape->rank)
        return shape->dims[classes.axis] > 1 ? classes.axis : UNKNOWN;

    int first = shape->rank > 1 ? 1 : 0; /* after the batch */
    for (int axis = shape->rank - 1; axis >= first; axis--)
        if (shape->dims[axis] > 1) return axis;
    return UNKNOWN;
}

static bool looks_like_class_scores(const char *name, const Shape *shape, int axis) {
    if (strcasestr(name, "logit") || strcasestr(name, "prob")) return true;
    bool is_matrix = axis == 1 && shape_count(shape) == shape->dims[0] * shape->dims[1];
    return is_matrix && !strcasestr(name, "embed") && !strcasestr(name, "pool");
}

static void add_scores(Metrics *metrics, const Tensor *reference, const Tensor *actual) {
    const Shape *shape = &reference->shape;
    int axis = class_axis(metrics->classes, shape);
    int64_t count = shape_count(shape);
    metrics->is_ranking = looks_like_class_scores(metrics->name, shape, axis);
    if (axis == UNKNOWN) {
        for (int64_t i = 0; i < count; i++) add_binary_choice(metrics, tensor_get(reference, i), tensor_get(actual, i));
        return;
    }

    Row row = {.length = shape->dims[axis], .stride = 1};
    for (int later = axis + 1; later < shape->rank; later++) row.stride *= shape->dims[later];
    for (int64_t block = 0; block < count; block += row.length * row.stride)
        for (row.start = block; row.start < block + row.stride; row.start++)
            add_choice(metrics, reference, actual, row);
}

/* Integers are choices already. */
static void add_labels(Metrics *metrics, const Tensor *reference, const Tensor *actual) {
    metrics->is_ranking = true;
    for (int64_t i = 0, count = shape_count(&reference->shape); i < count; i++) {
        metrics->rows++;
        if (tensor_get_int(reference, i) == tensor_get_int(actual, i)) metrics->rows_agreeing++;
    }
}

void metrics_add(Metrics *metrics, const Tensor *reference, const Tensor *actual, const Limits *limits) {
    int64_t count = shape_count(&reference->shape);
    if (!shape_equal(&reference->shape, &actual->shape) ||
        (reference->type == TYPE_SEQUENCE) != (actual->type == TYPE_SEQUENCE)) {
        metrics->elements += MAX(count, 1);
        metrics->lost += MAX(count, 1);
        metrics->largest_error = INFINITY;
        metrics->outside_tolerance += MAX(count, 1);
    } else if (reference->type == TYPE_SEQUENCE) {
        for (int64_t i = 0; i < count; i++)
            metrics_add(metrics, (const Tensor *)reference->data + i, (const Tensor *)actual->data + i, limits);
    } else {
        metrics->elements += count;
        add_elements(metrics, reference, actual, limits);
        (dtype_is_float(reference->type) ? add_scores : add_labels)(metrics, reference, actual);
    }
}

void metrics_add_sample(Metrics *metrics, const char *sample, const Tensor *reference, const Tensor *actual,
                        const Limits *limits, Arena *arena) {
    Metrics before = *metrics;
    metrics_add(metrics, reference, actual, limits);
    if (!metrics->mismatch && !shape_equal(&reference->shape, &actual->shape))
        metrics->mismatch = arena_printf(arena, "is %s in fp32 and %s in the other, on %s",
                                         shape_text(&reference->shape).text, shape_text(&actual->shape).text, sample);

    Metrics own = {
        .error_squares = metrics->error_squares - before.error_squares,
        .reference_squares = metrics->reference_squares - before.reference_squares,
        .lost = metrics->lost - before.lost,
    };
    if (metrics->worst_sample && metrics_error(&own) <= metrics->worst_sample_error) return;
    metrics->worst_sample = arena_strdup(arena, sample);
    metrics->worst_sample_error = metrics_error(&own);
}

double metrics_error(const Metrics *metrics) {
    if (metrics->lost) return INFINITY;
    return sqrt(metrics->error_squares / (metrics->reference_squares ? metrics->reference_squares : 1));
}

double metrics_cosine(const Metrics *metrics) {
    if (metrics->lost) return 0;
    if (!metrics->error_squares) return 1;
    double norms = sqrt(metrics->reference_squares * metrics->own_squares);
    return norms ? metrics->products / norms : 0;
}

static double agreement(const Metrics *metrics) {
    int64_t agreeing = metrics->rows_agreeing - (metrics->exceeds_probability ? 0 : metrics->rows_crossing_half);
    if (metrics->rows) return (double)agreeing / (double)metrics->rows;
    return metrics->lost ? 0 : NAN;
}

double metrics_top1(const Metrics *metrics) {
    return metrics->is_ranking ? agreement(metrics) : NAN;
}

double metrics_worst_error(const MetricsList *list) {
    double worst = 0;
    for (int i = 0; i < list->count; i++) worst = fmax(worst, metrics_error(&list->items[i]));
    return worst;
}

Figures metrics_figures(const Metrics *metrics) {
    return (Figures){
        .error = metrics_error(metrics),
        .cosine = metrics_cosine(metrics),
        .top1 = agreement(metrics),
        .outside = (double)metrics->outside_tolerance / (double)MAX(metrics->compared + metrics->lost, 1),
        .has_lost = metrics->lost,
    };
}

Figures figures_worse(Figures a, Figures b) {
    return (Figures){
        .error = fmax(a.error, b.error),
        .cosine = fmin(a.cosine, b.cosine),
        .top1 = fmin(a.top1, b.top1),
        .outside = fmax(a.outside, b.outside),
        .has_lost = a.has_lost || b.has_lost,
    };
}

bool limits_given(const Limits *limits) {
    return !isnan(limits->max_error) || !isnan(limits->min_top1) || !isnan(limits->min_cosine) ||
           is_elementwise(limits);
}

const char *limits_missed(const Limits *limits, Figures figures, Arena *arena) {
    if (figures.has_lost) return "differs in what is finite, or in the shapes of its items";
    if (figures.error > limits->max_error)
        return arena_printf(arena, "has an error of %.3g, above --max-error %g", figures.error, limits->max_error);
    if (figures.cosine < limits->min_cosine)
        return arena_printf(arena, "has a cosine of %.7f, below --min-cosine %g", figures.cosine, limits->min_cosine);
    if (figures.top1 < limits->min_top1)
        return arena_printf(arena, "has a top-1 agreement of %.4f, below --min-top1 %g", figures.top1,
                            limits->min_top1);
    if (is_elementwise(limits) && figures.outside > fmax(limits->etol, 0))
        return arena_printf(arena, "has %.3g of its elements outside the tolerance, above --etol %g", figures.outside,
                            fmax(limits->etol, 0));
    return NULL;
}
