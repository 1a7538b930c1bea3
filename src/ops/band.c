/* Band, which is ours: the bias by which causality, a window and lengths hide keys from queries.
 *
 * It is [batch, 1, queries, keys], with 0 where a key is seen and -inf where it is not. Fusion hands its operands to
 * the attention kernel, so that it is never built. */
#include "ops/common.h"
#include "ops/define.h"

static int64_t batch_of(const Node *node, int slot) {
    return node_input(node, slot) ? shape_count(input_shape(node, slot)) : 1;
}

static bool band_infer(Node *node, Error *error) {
    const Tensor *sizes = node->inputs[BAND_SIZES]->known;
    Shape batch = SHAPE(batch_of(node, BAND_STARTS));
    if (!shape_broadcast(&batch, &SHAPE(batch_of(node, BAND_LENGTHS)), error)) return false;
    set_shape(node, 0, SHAPE(batch.dims[0], 1, tensor_get_int(sizes, 0), tensor_get_int(sizes, 1)));
    return true;
}

static void band_types(Node *node) {
    set_type(node, 0, TYPE_F32);
}

KeyWindow band_window(const Node *node) {
    return (KeyWindow){.behind = attribute_int(node, "behind", OPEN), .ahead = attribute_int(node, "ahead", OPEN)};
}

static int64_t entry_for(const Tensor *vector, int64_t batch) {
    return tensor_get_int(vector, shape_count(&vector->shape) > 1 ? batch : 0);
}

static bool band_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    const int64_t queries = out->shape.dims[2], keys = out->shape.dims[3];
    float *row = out->data;
    for (int64_t batch = 0; batch < out->shape.dims[0]; batch++) {
        int64_t length = in[BAND_LENGTHS].type ? entry_for(&in[BAND_LENGTHS], batch) : keys;
        for (int64_t query = 0; query < queries; query++, row += keys) {
            Range seen = window_keys(band_window(node), entry_for(&in[BAND_STARTS], batch), query, MIN(length, keys));
            for (int64_t key = 0; key < keys; key++)
                row[key] = key >= seen.first && key < range_end(seen) ? 0 : -INFINITY;
        }
    }
    return true;
}

Value *emit_band(Emitter *emitter, Value *queries, Value *keys, Value *starts, Value *lengths, KeyWindow window) {
    Value *sizes[] = {emit_sizes(emitter, queries, 2, 3), emit_sizes(emitter, keys, 2, 3)};
    Node *band = BEGIN(emitter, band, emit_concat(emitter, sizes, 2, 0), starts, lengths);
    attribute_set_int(band, "behind", window.behind);
    attribute_set_int(band, "ahead", window.ahead);
    return emit_end(emitter, band);
}

const OpDef op_band = {
    .name = "Band",
    .traits = OP_INTERNAL | OP_SWIFT_LOOPS,
    .shape_operands = SLOT(BAND_SIZES),
    .types = band_types,
    .infer = band_infer,
    .eval = band_eval,
};
