/* The stages of the mixed-precision pass. */
#pragma once

#include "base/text.h"
#include "ops/infer.h"
#include "passes/amp.h"

typedef struct Facts Facts;

typedef struct {
    Model *model;
    const Policy *policy;
    Rewrite *rewrite;
    Arena *arena; /* the rewrite's, for what outlives the pass */
    Arena scratch;
    Values values;
    const Facts *facts;      /* of the model as it was last decided on */
    int ceiling;             /* the highest opset that the model may be raised to */
    const char *why_ceiling; /* if that is below HIGHEST_RAISED_OPSET */
    Table peaks;             /* doubles, by the names of the tensors that were measured */
    Table weight_sizes;      /* of the constants that have been read, by their addresses */
    bool will_rescale;       /* so a product that is measured to be out of range is not yet given up */
    bool is_for_gradients;
    Error *error;
} Pass;

/* What the policy's names say of one node. */
typedef struct {
    const PolicyRule *pinned;  /* by --fp32-vars, --fp32-nodes or --fp32-scope */
    const char *pinned_tensor; /* that matched --fp32-vars */
    const PolicyRule *listed;  /* by --bf16-nodes, --bf16-ops or --fp32-ops */
    bool guarded;
} Requests;

/* Gives Requests by node id, and fills rewrite->low_io. Fails if a name matches nothing. */
bool amp_match(Pass *pass, Requests **requests, bool *has_guards);

/* The ONNX op types that a rule's name stands for, in ONNX's, Paddle's or MXNet's spelling. If there are none,
 * `nearest` is the closest. */
Strings amp_op_types_named(Pass *pass, const char *name, Nearest *nearest);

/* Sets a decision's schema, variables and opset; or its precision and reason, if the node cannot be demoted. */
void amp_check_legality(const Pass *pass, Decision *decision);

typedef struct {
    const char *name, *reason;
    const Node *anchor; /* the node at which the hazard shows */
} Protection;

/* By node id; `name` is NULL where no protection applies. */
Protection *amp_protect(Pass *pass, const Facts *facts);
/* Whether the policy asks for what is done about the few bits of bf16: the last protections, and the corrections. */
bool amp_refines(const Policy *policy);
/* After the cut, gives back to fp32 what is as fast there. */
void amp_spare(Pass *pass);

/* As many as a point in space has homogeneous coordinates. */
enum { FEW_TERMS = 4 };

/* Gives each decision its multiply-adds, and the terms of its sums. */
void amp_estimate_work(Pass *pass);
bool amp_decide(Pass *pass);
/* Places the gray nodes, and totals the casts of both placements. */
void amp_place_gray(Pass *pass);
/* Gives the gray nodes that the cut has placed their reasons. */
void amp_explain_cut(Pass *pass);
void amp_apply(Pass *pass, bool master_weights);
/* Follows amp_apply, and takes out of the products' results what rounding adds to them on average. */
void amp_correct(Pass *pass);
/* Removes those of the constants, and of the Identities of constants, that nothing reads any more. */
void amp_drop_unread(Pass *pass, const Values *values);

/* Scales each demoted product that is measured to leave the range. False if there is none; else the decisions are void.
 */
bool amp_rescale(Pass *pass);

/* Leaves in the low format only the nodes whose weights can be. */
void amp_decide_weights_only(Pass *pass);
void amp_apply_weights_only(Pass *pass, bool master_weights);
Rounding amp_rounding(const Pass *pass);
/* A fresh name for a tensor's copy in that type. */
const char *amp_cast_name(Model *model, const char *name, DType type);

/* Whether the reader takes the value in either precision, as Shape does. */
bool use_ignores_precision(const Use *use);
/* The precision, which may still be gray, in which a value is made or a use wants it. */
Precision amp_made_in(const Rewrite *rewrite, const Value *value);
Precision amp_wanted_in(const Rewrite *rewrite, const Value *value, const Use *use);
/* The fp32 size of each value, by id, estimated from its neighbours' where its shape is unknown. */
double *amp_sizes(Pass *pass);
/* `Conv "conv1"` */
const char *decision_title(const Decision *decision, Arena *arena);
