/* What the tuner may pin, in the order in which it should. */
#pragma once

#include "accuracy/node_errors.h"

typedef struct {
    Strings labels; /* of its nodes */
    double gain;    /* squared error that it removes, as estimated */
    double cost;    /* time that it loses, in multiply-adds */
    const char *reason;
} Candidate;
typedef LIST(Candidate) Candidates;

/* Each product with the light nodes around it, and each connected region of light nodes, by gain over cost. Together
 * they hold every demoted node. */
Candidates candidates_rank(const NodeErrors *errors, const Rewrite *rewrite, Arena *arena);
