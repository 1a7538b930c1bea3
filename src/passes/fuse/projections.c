/* Projections of one input become one product, which reads that input once and has more columns to share out. */
#include "passes/fuse/internal.h"

/* Queries, keys, values and a gate. */
enum { MOST_PROJECTIONS = 4 };

/* x W + bias, whose result is only viewed, as queries, keys and values are. */
typedef struct {
    Value *weights, *bias, *result;
} Projection;

static bool is_only_viewed(const Value *value) {
    EACH_USE (use, value)
        if (!use->node->op || !use->node->op->view) return false;
    return value->uses;
}

static bool is_projection(const Fuser *fuser, const Node *node, const Value *x, Projection *projection) {
    if (node->op != &op_matmul || node->inputs[0] != x) return false;
    *projection = (Projection){.weights = node->inputs[1], .result = match_after_cast(node->outputs[0])};
    if (projection->weights->shape.rank != 2 || !fuser_is_fixed(fuser, projection->weights)) return false;

    const Node *add = match_sole_reader(projection->result, &op_add);
    if (add) {
        const Shape *shape = &projection->result->shape;
        projection->bias = match_other_operand(add, projection->result);
        projection->result = match_after_cast(add->outputs[0]);
        if (!fuser_is_fixed(fuser, projection->bias) || !match_vector_along(projection->bias, shape, shape->rank - 1))
            return false;
    }
    return is_only_viewed(projection->result);
}

/* Each projection searches the readers for its siblings, which must not take quadratic time. */
static bool has_many_readers(const Value *value) {
    enum { MOST_READERS = 256 };
    int readers = 0;
    EACH_USE (use, value)
        if (++readers > MOST_READERS) return true;
    return false;
}

/* Adds to the projection that `node` is those of the same input. Returns how many there are in all. */
static int find_siblings(const Fuser *fuser, const Node *node, Projection *projections) {
    const Value *x = node->inputs[0];
    int count = 1;
    EACH_USE (use, x) {
        Projection other;
        if (count == MOST_PROJECTIONS) break;
        if (use->node == node || !is_projection(fuser, use->node, x, &other)) continue;
        /* A product that was merged just now lies before this node, and cannot be merged again. */
        if (other.result->id < fuser->value_count) projections[count++] = other;
    }
    return count;
}

/* Weights that are all stored in one 16-bit format are joined in that. */
static Value *emit_joined(const Fuser *fuser, Emitter *emitter, Value **weights, int count) {
    Value *narrow[MOST_PROJECTIONS];
    for (int i = 0; i < count; i++) {
        narrow[i] = match_narrow_weight(fuser, weights[i]);
        if (!narrow[i] || narrow[i]->type != narrow[0]->type) return emit_concat(emitter, weights, count, 1);
    }
    return emit_widen(emitter, emit_concat(emitter, narrow, count, 1));
}

static Value *emit_merged(const Fuser *fuser, Emitter *emitter, Value *x, const Projection *projections, int count) {
    Value *weights[MOST_PROJECTIONS], *biases[MOST_PROJECTIONS];
    bool biased = false, alike = true;
    for (int i = 0; i < count; i++) {
        Shape row = SHAPE(projections[i].weights->shape.dims[1]);
        weights[i] = projections[i].weights;
        biases[i] = projections[i].bias ? emit_reshape(emitter, emit_widen(emitter, projections[i].bias), row)
                                        : emit_zeros(emitter, &(Value){.type = TYPE_F32}, row);
        biased |= projections[i].bias != NULL;
        alike &= projections[i].result->type == projections[0].result->type;
    }

    Value *all = emit_product(emitter, x, emit_joined(fuser, emitter, weights, count));
    if (biased) all = EMIT(emitter, add, all, emit_concat(emitter, biases, count, 0));
    return alike ? emit_cast(emitter, all, projections[0].result->type) : all;
}

void fuse_projections(const Fuser *fuser, Emitter *emitter, Node *node) {
    Projection projections[MOST_PROJECTIONS];
    Value *x = node_input(node, 0);
    if (!is_projection(fuser, node, x, &projections[0]) || has_many_readers(x)) return;
    int count = find_siblings(fuser, node, projections);
    if (count == 1) return;

    Value *all = emit_merged(fuser, emitter, x, projections, count);
    int64_t start = 0;
    for (int i = 0; i < count; i++) {
        int64_t end = start + projections[i].weights->shape.dims[1];
        emit_replace(emitter, projections[i].result, emit_slice(emitter, all, all->shape.rank - 1, start, end, 1));
        start = end;
    }
}
