/* The weights that a schedule asks for. */
#pragma once

#include "runtime/schedule.h"

/* Computes a fixed value that does not lie in the file as it is: dense, in its type, and somewhere in `buffer`. */
typedef bool Materializer(const Value *value, KernelTarget target, Pages *buffer, const void **data, Error *error);
/* For a constant, which may be stored in fp32 and meant in fewer bits. */
Materializer constant_materialize;
/* For that, and for the result of any nodes on constants. */
Materializer fixed_materialize;

/* Finds each in the store, or makes it. The store is locked while `materialize` runs. */
bool schedule_get_weights(Schedule *schedule, WeightStore *store, Materializer *materialize, KernelTarget target,
                          Error *error);
