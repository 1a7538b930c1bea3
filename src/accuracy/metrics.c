/* Error measures. */
#include "accuracy/metrics.h"

#include <math.h>
#include <string.h>

static bool is_elementwise(const Limits *limits) {
    return !isnan(limits->rtol) || !isnan(limits->atol) || !isnan(limits->etol);
}

static void add_elements(Metrics *metrics, const Tensor *reference, const Tensor *actual, const Limits *limits) {
    /* With only etol given, the tolerances are those of about two roundings to bf16. */
    bool stated = !isnan(limits->rtol) || !isnan(limits->atol);
    double rtol = stated ? fmax(limits->rtol, 0) : 1e-2, atol = stated ? fmax(limits->atol, 0) : 1e-3;
    for (int64_t i = 0, count = shape_count(&reference->shape); i < count; i++) {
        double want = tensor_get(reference, i), got = tensor_get(actual, i), error = fabs(got - want);
        metrics->nans += isnan(got) != 0;
        metrics->infinities += isinf(got) != 0;
        if (!isfinite(error)) {
            bool alike = got == want || (isnan(got) && isnan(want));
            metrics->lost += !alike;
            metrics->outside_tolerance += !alike;
            continue;
        }
        metrics->error_squares += error * error;
        metrics->reference_squares += want * want;
        metrics->own_squares += got * got;
        metrics->products += got * want;
        metrics->largest_error = MAX(metrics->largest_error, error);
        metrics->outside_tolerance += error > atol + rtol * fabs(want);
    }
}

static int64_t best_in_row(const Tensor *tensor, int64_t start, int64_t length) {
    int64_t best = start;
    for (int64_t at = start + 1; at < start + length; at++)
        best = tensor_get(tensor, at) > tensor_get(tensor, best) ? at : best;
    return best;
}

static void add_rankings(Metrics *metrics, const Tensor *reference, const Tensor *actual) {
    int rank = reference->shape.rank;
    while (rank && reference->shape.dims[rank - 1] == 1) rank--;
    bool scores = dtype_is_float(reference->type);
    int64_t length = scores && rank ? reference->shape.dims[rank - 1] : 1;
    if (scores && length == 1) return;
    metrics->is_ranking = !scores ||
                          (rank == 2 && !strcasestr(metrics->name, "embed") && !strcasestr(metrics->name, "pool")) ||
                          strcasestr(metrics->name, "logit") || strcasestr(metrics->name, "prob");
    for (int64_t start = 0; start < shape_count(&reference->shape); start += length) {
        metrics->rows++;
        metrics->rows_agreeing += scores ? best_in_row(reference, start, length) == best_in_row(actual, start, length)
                                         : tensor_get_int(reference, start) == tensor_get_int(actual, start);
    }
}

void metrics_add(Metrics *metrics, const Tensor *reference, const Tensor *actual, const Limits *limits) {
    int64_t count = shape_count(&reference->shape);
    if (!shape_equal(&reference->shape, &actual->shape) ||
        (reference->type == TYPE_SEQUENCE) != (actual->type == TYPE_SEQUENCE)) {
        metrics->elements += MAX(count, 1);
        metrics->lost += MAX(count, 1);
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

bool metrics_add_all(MetricsList *list, const Tensors *reference, const Tensors *actual, const Limits *limits,
                     Arena *arena, Error *error) {
    for (int i = 0; i < reference->count; i++) {
        const char *name = reference->items[i].name;
        const Tensor *counterpart = i < actual->count && !strcmp(actual->items[i].name, name)
                                        ? &actual->items[i].tensor
                                        : tensors_find(actual, name);
        if (!counterpart) return FAIL(error, "the second model has no output \"%s\"", name);
        if (i == list->count) PUSH(arena, *list, (Metrics){arena_strdup(arena, name)});
        metrics_add(&list->items[i], &reference->items[i].tensor, counterpart, limits);
    }
    return true;
}

double metrics_error(const Metrics *metrics) {
    return metrics->lost ? INFINITY
                         : sqrt(metrics->error_squares / (metrics->reference_squares ? metrics->reference_squares : 1));
}

double metrics_cosine(const Metrics *metrics) {
    double norms = sqrt(metrics->reference_squares * metrics->own_squares);
    return metrics->lost ? 0 : !metrics->error_squares ? 1 : norms ? metrics->products / norms : 0;
}

static double agreement(const Metrics *metrics) {
    return metrics->rows ? (double)metrics->rows_agreeing / (double)metrics->rows : metrics->lost ? 0 : NAN;
}

double metrics_top1(const Metrics *metrics) {
    return metrics->is_ranking ? agreement(metrics) : NAN;
}

double worst_error(const MetricsList *list) {
    double worst = 0;
    for (int i = 0; i < list->count; i++) worst = fmax(worst, metrics_error(&list->items[i]));
    return worst;
}

bool limits_given(const Limits *limits) {
    return !isnan(limits->max_error) || !isnan(limits->min_top1) || !isnan(limits->min_cosine) ||
           is_elementwise(limits);
}

const char *limits_missed(const Limits *limits, const MetricsList *list, Arena *arena) {
    bool has_ranking = false;
    for (int i = 0; i < list->count; i++) has_ranking |= list->items[i].is_ranking;
    for (int i = 0; i < list->count && limits_given(limits); i++) {
        const Metrics *metrics = &list->items[i];
        /* If the user asks for top-1 agreement, some output is a ranking, whatever it looks like. */
        double top1 = has_ranking ? metrics_top1(metrics) : agreement(metrics),
               outside = (double)metrics->outside_tolerance / (double)MAX(metrics->elements, 1);
        if (metrics->lost)
            return arena_printf(arena, "output \"%s\" differs in shape, or in what is finite", metrics->name);
        if (metrics_error(metrics) > limits->max_error)
            return arena_printf(arena, "output \"%s\" has an error of %.3g, above --max-error %g", metrics->name,
                                metrics_error(metrics), limits->max_error);
        if (metrics_cosine(metrics) < limits->min_cosine)
            return arena_printf(arena, "output \"%s\" has a cosine of %.7f, below --min-cosine %g", metrics->name,
                                metrics_cosine(metrics), limits->min_cosine);
        if (top1 < limits->min_top1)
            return arena_printf(arena, "output \"%s\" has a top-1 agreement of %.4f, below --min-top1 %g",
                                metrics->name, top1, limits->min_top1);
        if (is_elementwise(limits) && outside > fmax(limits->etol, 0))
            return arena_printf(arena, "output \"%s\" has %.3g of its elements outside the tolerance, above --etol %g",
                                metrics->name, outside, fmax(limits->etol, 0));
    }
    return NULL;
}
