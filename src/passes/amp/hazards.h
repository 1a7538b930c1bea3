/* The protections: each finds one hazard of bf16 by floods over the dataflow. They know ops by their traits, and so
 * catch any spelling. */
#pragma once

#include "passes/amp/flow.h"
#include "passes/amp/internal.h"

typedef struct {
    Pass *pass;
    Nodes nodes;
    Flow flow;
    Flood positions; /* positions, sizes and running sums, and the arithmetic on them */
    Flood features;  /* features: what a convolution or matrix product has made, and all that follows */
    Flood excluded;  /* for the use of one protection */
    Protection *protections;
    const char *name, *hazard; /* of the protection at work */
    const char **reasons;      /* by the id of its anchors */
} Hazards;

/* Fills `positions` and `features`. */
void hazards_classify(Hazards *hazards);
/* Whether a float is made of positions, or of nothing that a product has learned. */
bool hazards_is_positional(const Hazards *hazards, const Value *value);
/* Keeps the node in fp32 for the protection at work. `anchor` is the node at which the hazard shows. */
void hazards_protect(Hazards *hazards, const Node *node, const Node *anchor);

void protect_index(Hazards *hazards);
void protect_angle(Hazards *hazards);
void protect_range(Hazards *hazards);
void protect_norm(Hazards *hazards);
void protect_tail(Hazards *hazards);

static inline bool value_is_integer(const Value *value) {
    return dtype_size(value->type) && !dtype_is_float(value->type) && value->type != TYPE_BOOL;
}
