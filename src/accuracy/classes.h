/* Which axis of an output holds its classes. */
#pragma once

#include "accuracy/metrics.h"
#include "ir/graph.h"

/* Of an output of an inferred model. It asks the nodes that make it. */
Classes classes_find(const Value *output);
