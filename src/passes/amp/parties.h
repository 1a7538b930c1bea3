/* The parties to a tensor, between which it may need a cast. */
#pragma once

#include "passes/amp/internal.h"

/* Its producer or a reader. The decision is NULL for an input or an output. */
typedef struct {
    Decision *decision;
    Precision precision;
} Party;
typedef LIST(Party) Parties;

/* Constants are converted offline, and cost nothing. */
static inline bool value_may_need_cast(Value *value) {
    return value->type == TYPE_F32 && !value_source_weight(value);
}

/* Replaces the list. The producer comes first. */
void parties_list(Pass *pass, const Value *value, Parties *parties);
