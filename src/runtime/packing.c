/* Answering a schedule's requests for weights: rounding, converting and packing, into the store. */
#include "runtime/packing.h"

#include "base/file.h"

#include <stdlib.h>

typedef struct {
    const Constant *constant;
    char *memory;
} Deriver;

static void derive_part(void *argument, Range part, int thread) {
    (void)thread;
    const Deriver *deriver = argument;
    constant_read_part(deriver->constant, part,
                       deriver->memory + (size_t)part.first * dtype_size(deriver->constant->type));
}

static void derive_weight(const Constant *constant, void *to, int threads) {
    enum { SMALLEST_PARALLEL = 1 << 16 };
    int64_t count = shape_count(&constant->shape);
    parallel_for(count >= SMALLEST_PARALLEL ? threads : 1, count, derive_part, &(Deriver){constant, to});
}

bool constant_materialize(const Value *value, KernelTarget target, Pages *buffer, const void **data, Error *error) {
    *data = value->constant->bytes.data;
    if (!value->constant->source) return true;
    if (!pages_reserve(buffer, constant_size(value->constant), error)) return false;
    derive_weight(value->constant, buffer->data, target.threads);
    *data = buffer->data;
    return true;
}

typedef struct {
    const WeightRequest *request;
    Materializer *materialize;
    KernelTarget target;
    Pages computed, converted; /* a weight on its way; reused, since fresh pages cost more than converting does */
} Maker;

static bool is_only_derived(const WeightRequest *request) {
    const Value *root = request->source.storage->root;
    const Layout *layout = &request->source.layout, dense = layout_dense(root->type, &root->shape);
    return root->constant && root->constant->source && !request->packer && !layout->offset &&
           layout_lies_as(layout, &dense) && layout_lies_as(layout, &request->wanted);
}

static bool make_from(Maker *maker, const char *whole, void *data, Error *error) {
    const WeightRequest *request = maker->request;
    const Layout *layout = &request->source.layout, *wanted = &request->wanted;
    const char *source = whole + (size_t)layout->offset * dtype_size(layout->type);
    if (!request->packer) return schedule_copy_now(data, wanted, source, layout, maker->target, error);

    if (!layout_lies_as(layout, wanted)) {
        if (!pages_reserve(&maker->converted, layout_bytes(wanted), error) ||
            !schedule_copy_now(maker->converted.data, wanted, source, layout, maker->target, error))
            return false;
        source = maker->converted.data;
    }
    return request->packer->pack(request->packer, source, data, error);
}

/* Weights come in falling sizes, so a buffer that is far too large will not be filled again. */
static void trim(Pages *buffer, size_t needed) {
    enum { HARMLESS = 4 << 20 };
    if (buffer->size > HARMLESS && buffer->size > 4 * needed) pages_free(buffer);
}

static bool make_weight(void *argument, void *data, Error *error) {
    Maker *maker = argument;
    const Storage *storage = maker->request->source.storage;
    const void *whole = storage->data;
    trim(&maker->computed, maker->request->size);
    trim(&maker->converted, maker->request->size);

    bool ok = true;
    if (is_only_derived(maker->request))
        derive_weight(storage->root->constant, data, maker->target.threads);
    else
        ok = (whole || maker->materialize(storage->root, maker->target, &maker->computed, &whole, error)) &&
             make_from(maker, whole, data, error);
    constant_release(storage->root->constant);
    return ok;
}

/* The largest come first: their copies on the way then add to little else, and not to the peak of memory. */
static int compare_requests(const void *left, const void *right) {
    const WeightRequest *a = *(WeightRequest *const *)left, *b = *(WeightRequest *const *)right;
    if (a->size != b->size) return a->size > b->size ? -1 : 1;
    return a->source.storage->root->id - b->source.storage->root->id;
}

bool schedule_get_weights(Schedule *schedule, WeightStore *store, Materializer *materialize, KernelTarget target,
                          Error *error) {
    Maker maker = {.materialize = materialize, .target = target};
    bool ok = true;
    schedule->store = store;
    if (schedule->requests.count)
        qsort((void *)schedule->requests.items, (size_t)schedule->requests.count, sizeof(WeightRequest *),
              compare_requests);

    for (int i = 0; ok && i < schedule->requests.count; i++) {
        Weight *weight;
        maker.request = schedule->requests.items[i];
        ok = weights_acquire(store, maker.request->key, maker.request->size, make_weight, &maker, &weight, error);
        if (!ok) break;
        maker.request->target->data = weight->data;
        PUSH(&schedule->arena, schedule->weights, weight);
    }
    pages_free(&maker.computed);
    pages_free(&maker.converted);
    return ok;
}
