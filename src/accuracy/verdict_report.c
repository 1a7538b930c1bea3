/* The rows of a verdict. */
#include "accuracy/verdict_report.h"

#include <inttypes.h>
#include <string.h>

/* NAN if the reading was not taken. */
static double error_in(const Verdict *verdict, Reading reading, int subject) {
    const MetricsList *list = &verdict->readings[reading];
    return list->count ? metrics_error(&list->items[subject]) : NAN;
}

double verdict_noise_floor(const Verdict *verdict) {
    return verdict->readings[WITH_JITTER].count ? metrics_worst_error(&verdict->readings[WITH_JITTER]) : NAN;
}

/* Outputs whose names differ only in their numbers. */
typedef struct {
    const char *title;
    int count, worst;
} Family;

typedef LIST(Family) Rows;

static const char *without_numbers(const char *name, Arena *arena) {
    char *pattern = arena_alloc(arena, strlen(name) + 1), *end = pattern;
    while (*name) {
        size_t digits = strspn(name, "0123456789");
        *end++ = (char)(digits ? '*' : *name);
        name += MAX(digits, 1);
    }
    return pattern;
}

static Rows group_rows(const MetricsList *list, Arena *arena) {
    enum { FEWEST_GROUPED = 4 };
    Table by_pattern = {0};
    Family **families = NEW_ARRAY(arena, Family *, list->count);
    for (int i = 0; i < list->count; i++) {
        const char *pattern = without_numbers(list->items[i].name, arena);
        Family **family = (Family **)table_slot(&by_pattern, arena, pattern);
        if (!*family) *family = arena_copy(arena, &(Family){.title = pattern, .worst = i}, sizeof(Family));
        families[i] = *family;
        families[i]->count++;
        if (metrics_error(&list->items[i]) > metrics_error(&list->items[families[i]->worst])) families[i]->worst = i;
    }

    Rows rows = {0};
    for (int i = 0; i < list->count; i++) {
        const Family *family = families[i];
        const char *title = list->items[i].name;
        if (family->count >= FEWEST_GROUPED)
            title = arena_printf(arena, "%s (worst of %d)", family->title, family->count);
        if (family->count < FEWEST_GROUPED || family->worst == i)
            PUSH(arena, rows, (Family){.title = title, .worst = i});
    }
    return rows;
}

static const char *error_text(double error, Arena *arena) {
    return isnan(error) ? "-" : arena_printf(arena, "%.2e", error);
}

static void print_row(FILE *out, const Verdict *verdict, const Family *row, int width, Arena *arena) {
    const Metrics *metrics = &verdict->outputs.items[row->worst];
    if (metrics->mismatch) {
        document_line(out, "%-*s  %s", width, row->title, metrics->mismatch);
        return;
    }

    double top1 = metrics_top1(metrics);
    document_line(out, "%-*s  %10s  %11s  %13.2e  %9.7f  %6s  %5" PRId64 "  %5" PRId64, width, row->title,
                  error_text(error_in(verdict, AS_WRITTEN, row->worst), arena),
                  error_text(error_in(verdict, AS_EXECUTED, row->worst), arena), metrics->largest_error,
                  metrics_cosine(metrics), isnan(top1) ? "-" : arena_printf(arena, "%.1f%%", 100 * top1), metrics->nans,
                  metrics->infinities);
}

static void print_worst_sample(FILE *out, const MetricsList *list) {
    const Metrics *worst = list->items;
    for (int i = 1; i < list->count; i++)
        if (list->items[i].worst_sample_error > worst->worst_sample_error) worst = &list->items[i];
    document_line(out, "worst sample: %s, with an error of %.2e in \"%s\"", worst->worst_sample,
                  worst->worst_sample_error, worst->name);
}

void verdict_print(FILE *out, const Verdict *verdict, Arena *arena) {
    Rows rows = group_rows(&verdict->outputs, arena);
    int width = (int)strlen("relative L2 of");
    for (int i = 0; i < rows.count; i++) width = MAX(width, (int)strlen(rows.items[i].title));
    document_line(out, "%-*s  %10s  %11s  %13s  %9s  %6s  %5s  %5s", width, "relative L2 of", "as written",
                  "as executed", "largest error", "cosine", "top-1", "NaN", "inf");
    for (int i = 0; i < rows.count; i++) print_row(out, verdict, &rows.items[i], width, arena);

    if (verdict->samples > 1 && rows.count) print_worst_sample(out, &verdict->outputs);
    if (verdict_noise_floor(verdict) > 0)
        document_line(out, "noise floor: %.2e, the change in fp32 when its inputs move by one rounding",
                      verdict_noise_floor(verdict));
    if (!isnan(verdict->reference_score))
        document_line(out, "metric: %.6g, and %.6g in fp32", verdict->score, verdict->reference_score);
}

static json_t *output_json(const Verdict *verdict, int subject, Arena *arena) {
    const Metrics *metrics = &verdict->outputs.items[subject];
    json_t *json = json_object();
    json_put(json, "name", json_name(metrics->name, arena));
    json_put(json, "relative_l2", json_finite(metrics_error(metrics)));
    json_put(json, "as_written", json_finite(error_in(verdict, AS_WRITTEN, subject)));
    json_put(json, "as_executed", json_finite(error_in(verdict, AS_EXECUTED, subject)));
    json_put(json, "noise_floor", json_finite(error_in(verdict, WITH_JITTER, subject)));
    json_put(json, "worst_sample", json_name(metrics->worst_sample, arena));
    json_put(json, "worst_sample_error", json_finite(metrics->worst_sample_error));
    json_put(json, "shapes_differ", json_name(metrics->mismatch, arena));
    json_put(json, "max_error", json_finite(metrics->largest_error));
    json_put(json, "cosine", json_finite(metrics_cosine(metrics)));
    json_put(json, "top1", json_finite(metrics_top1(metrics)));
    json_put(json, "nan", json_integer(metrics->nans));
    json_put(json, "inf", json_integer(metrics->infinities));
    json_put(json, "outside_tolerance", json_real(metrics_figures(metrics).outside));
    return json;
}

void verdict_add_to_json(const Verdict *verdict, json_t *root, Arena *arena) {
    json_t *outputs = json_array();
    for (int i = 0; i < verdict->outputs.count; i++) json_array_append_new(outputs, output_json(verdict, i, arena));
    json_put(root, "passed", json_boolean(!verdict->missed));
    json_put(root, "missed", json_name(verdict->missed, arena));
    json_put(root, "outputs", outputs);
    json_put(root, "score", json_finite(verdict->score));
    json_put(root, "reference_score", json_finite(verdict->reference_score));
}
