/* Emitting a step that is repeated along the first axis of some sequences. */
#pragma once

#include "ops/emit.h"

enum { MOST_STATES = 2, MOST_SEQUENCES = 5, MOST_COLLECTED = 2 };

typedef struct {
    Value *states[MOST_STATES];       /* before the first step; afterwards, after the last */
    Value *sequences[MOST_SEQUENCES]; /* any but the first may be NULL */
    Value *collected[MOST_COLLECTED]; /* afterwards: what the steps gave, along a new first axis */
    bool backward;
    /* Replaces the states. It must emit all that it reads of weights itself, so that they are weights in a body too. */
    void (*step)(Emitter *emitter, const void *context, Value **states, Value *const *items, Value **given);
    const void *context;
} Recurrence;

/* A few steps are unrolled, and so are all where gradients are needed. More become a Scan, which holds for any
 * number of them. */
void emit_recurrence(Emitter *emitter, Recurrence *recurrence);
