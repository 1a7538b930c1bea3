/* A comparison as JSON, and as one self-contained web page. */
#pragma once

#include "accuracy/study.h"
#include "driver/json.h"

typedef struct {
    const char *model, *against, *samples;
    const MetricsList *outputs;
    const Limits *limits;
    const Study *study; /* NULL without the nodes */
} Comparison;

/* The option that would keep the worst node, and the light ones around it, in fp32; or NULL. */
const char *pin_suggestion(const Study *study, Arena *arena);
json_t *metrics_json(const MetricsList *list, Arena *arena);
json_t *comparison_json(const Comparison *comparison, Arena *arena);
bool report_write(const Comparison *comparison, const char *path, Error *error);
