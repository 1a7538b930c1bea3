/* Which of a model's constants are weights, and making them inputs so that they have gradients. */
#pragma once

#include "ir/graph.h"

/* The float initializers of the main graph on which no shape depends. With `trainable`, also leaves out scalars and
 * statistics, such as a batch norm's mean. */
Values find_weights(const Model *model, bool trainable, Arena *arena);
/* Makes a weight an input whose default it is, and returns its place among the inputs. */
int expose_weight(Value *weight);
/* Its contents in its own type. */
bool read_weight(const Value *weight, Arena *arena, Tensor *tensor, Error *error);
