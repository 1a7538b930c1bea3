/* The errors of a model's outputs, as a table and as JSON. */
#pragma once

#include "accuracy/metrics.h"
#include "session/document.h"

void metrics_print(FILE *out, const MetricsList *list);
json_t *metrics_json(const MetricsList *list, Arena *arena);
