/* Which keys a block of queries needs, by its masks. */
#pragma once

#include "kernels/attention.h"

typedef struct {
    Range seen;  /* the masks put all other keys `depth` below the best of each query */
    Range clear; /* they do nothing to these */
    float depth;
} Reach;

/* The blocks of queries whose masks differ. */
typedef struct {
    int64_t batches, blocks; /* both 0 if masks are not surveyed */
} Survey;

/* For a kernel that has taken its masks, and cuts the queries of each head into so many blocks. */
Survey survey_plan(const Kernel *kernel, int64_t blocks);
/* Of the kernel's scratch, at whose start the findings go; and of each thread's. */
size_t survey_size(Survey survey);
size_t survey_thread_size(const Kernel *kernel);
void survey_run(const Call *call, Survey survey);

/* `queries` are those of the block. */
Reach attention_reach(const Call *call, Survey survey, int64_t head, int64_t block, Range queries);

/* Whether leaving out the unseen keys changes no bit, if no score is larger than `bound` and all values are finite.
 * A weight more than 104 below the largest is zero in fp32. */
static inline bool reach_holds(const Reach *reach, float bound) {
    return bound < 0x1p100F && reach->depth > 2 * bound + 104;
}
