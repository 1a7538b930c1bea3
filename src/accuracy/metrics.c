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

static int64_t best_in_row(const Tensor *tensor, int64_t start, int64_t length) {
    int64_t best = start;
    for (int64_t at = start + 1; at < start + length; at++)
        if (tensor_get(tensor, at) > tensor_get(tensor, best)) best = at;
    return best;
}

static bool looks_like_class_scores(const char *name, int rank) {
    if (strcasestr(name, "logit") || strcasestr(name, "prob")) return true;
    return rank == 2 && !strcasestr(name, "embed") && !strcasestr(name, "pool");
}

/* Floats are scores along their last axis of more than one; integers are choices already. */
static void add_rankings(Metrics *metrics, const Tensor *reference, const Tensor *actual) {
    int rank = reference->shape.rank;
    while (rank && reference->shape.dims[rank - 1] == 1) rank--;
    bool scores = dtype_is_float(reference->type);
    int64_t length = scores && rank ? reference->shape.dims[rank - 1] : 1;
    if (scores && length == 1) return;

    metrics->is_ranking = !scores || looks_like_class_scores(metrics->name, rank);
    for (int64_t start = 0; start < shape_count(&reference->shape); start += length) {
        bool agrees = scores ? best_in_row(reference, start, length) == best_in_row(actual, start, length)
                             : tensor_get_int(reference, start) == tensor_get_int(actual, start);
        metrics->rows++;
        if (agrees) metrics->rows_agreeing++;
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
        add_rankings(metrics, reference, actual);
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
    if (metrics->rows) return (double)metrics->rows_agreeing / (double)metrics->rows;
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

bool limits_given(const Limits *limits) {
    return !isnan(limits->max_error) || !isnan(limits->min_top1) || !isnan(limits->min_cosine) ||
           is_elementwise(limits);
}

const char *limits_missed(const Limits *limits, const Metrics *metrics, bool any_ranks, Arena *arena) {
    double top1 = any_ranks ? agreement(metrics) : metrics_top1(metrics);
    double outside = (double)metrics->outside_tolerance / (double)MAX(metrics->elements, 1);
    if (metrics->lost) return "differs in what is finite, or in the shapes of its items";

    if (metrics_error(metrics) > limits->max_error)
        return arena_printf(arena, "has an error of %.3g, above --max-error %g", metrics_error(metrics),
                            limits->max_error);
    if (metrics_cosine(metrics) < limits->min_cosine)
        return arena_printf(arena, "has a cosine of %.7f, below --min-cosine %g", metrics_cosine(metrics),
                            limits->min_cosine);
    if (top1 < limits->min_top1)
        return arena_printf(arena, "has a top-1 agreement of %.4f, below --min-top1 %g", top1, limits->min_top1);

    if (is_elementwise(limits) && outside > fmax(limits->etol, 0))
        return arena_printf(arena, "has %.3g of its elements outside the tolerance, above --etol %g", outside,
                            fmax(limits->etol, 0));
    return NULL;
}
