/* The gradients of a model's outputs with respect to its inputs and weights. */
#pragma once

#include "driver/runner.h"
#include "passes/execution.h"

/* Changes the model, whose weights become inputs. `output_gradients` is keyed by output name: an output that it
 * lacks has a gradient of zero, and if it is NULL all have ones. The results are keyed by input and weight name,
 * and last until the caller closes `runner`. */
bool compute_gradients(Model *model, Samples *samples, const Tensors *output_gradients, RunOptions options,
                       Runner *runner, Arena *arena, Tensors *gradients, Error *error);

/* For a RunOptions transform: differentiates from the values that have a gradient to `targets`, and appends the
 * targets' gradients, in fp32 or f64, to the graph's outputs. */
bool append_gradients(Graph *graph, Node *last, const Values *targets, Gradients *gradients, Error *error);
