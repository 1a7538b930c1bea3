/* The ranges that a model's tensors take on samples: to calibrate a rewrite, and to judge a file's headroom. */
#pragma once

#include "ir/policy.h"
#include "ops/meter.h"
#include "session/job.h"

typedef struct {
    const Value *value; /* of the model that was measured */
    Meter meter;
} Gauged;

typedef LIST(Gauged) Ranges;

/* Of each tensor of that type that is no constant, in graph order, with every rounding. `carry` may be NULL. */
bool ranges_measure(Job *job, const Model *model, DType type, SampleSet set, const CarryOptions *carry, Ranges *ranges);

/* Gives the policy the peaks or the means on these samples, if it has a use for them and has none yet. If the result
 * `is_judged` on the same samples it gets no means, which would flatter it. */
bool ranges_calibrate(Job *job, const Model *model, SampleSet set, const CarryOptions *carry, bool is_judged,
                      Policy *policy);

/* The first tensor that is infinite or NaN though what it is made of was not; or NULL. */
const Gauged *ranges_first_overflow(const Ranges *ranges, Arena *scratch);
/* How many times as large it could be: 0 if it has overflowed, and INFINITY if it is all zeros. */
double ranges_headroom(const Gauged *gauged);
