/* What the tuner may pin, in the order in which it should. */
#pragma once

#include "accuracy/node_errors.h"

typedef struct {
    Strings labels;  /* of its nodes */
    double gain;     /* squared error that it removes, as estimated */
    double cost;     /* time that it loses, in multiply-adds */
    bool is_local;   /* no gradient reaches it, so its gain is only the error at its own results */
    bool sets_sizes; /* the sizes of later tensors depend on its results */
    bool is_urgent;  /* it goes before all that are not */
    const char *reason;
} Candidate;
typedef LIST(Candidate) Candidates;

/* Each product with the light nodes around it, and each connected region of light nodes, in the order of the graph.
 * Together they hold every demoted node. */
Candidates candidates_find(const NodeErrors *errors, const Rewrite *rewrite, const Tally *tally, Arena *arena);
/* For outputs whose shapes differ from fp32's. No error shows how near a size is to changing, so the candidates that
 * set sizes become urgent; and one, if they are the lesser part of the cost. */
void candidates_put_sizes_first(Candidates *candidates, Arena *arena);
/* By gain over cost. */
void candidates_rank(Candidates *candidates);
double candidates_cost(const Candidates *candidates, int from, int to);
