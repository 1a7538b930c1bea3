/* Finding the policy that meets the limits and gives up the least speed. */
#pragma once

#include "accuracy/node_errors.h"
#include "accuracy/trial.h"

typedef struct {
    const Policy *policy; /* to start from */
    const Criteria *criteria;
    double max_cost;   /* the share of the speed that may be lost; or NAN */
    double time_limit; /* seconds; 0 for none */
} TuneOptions;

typedef struct {
    int pinned_nodes, policies_tried;
    double cost; /* the share of the speed that the result loses, by the model of costs */
    Trial start; /* the given policy, on the tuning samples */
    Trial best;  /* the result, on the held-out samples if there are any; see `missed` */
    int passes;  /* forward or backward, over the samples */
    int tuned_on, held_out, held_out_runs;
    bool by_rows; /* those count the rows of one batch, and not files */
    bool out_of_time;
} Tuning;

/* Fails only on errors; a limit that cannot be met shows in the report. `tuned` gets the given policy and the pins. */
bool tune_policy(Job *job, const Model *model, const TuneOptions *options, Policy *tuned);

void tuning_write(const Tuning *tuning, const TuneOptions *options, Job *job);
