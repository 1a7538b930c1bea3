/* The loss of a batch, as nodes on the model's first output. */
#pragma once

#include "ir/graph.h"

typedef enum { LOSS_CROSS_ENTROPY, LOSS_MEAN_SQUARED_ERROR } Loss;

/* The outputs of a graph to which add_loss has been applied. */
enum { OUTPUT_LOSS, OUTPUT_CORRECT, FIRST_GRADIENT };

/* The labels are the graph's last input. */
typedef struct {
    Loss loss;
    int target_count;   /* 0 for the loss alone */
    const int *targets; /* places among the inputs */
} Objective;

/* A RunOptions transform, whose argument is an Objective. The outputs become the mean loss, the share of the rows
 * whose top class is right, and the targets' gradients. */
bool add_loss(void *objective, Graph *graph, Error *error);
