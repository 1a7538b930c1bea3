/* Which of a model's constants are weights, and making them inputs so that they have gradients. */
#pragma once

#include "base/random.h"
#include "ir/graph.h"

/* The float initializers of the main graph on which no shape depends. With `trainable`, also leaves out scalars and
 * statistics, such as a batch norm's mean. */
Values model_find_weights(const Model *model, bool trainable, Arena *arena);
/* Makes a weight an input whose default it is, and returns its place among the inputs. */
int weight_expose(Value *weight);
/* Its contents in its own type. */
bool weight_read(const Value *weight, Arena *arena, Tensor *tensor, Error *error);
/* He's initialisation for the weights of products; their biases start at zero, and other vectors stay as they are. */
void weight_reinitialize(const Value *value, const Tensor *weight, Random *random);
