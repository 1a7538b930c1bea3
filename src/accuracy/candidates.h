/* What the tuner may pin, in the order in which it should. */
#pragma once

#include "accuracy/study.h"

typedef struct {
    Strings labels; /* of its nodes */
    double gain;    /* squared error that it removes, as estimated */
    double cost;    /* time that it loses, in multiply-adds */
    const char *reason;
} Candidate;
typedef LIST(Candidate) Candidates;

/* Each product with the light nodes around it, and each connected region of light nodes, by gain over cost. Together
 * they hold every lowered node. */
Candidates rank_candidates(const Study *study, const Rewrite *rewrite, Arena *arena);
