/* What is true of a graph, whatever the policy. Protections read these, and nothing that another protection has done.
 */
#pragma once

#include "passes/amp/flow.h"
#include "passes/amp/internal.h"

/* How large a tensor's elements can be. */
typedef struct {
    double bound; /* for any inputs, by interval analysis; or INFINITY */
    /* The peak of a constant, or on the samples. Else a guess for inputs of size 1, which is 1 unless some constant on
     * the way is extreme. */
    double likely;
    bool is_measured;
} Magnitude;

struct Facts {
    const Rewrite *rewrite; /* for the terms of its products */
    Nodes nodes;
    Flow flow;
    bool *fixed;         /* by value id: its elements depend on constants alone */
    Flood positions;     /* positions, sizes and running sums, and the arithmetic on them */
    Flood features;      /* what a convolution or matrix product has made, and all that follows */
    Flood deep_features; /* what lies behind two products or more */

    /* Of the norms that are spelled out in single ops, by node id. */
    const Node **norm_of;  /* NULL, or the sum of squares of the norm that the node is part of */
    bool *normalizes;      /* the data meets its statistics here */
    Magnitude *magnitudes; /* by value id; NULL unless the low format has a short range */
};

/* `facts` must not move afterwards. */
void facts_find(Facts *facts, Pass *pass, Arena *arena);
/* The part of that which fills `norm_of` and `normalizes`. */
void facts_find_norms(Facts *facts);
/* And the part which fills `magnitudes`. */
void facts_find_magnitudes(Facts *facts, Pass *pass);

/* Whether a float is made of positions, or of nothing that a product has learned. */
bool facts_is_positional(const Facts *facts, const Value *value);
/* Whether a value is a float that depends on the inputs. Takes NULL too. */
bool facts_is_data(const Facts *facts, const Value *value);
/* The terms in each sum of a product; 0 for another node, or if that is unknown. */
double facts_count_terms(const Facts *facts, const Node *node);
/* Whether a node is a product with as few terms as a point has coordinates. */
bool facts_has_few_terms(const Facts *facts, const Node *node);

static inline bool value_is_integer(const Value *value) {
    return dtype_size(value->type) && !dtype_is_float(value->type) && value->type != TYPE_BOOL;
}
