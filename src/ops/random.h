/* Where the random ops get their numbers. */
#pragma once

#include "base/table.h"

/* A node's numbers follow from the seed, its name and how often it has drawn. So a model and its rewrite draw alike,
 * however they are planned. */
typedef struct Draws {
    uint64_t seed;
    Table counts; /* by name */
    Arena arena;
} Draws;
