/* Converted and packed weights, shared by all plans and contexts of one model, for as long as any uses them. */
#pragma once

#include "base/error.h"
#include "base/table.h"

#include <stddef.h>
#include <stdint.h>

typedef struct WeightStore WeightStore;

typedef struct Weight {
    void *data;
    int users;
    struct Slab *slab;
    struct Weight *next;
    size_t key_size;
    uint8_t key[];
} Weight;

typedef bool WeightMaker(void *argument, void *data, Error *error);

WeightStore *weights_create(void);
void weights_free(WeightStore *store);
/* Finds the weight with this key, or has `make` fill a new one. */
bool weights_acquire(WeightStore *store, Bytes key, size_t size, WeightMaker *make, void *argument, Weight **weight,
                     Error *error);
void weights_release(WeightStore *store, Weight *weight);
/* How many have been made so far. */
int weights_made(WeightStore *store);
