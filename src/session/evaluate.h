/* Running a model for its outputs. */
#pragma once

#include "session/job.h"
#include "session/stepper.h"

/* On one sample or, with carried pairs, step after step. The outputs are copied into `arena`. */
bool evaluate_model(Job *job, const Model *model, const CarryOptions *carry, Arena *arena, Tensors *outputs);
