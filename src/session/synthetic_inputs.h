/* Seeded inputs, for a user who gives none. */
#pragma once

#include "ir/graph.h"

typedef struct {
    const Model *model;
    const Strings *shapes; /* NAME=1x3x224x224 */
    const bool *carried;   /* NULL, or for each input: it is left out, unless it has a shape there */
    uint64_t seed;
} SyntheticRequest;

/* Adds an array for each input that `arrays` lacks, in sizes that fit those that it has. */
bool synthetic_make(const SyntheticRequest *request, Arena *arena, Tensors *arrays, Error *error);
