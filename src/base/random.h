/* Seeded random numbers (SplitMix64), the same on every machine. */
#pragma once

#include <math.h>
#include <stdint.h>

typedef struct {
    uint64_t state;
} Random;

static inline uint64_t random_next(Random *random) {
    uint64_t mixed = random->state += 0x9E3779B97F4A7C15;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EB;
    return mixed ^ mixed >> 31;
}

/* In [0, bound). */
static inline int64_t random_below(Random *random, int64_t bound) {
    return (int64_t)(random_next(random) % (uint64_t)bound);
}

/* In [0, 1). */
static inline double random_uniform(Random *random) {
    return (double)(random_next(random) >> 11) * 0x1p-53;
}

static inline double random_normal(Random *random) {
    double radius = sqrt(-2 * log(1 - random_uniform(random)));
    return radius * cos(2 * M_PI * random_uniform(random));
}
