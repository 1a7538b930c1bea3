/* The loss of a batch, as nodes on the model's first output. */
#pragma once

#include "ir/graph.h"

typedef enum { LOSS_CROSS_ENTROPY, LOSS_BINARY_CROSS_ENTROPY, LOSS_MEAN_SQUARED_ERROR } Loss;

/* As in PyTorch, for padding and for tokens that are not to be predicted. */
enum { IGNORED_LABEL = -100 };

/* The outputs of a graph to which loss_append has been applied. */
enum { OUTPUT_LOSS, OUTPUT_CORRECT, OUTPUT_COUNTED, FIRST_GRADIENT };

/* The labels are the graph's last input. */
typedef struct {
    Loss loss;
    int target_count;   /* 0 for the loss alone */
    const int *targets; /* places among the inputs */
} Objective;

/* `output` is the model's first, or NULL. */
bool loss_check_labels(Loss loss, const Value *output, const Tensor *labels, Error *error);

/* A RunOptions transform, whose argument is an Objective. The outputs become the mean loss, how many predictions are
 * right (NAN for squared error), how many are counted, and the targets' gradients. */
bool loss_append(void *objective, Graph *graph, Error *error);
