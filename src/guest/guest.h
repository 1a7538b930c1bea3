/* Running inside another runtime, the host: which nodes of its graph we take, and the models that compute them.
 *
 * survey.c and costs.c judge each node, parts.c groups those that pay, precedents.c carries the user's policy over to
 * the host's graph, and partition.c cuts the parts out. */
#pragma once

#include "passes/amp.h"

enum { NO_PART = -1 };

/* In nanoseconds on one core, at typical sizes, against the host's own kernels. */
typedef struct {
    double gain, loss;
    double plain_loss; /* of what we would run as plain loops; it is not in `loss` */
} Costs;

/* Of one node of the main graph, with all that lies inside it. */
typedef struct {
    const Node *node;
    const char *reason; /* why the host keeps it; NULL if it does not */
    bool needs_us;      /* it computes in bf16, which the host cannot */
    double work;        /* multiply-adds */
    double bf16_work;   /* those that are in bf16 already */
    Costs costs;
    int part;
} Placement;

typedef LIST(Placement) Placements;

typedef struct {
    const Policy *policy; /* NULL if the model is to run as it is */
    const char *original; /* NULL, or the file that the host has optimised into this model */
    Strings kept;         /* the host keeps the nodes that make these tensors */
    bool takes_all;       /* all that can run, whether or not it gains */
} GuestOptions;

/* What the steps share. */
typedef struct {
    const Model *model;
    const GuestOptions *options;
    Placements placements;  /* in the order of the graph */
    Placement **by_node;    /* by id; NULL inside a subgraph, and for the sink */
    const double *elements; /* by value id */
    int part_count;
    Arena *arena;
} Survey;

/* Gives each node a placement, with a reason if we cannot or must not run it. */
Survey survey_model(const Model *model, const GuestOptions *options, Arena *arena);
/* Adds what the node alone costs. `fixed` tells, by id, the values that depend on constants alone. */
void costs_add(Costs *costs, const Survey *survey, const Node *node, const bool *fixed, double work);
/* What it costs to hand over tensors of so many elements, and the cores. */
double costs_of_border(double elements);
/* Gives each placement a part or a reason. */
void parts_choose(Survey *survey);

/* The tensors at the border of a part. */
typedef struct {
    Strings inputs, outputs;
    double elements;
} Border;

/* One for each part. */
Border *parts_find_borders(const Survey *survey, int count);

/* Undoes the fusions by which ONNX Runtime hides a MatMul in a Gemm. */
bool model_unfuse_gemms(Model *model, Error *error);
/* Gives the nodes of `model` that have no ruling the precision that `decided` has given to those they stand for.
 * It inlines the original's calls, as the host has. */
void precedents_follow(Model *model, Model *original, const Rewrite *decided);
/* Rewrites a copy of the host's graph as the options ask. */
bool guest_rewrite(Model *model, const GuestOptions *options, double *bf16_share, Strings *warnings, Arena *arena,
                   Error *error);

typedef struct {
    Arena arena;
    Placements placements;
    LIST(Model *) parts;  /* they need nothing of the host's model, and are the caller's to free */
    double bf16_work;     /* of the nodes that are taken */
    bool keeps_host_busy; /* with nodes that it may run on several threads */
    Strings warnings;
} Partition;

/* Its arena and its parts are to be freed either way. Only a fault of the policy is an ERROR_USAGE. */
bool partition_make(const Model *model, const GuestOptions *options, Partition *partition, Error *error);
