/* The parts of amp_correct. They work on the graph with its casts. */
#pragma once

#include "passes/amp/facts.h"
#include "passes/amp/layer.h"

/* What a tensor holds in each channel, if the model's input is blank. */
typedef struct {
    float *values;
    float *slopes; /* up to the first nonlinearity, what a brighter input adds to each; then NULL */
    int64_t count; /* 0 if that is unknown */
    int rank;
} Blank;

/* A copy of the model at other guessed sizes, made when it is first needed. */
enum { OTHER_GUESSES = 2 };
typedef struct {
    Model *model;
    Table producers; /* its nodes, by their results */
} Guess;

typedef struct {
    Pass *pass;
    const Blank *blanks; /* by value id */
    Table measured;      /* the policy's Means, by tensor */
    Values replaced;     /* constants that may have lost their last reader */
    bool has_used_measured;
    Guess guesses[OTHER_GUESSES];
} Corrector;

/* Where the means are this share of a tensor's squares, taking them out saves it half a bit. */
#define CENTRED_SHARE 0.5

/* Those that the policy has for the tensor, if they fit; else NULL. */
const Means *means_measured(Corrector *corrector, const Value *value, int axis, int64_t count);
/* Those that a norm before the layer gives its input; else NULL. */
const Means *means_from_norm(const Corrector *corrector, const Layer *layer);
/* By value id. */
const Blank *means_of_blank_input(Pass *pass);

/* The Add that gives the layer its bias, if it is no more than the keys of attention; else NULL. */
Node *keys_find_bias(const Layer *layer);
/* Takes their mean out of such keys, if it is large. */
void keys_centre(Corrector *corrector, const Layer *layer);

/* The fp32 elements of a constant with `count` of them along that axis and no other; else NULL. */
float *vector_read(Value *value, int trailing_axes, int64_t count, Arena *arena);
/* A constant for the layer's node, that broadcasts along its channels. */
Value *vector_emit(const Layer *layer, const char *role, DType type, int rank, const double *values, int64_t count);

static inline Value *value_before_cast(Value *value) {
    return value->producer && value->producer->op == &op_cast ? value->producer->inputs[0] : value;
}

/* The one node that reads the value's elements, or NULL. */
static inline Node *value_element_reader(const Value *value) {
    Node *reader = NULL;
    EACH_USE (use, value) {
        if (op_has(use->node, OP_READS_SHAPE)) continue;
        if (reader || use->node->graph != value->graph || node_is_sink(use->node)) return NULL;
        reader = use->node;
    }
    return reader;
}
