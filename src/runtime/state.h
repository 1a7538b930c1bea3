/* What a context carries from the outputs of one run to the inputs of the next. */
#pragma once

#include "runtime/schedule.h"

typedef struct {
    int output, input;
    bool filled;
    DType type;    /* as the model has it */
    Layout layout; /* as it lies in `pages`; if it grows in place, that is not dense, and may be in bf16 */
    Pages pages;

    /* Until its commit, a run changes none of the numbers that those hold. */
    Pages moved; /* the run's input, where the plan wants it otherwise than it lay */
    Pages spare; /* a copy of the run's result */
    enum { NOWHERE, IN_PAGES, IN_MOVED, IN_SPARE } next; /* where the next state lies */
    Layout next_layout;
    Pages fetched; /* a dense copy for the caller */
} State;

typedef LIST(State) States;

/* Adds the pairs of a graph's outputs and inputs that the names, or patterns with one `*`, give. */
bool states_add(States *states, const Graph *graph, const char *output, const char *input, Arena *arena, Error *error);
void states_free(States *states);
/* NULL if the input is not carried. */
const State *states_into(const States *states, int input);
/* Whether another state comes from the same output. */
bool states_share_output(const States *states, const State *state);

/* Describes each state as its input, unless the caller has given that. A state that is not filled starts as zeros. */
bool states_describe(States *states, const Graph *graph, Tensor *inputs, Error *error);
/* Puts those inputs where, and as, a plan wants them. `appends` is NULL, or has for each input the node by which it
 * grows in that plan. */
bool states_prepare(States *states, const Node *const *appends, Tensor *inputs, KernelTarget target, Error *error);
/* Readies the results of that run to be the next states. Those that have grown in place lose their data. */
bool states_stage(States *states, const Node *const *appends, const Tensor *inputs, Tensor *results, Error *error);
void states_commit(States *states);
/* Gives such a result data again. */
bool state_fetch(State *state, Tensor *result, Error *error);
