/* A verdict as a table and as JSON. */
#pragma once

#include "accuracy/verdict.h"
#include "session/document.h"

/* A row for each output, or for many like ones; then the worst sample, the noise floor and the user's metric. */
void verdict_print(FILE *out, const Verdict *verdict, Arena *arena);
/* Adds "passed", "missed", "outputs" and the scores. */
void verdict_add_to_json(const Verdict *verdict, json_t *root, Arena *arena);
/* The largest change that the jitter made; NAN if that reading was not taken. */
double verdict_noise_floor(const Verdict *verdict);
