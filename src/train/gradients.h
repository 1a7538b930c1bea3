/* The gradients of a model's outputs with respect to its inputs and weights. */
#pragma once

#include "passes/execution.h"
#include "session/job.h"

/* Changes the model, whose weights become inputs. `output_gradients` is keyed by output name: an output that it
 * lacks has a gradient of zero, and if it is NULL all have ones. The results are keyed by input and weight name,
 * and copied into `arena`. */
bool gradients_compute(Job *job, Model *model, const Tensors *output_gradients, Arena *arena, Tensors *gradients);

/* For a RunOptions transform: differentiates from the values that have a gradient to `targets`, and appends the
 * targets' gradients, in fp32 or f64, to the graph's outputs. */
bool gradients_append(Graph *graph, Node *last, const Values *targets, Gradients *gradients, Error *error);
