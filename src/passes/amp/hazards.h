/* The protections: each finds one hazard of bf16 by floods over the dataflow. They know ops by their traits, and so
 * catch any spelling. When they run, each node has the precision that the lists and the user's names give it. */
#pragma once

#include "passes/amp/flow.h"
#include "passes/amp/internal.h"

typedef struct {
    Pass *pass;
    Nodes nodes;
    Flow flow;
    bool *fixed;      /* by value id: its elements depend on constants alone */
    Flood positions;  /* positions, sizes and running sums, and the arithmetic on them */
    Flood features;   /* what a convolution or matrix product has made, and all that follows */
    bool *normalizes; /* by node id: in a norm that is spelled out, the data meets its statistics here */
    Flood excluded;   /* for the use of one protection */
    Protection *protections;

    const char *name, *hazard; /* of the protection at work */
    const char **reasons;      /* by the id of its anchors */
} Hazards;

/* Fills `fixed`, `positions` and `features`. */
void hazards_classify(Hazards *hazards);
/* Whether a float is made of positions, or of nothing that a product has learned. */
bool hazards_is_positional(const Hazards *hazards, const Value *value);
/* Whether a value is a float that depends on the inputs. Takes NULL too. */
bool hazards_is_data(const Hazards *hazards, const Value *value);
/* The terms in each sum of a product; 0 for another node, or if that is unknown. */
double hazards_count_terms(const Hazards *hazards, const Node *node);
/* Whether a node is a product with as few terms as a point has coordinates. */
bool hazards_has_few_terms(const Hazards *hazards, const Node *node);

/* The precision that a node has so far, which may be gray. */
Precision hazards_precision(const Hazards *hazards, const Node *node);

/* Keeps the node in fp32 for the protection at work. `anchor` is the node at which the hazard shows. */
void hazards_protect(Hazards *hazards, const Node *node, const Node *anchor);
/* The same for the light nodes that compute the flood's values, back to the products and the fp32 nodes. */
void hazards_protect_upstream(Hazards *hazards, Flood *flood);

void protect_index(Hazards *hazards);
void protect_angle(Hazards *hazards);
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

/* The node that makes a value, looking through casts and reshapes; or NULL. */
const Node *value_arithmetic_behind(const Value *value);
/* Takes NULL too. */
bool node_squares(const Node *node);

static inline bool value_is_integer(const Value *value) {
    return dtype_size(value->type) && !dtype_is_float(value->type) && value->type != TYPE_BOOL;
}
