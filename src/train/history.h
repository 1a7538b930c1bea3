/* The scores of each epoch, as they come and in the report. */
#pragma once

#include "session/job.h"

typedef struct {
    double loss, accuracy; /* the latter is NAN for mean squared error */
} Score;

typedef struct {
    int number; /* from 1 */
    Score training;
    Score validation; /* NAN without a validation set */
    double median_step_seconds;
} Epoch;

typedef struct {
    int planned; /* epochs */
    bool validates;
    LIST(Epoch) epochs;
} History;

const char *score_describe(Score score, Arena *arena);
const char *history_describe(const History *history, const Epoch *epoch, Arena *arena);
void history_write(const History *history, Report *report, Arena *arena);
