/* What a model computes and moves, as far as that can be told without a run. */
#pragma once

#include "ops/op.h"

typedef struct {
    double work;  /* multiply-adds, over all calls of its function */
    double terms; /* in each sum of a product; 0 if that is unknown */
} NodeWork;

/* By node id. `is_guess` is set if some of it does not follow from the inputs' shapes. */
NodeWork *estimate_work(const Model *model, Arena *arena, bool *is_guess);
/* By value id. Where a shape is unknown, they are as many as the largest operand has. */
double *estimate_elements(const Model *model, Arena *arena);
