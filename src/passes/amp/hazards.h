/* The protections: each finds one hazard of the low format by floods over the dataflow. They know ops by their traits,
 * and so catch any spelling. When they run, each node has the precision that the lists and the user's names give it. */
#pragma once

#include "passes/amp/facts.h"

typedef struct {
    Pass *pass;
    const Facts *facts;
    Protection *protections;
    const char *name, *hazard; /* of the protection at work */
    const char **reasons;      /* by the id of its anchors */
} Hazards;

/* For a FloodRule that needs to know of another flood. */
typedef struct {
    Hazards *hazards;
    Flood other;
} Search;

/* The precision that a node has so far, which may be gray. It is for the protections of the second phase alone. */
Precision hazards_precision(const Hazards *hazards, const Node *node);

/* Keeps the node in fp32 for the protection at work. `anchor` is the node at which the hazard shows. */
void hazards_protect(Hazards *hazards, const Node *node, const Node *anchor);
/* The same for the light nodes that compute the flood's values, back to the products and the fp32 nodes. */
void hazards_protect_upstream(Hazards *hazards, Flood *flood);

void protect_index(Hazards *hazards);
void protect_angle(Hazards *hazards);
void protect_length(Hazards *hazards);
void protect_range(Hazards *hazards);
void protect_norm(Hazards *hazards);
void protect_tail(Hazards *hazards);
void protect_quantized(Hazards *hazards);
void protect_geometry(Hazards *hazards);
void protect_choice(Hazards *hazards);
void protect_spectrum(Hazards *hazards);
void protect_offset(Hazards *hazards);
void protect_state(Hazards *hazards);
void protect_difference(Hazards *hazards);
/* For a format with a short range. */
void protect_growth(Hazards *hazards);
void protect_counts(Hazards *hazards);
void protect_epsilons(Hazards *hazards);
void protect_misfits(Hazards *hazards);
/* Sets `is_unproven` in the decisions. */
void hazards_mark_unproven(const Hazards *hazards);
