/* The mixed-precision pass: it decides, then applies, and keeps the reason for everything. docs/rules.md has the rules.
 */
#pragma once

#include "ir/policy.h"
#include "ops/schema.h"
#include "passes/passes.h"

typedef enum {
    PRECISION_OTHER, /* the node computes on no fp32 tensor */
    PRECISION_FP32,
    PRECISION_LOW,
    PRECISION_GRAY, /* only while deciding */
    PRECISION_COUNT
} Precision;

/* In order of precedence. */
typedef enum {
    RULE_LEGALITY,
    RULE_NAME,
    RULE_GUARD,
    RULE_USER_LIST,
    RULE_PROTECTION,
    RULE_DEFAULT_LIST,
    RULE_GRAY
} Rule;

/* It goes before every rule but legality. */
typedef struct Ruling {
    Precision precision;
    const char *reason;
} Ruling;

typedef struct Decision {
    Node *node; /* may since have been removed */
    const char *label, *scope;
    Precision precision;
    Rule rule;
    const char *reason;
    const char *protection;         /* its name, if that is the rule */
    const struct Decision *because; /* the next link of the chain, or NULL */
    double work;                    /* multiply-adds, over all calls of its function */
    double terms;                   /* in each sum of a product; 0 if that is unknown */
    bool is_unproven;               /* a product that nothing shows to stay within the low format's range */
    bool is_spared;                 /* it is fp32 by a protection that did not move its neighbours */
    bool is_table;                  /* it looks up rows of a large weight */

    /* What the node would look like in the low format. */
    const Schema *schema; /* NULL if it cannot be demoted */
    unsigned variables;   /* bit i: type variable i becomes the low format */
    int opset;            /* that it needs, or would need */
} Decision;

typedef struct {
    const char *tensor, *result;
    DType from, to;
    bool offline; /* a weight, converted when it is written or packed */
    double bytes; /* of the tensor in fp32 */
    const Decision *producer;
    LIST(const Decision *) readers;
    bool for_output;
    const char *reason;
} Cast;

/* A power of two that keeps a product within the low format's range. */
typedef struct {
    const char *product;          /* its label */
    int exponents[2];             /* for its two factors; the result has their sum */
    const char *reason, *undoing; /* the latter is NULL if the result is as it was */
} Rescaling;

typedef enum { MEANS_FROM_GRAPH, MEANS_FROM_BLANK_INPUT, MEANS_FROM_SAMPLES } MeansSource;

/* What was done to the constant that a product adds to its sums. */
typedef struct {
    const char *product; /* its label */
    const char *reason;
    const Means *means; /* NULL, or those that it rests on */
    MeansSource source;
    bool centres; /* they are subtracted before the tensor is rounded */
} Correction;

typedef struct {
    int count;
    double bytes;
} CastTotal;

typedef enum { WORK_FROM_SHAPES, WORK_AT_TYPICAL_SIZES, WORK_GUESSED, WORK_COUNTED } WorkSource;

typedef struct {
    Arena arena;
    const FloatFormat *format; /* the low one */
    bool to_fp32;              /* nothing is demoted, and `format` says nothing */
    bool weights_only;         /* a demoted node has its weights in the low format, and computes in fp32 */
    bool is_calibrated;        /* by the peaks of its tensors on samples */
    int widened;               /* the tensors that came in another 16-bit format */
    LIST(Rescaling) rescalings;
    LIST(Correction) corrections;
    LIST(Decision) decisions; /* in the order of model_nodes */
    Decision **by_node;       /* by id; NULL for a sink */
    int node_ids;
    bool *low_io; /* by value id */
    LIST(Cast) casts;
    Strings warnings;
    CastTotal placed, by_follow_rule;
    int opset_before, opset_after;
    bool is_standardized; /* the decisions speak of the nodes that model_standardize leaves */
    double work, low_work, work_lost_to_opset;
    double weight_bytes_before, weight_bytes_after;
    bool sizes_guessed;
    WorkSource work_source;
} Rewrite;

typedef struct {
    bool master_weights; /* cast weights by nodes, so that gradients reach the fp32 ones */
    bool simulate;       /* write fp32 nodes between rounding casts */
    bool decides_only;   /* insert no casts */
} RewriteOptions;

/* Rewrites an inferred model in place. `rewrite` is to be freed whether or not this succeeds. */
bool amp_rewrite(Model *model, const Policy *policy, RewriteOptions options, Rewrite *rewrite, Error *error);

/* What a rewrite does before it decides, which gives the tensors that a policy speaks of. It counts those that it
 * has widened. */
bool amp_prepare(Model *model, const Policy *policy, int *widened, Error *error);
/* A measured tensor is in range if it could be so many times as large. */
enum { HEADROOM = 8 };
/* Whether a rewrite by this policy has any use for the peaks of its tensors. */
bool amp_uses_peaks(const Policy *policy);
/* The same for their means. */
bool amp_uses_means(const Policy *policy);
/* By value id, the channels whose means it has a use for. A count of 0 stands for none, and there are no values. */
Means *amp_wanted_means(const Model *model, Arena *arena);
/* Totals the decisions' work, again if that has been counted since. */
void rewrite_total_work(Rewrite *rewrite);
void rewrite_free(Rewrite *rewrite);

const char *precision_name(const Rewrite *rewrite, Precision precision);
const char *rule_name(Rule rule);
/* NULL for a node that the pass added, and for a sink. */
static inline Decision *decision_of(const Rewrite *rewrite, const Node *node) {
    return node && node->id < rewrite->node_ids ? rewrite->by_node[node->id] : NULL;
}
/* Whether the pass made the node the low format, as opposed to finding it so. */
static inline bool decision_demotes(const Decision *decision) {
    return decision && decision->precision == PRECISION_LOW && decision->schema;
}
/* Whether that input or output becomes the low format when the node does. */
bool decision_covers_input(const Decision *decision, int slot);
bool decision_covers_output(const Decision *decision, int slot);
