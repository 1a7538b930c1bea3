/* CacheWrite, which is ours: new tokens go into a cache that has room for them.
 *
 * The cache and the tokens are [batch, heads, tokens, size], and a vector says where each sequence's new tokens start.
 * The result has the cache up to there, then the new tokens, then zeros. With "grows" it is longer than the cache by
 * the new tokens. Without, a caller may give the cache's own memory for it, and then only the new tokens are written.
 */
#include "ops/common.h"

enum { CACHE, TOKENS, STARTS };

static bool cache_write_infer(Node *node, Error *error) {
    if (!node_require_rank(node, CACHE, 4, 4, error) || !node_require_rank(node, TOKENS, 4, 4, error)) return false;
    Shape shape = *input_shape(node, CACHE);
    const int64_t *fresh = input_shape(node, TOKENS)->dims;
    if (!shape_equal(&shape, &SHAPE(fresh[0], fresh[1], shape.dims[2], fresh[3])) ||
        shape_count(input_shape(node, STARTS)) != fresh[0])
        return FAIL(error, "new tokens %s and lengths %s do not fit a cache of shape %s",
                    shape_text(input_shape(node, TOKENS)).text, shape_text(input_shape(node, STARTS)).text,
                    shape_text(&shape).text);

    if (attribute_int(node, "grows", 0)) shape.dims[2] += fresh[2];
    set_shape(node, 0, shape);
    return true;
}

static bool cache_write_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)node;
    const int64_t *dims = out->shape.dims, capacity = in[CACHE].shape.dims[2], tokens = in[TOKENS].shape.dims[2];
    for (int64_t head = 0; head < dims[0] * dims[1]; head++) {
        int64_t start = tensor_get_int(&in[STARTS], head / dims[1]);
        if (!cache_check_start(start, tokens, dims[2], error)) return false;
        tensor_copy(out, head * dims[2] * dims[3], &in[CACHE], head * capacity * dims[3], start * dims[3]);
        tensor_copy(out, (head * dims[2] + start) * dims[3], &in[TOKENS], head * tokens * dims[3], tokens * dims[3]);
    }
    return true;
}

static bool cache_write_lower(const Node *node, KernelSpec *spec) {
    (void)node;
    spec->kind = KERNEL_CACHE_WRITE;
    return true;
}

static bool append_each_lower(const Node *node, KernelSpec *spec) {
    spec->grows_in_place = true;
    return cache_write_lower(node, spec);
}

/* To a CacheWrite that grows, it is what an Append is to a Concat. */
const OpDef op_append_each = {
    .name = "AppendEach",
    .traits = OP_INTERNAL | OP_MOVES,
    .infer = cache_write_infer,
    .lower = append_each_lower,
};

const OpDef op_cache_write = {
    .name = "CacheWrite",
    .traits = OP_INTERNAL | OP_MOVES | OP_UPDATES,
    .types = types_like_input_by_default,
    .infer = cache_write_infer,
    .eval = cache_write_eval,
    .lower = cache_write_lower,
};
