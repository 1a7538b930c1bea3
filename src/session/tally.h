/* The work that each node really does, counted while a model runs. */
#pragma once

#include "passes/amp.h"
#include "runtime/runtime.h"

typedef struct {
    double work, elements; /* multiply-adds, and what it computes */
} NodeWork;

/* A zeroed Tally is empty. It holds for all copies of the model, and is right for runs without fusion. */
typedef struct {
    Table by_origin;
    Arena arena;
} Tally;

void tally_add(Tally *tally, const StepInfos *steps);
NodeWork tally_of(const Tally *tally, const Node *node);
/* Puts the counts, over this many samples, in place of the rewrite's estimates. */
void tally_apply(const Tally *tally, int samples, Rewrite *rewrite);
