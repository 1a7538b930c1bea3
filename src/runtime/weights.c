/* Weights lie one after another in large slabs, in the order in which a run reads them. */
#include "runtime/weights.h"

#include "base/arena.h"
#include "base/pages.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { BUCKETS = 4096, ALIGNMENT = 64, FIRST_SLAB = 64 << 10, LARGEST_SLAB = 64 << 20 };

typedef struct Slab {
    Pages pages;
    size_t used;
    int users; /* weights in it, and the store while it is the one being filled */
} Slab;

struct WeightStore {
    pthread_mutex_t lock;
    Slab *filling;
    int made;
    Weight *buckets[BUCKETS];
};

WeightStore *weights_create(void) {
    WeightStore *store = calloc(1, sizeof *store);
    if (!store) abort();
    pthread_mutex_init(&store->lock, NULL);
    return store;
}

static void release_slab(Slab *slab) {
    if (!slab || --slab->users) return;
    pages_free(&slab->pages);
    free(slab);
}

void weights_free(WeightStore *store) {
    release_slab(store->filling);
    pthread_mutex_destroy(&store->lock);
    free(store);
}

static bool start_slab(WeightStore *store, size_t least, Error *error) {
    size_t usual = store->filling ? MIN(4 * store->filling->pages.size, LARGEST_SLAB) : FIRST_SLAB;
    Slab fresh = {.users = 1};
    if (!pages_reserve(&fresh.pages, MAX(least, usual), error)) return false;

    release_slab(store->filling);
    store->filling = malloc(sizeof fresh);
    if (!store->filling) abort();
    *store->filling = fresh;
    return true;
}

static bool place(WeightStore *store, Weight *weight, size_t size, Error *error) {
    size = align_up(size, ALIGNMENT);
    bool fits = store->filling && size <= store->filling->pages.size - store->filling->used;
    if (!fits && !start_slab(store, size, error)) return false;

    Slab *slab = store->filling;
    weight->slab = slab;
    weight->data = slab->pages.data + slab->used;
    slab->used += size;
    slab->users++;
    return true;
}

static Weight **bucket_of(WeightStore *store, Bytes key) {
    return &store->buckets[hash_bytes(key.data, key.size) % BUCKETS];
}

static bool has_key(const Weight *weight, Bytes key) {
    return weight->key_size == key.size && !memcmp(weight->key, key.data, key.size);
}

static Weight *make_weight(WeightStore *store, Bytes key, size_t size, WeightMaker *make, void *argument,
                           Error *error) {
    Weight made = {.key_size = key.size};
    if (!place(store, &made, size, error) || !make(argument, made.data, error)) {
        release_slab(made.slab);
        return NULL;
    }

    Weight *weight = malloc(sizeof *weight + key.size);
    if (!weight) abort();
    Weight **bucket = bucket_of(store, key);
    made.next = *bucket;
    *weight = made;
    memcpy(weight->key, key.data, key.size);
    *bucket = weight;
    store->made++;
    return weight;
}

bool weights_acquire(WeightStore *store, Bytes key, size_t size, WeightMaker *make, void *argument, Weight **weight,
                     Error *error) {
    pthread_mutex_lock(&store->lock);
    Weight *found = *bucket_of(store, key);
    while (found && !has_key(found, key)) found = found->next;
    if (!found) found = make_weight(store, key, size, make, argument, error);
    if (found) found->users++;
    pthread_mutex_unlock(&store->lock);
    *weight = found;
    return found;
}

void weights_release(WeightStore *store, Weight *weight) {
    pthread_mutex_lock(&store->lock);
    if (!--weight->users) {
        Weight **link = bucket_of(store, (Bytes){weight->key, weight->key_size});
        while (*link != weight) link = &(*link)->next;
        *link = weight->next;
        release_slab(weight->slab);
        free(weight);
    }
    pthread_mutex_unlock(&store->lock);
}

int weights_made(WeightStore *store) {
    pthread_mutex_lock(&store->lock);
    int made = store->made;
    pthread_mutex_unlock(&store->lock);
    return made;
}
