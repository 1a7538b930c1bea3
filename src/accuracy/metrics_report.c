/* A row for each output. */
#include "accuracy/metrics_report.h"

#include <inttypes.h>
#include <string.h>

void metrics_print(FILE *out, const MetricsList *list) {
    int width = (int)strlen("output");
    for (int i = 0; i < list->count; i++) width = MAX(width, (int)strlen(list->items[i].name));
    document_line(out, "%-*s  %11s  %13s  %9s  %6s  %5s  %5s", width, "output", "relative L2", "largest error",
                  "cosine", "top-1", "NaN", "inf");
    for (int i = 0; i < list->count; i++) {
        const Metrics *metrics = &list->items[i];
        char top1[16] = "-";
        if (!isnan(metrics_top1(metrics))) snprintf(top1, sizeof top1, "%.1f%%", 100 * metrics_top1(metrics));
        document_line(out, "%-*s  %11.2e  %13.2e  %9.7f  %6s  %5" PRId64 "  %5" PRId64, width, metrics->name,
                      metrics_error(metrics), metrics->largest_error, metrics_cosine(metrics), top1, metrics->nans,
                      metrics->infinities);
    }
}

static json_t *output_json(const Metrics *metrics, Arena *arena) {
    json_t *json = json_object();
    json_put(json, "name", json_name(metrics->name, arena));
    json_put(json, "relative_l2", json_finite(metrics_error(metrics)));
    json_put(json, "max_error", json_finite(metrics->largest_error));
    json_put(json, "cosine", json_finite(metrics_cosine(metrics)));
    json_put(json, "top1", json_finite(metrics_top1(metrics)));
    json_put(json, "nan", json_integer(metrics->nans));
    json_put(json, "inf", json_integer(metrics->infinities));
    json_put(json, "outside_tolerance",
             json_real((double)metrics->outside_tolerance / (double)MAX(metrics->elements, 1)));
    return json;
}

json_t *metrics_json(const MetricsList *list, Arena *arena) {
    json_t *outputs = json_array();
    for (int i = 0; i < list->count; i++) json_array_append_new(outputs, output_json(&list->items[i], arena));
    return outputs;
}
