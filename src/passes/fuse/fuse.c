/* The order of the fusions, and their helpers. */
#include "passes/fuse/internal.h"

bool is_fixed(const Fuser *fuser, const Value *value) {
    if (value->id < fuser->identified) return fuser->fixed[value->id];
    for (int slot = 0; value->producer && slot < value->producer->input_count; slot++)
        if (value->producer->inputs[slot] && !is_fixed(fuser, value->producer->inputs[slot])) return false;
    return true;
}

Value *unwidened(Value *value) {
    const Node *node = value->producer;
    return node && node->op == &op_cast && value->type == TYPE_F32 && node->inputs[0]->type == TYPE_BF16
               ? node->inputs[0]
               : value;
}

Node *made_by(Value *value, const OpDef *op) {
    Node *node = value ? unwidened(value)->producer : NULL;
    return node && node->op == op ? node : NULL;
}

Node *read_by(const Value *value, const OpDef *op) {
    Node *node = value_sole_reader(value);
    return node && node->op == op ? node : NULL;
}

Value *after_cast(Value *value) {
    const Node *cast = read_by(value, &op_cast);
    return cast && dtype_is_fast(cast->outputs[0]->type) ? cast->outputs[0] : value;
}

Value *other_operand(const Node *node, const Value *operand) {
    return node->inputs[node->inputs[0] == operand];
}

Value *beside_number(const Node *node, double *number) {
    for (int slot = 1; node && slot >= 0; slot--)
        if (value_scalar(node->inputs[slot], number) &&
            shape_equal(&node->inputs[!slot]->shape, &node->outputs[0]->shape))
            return node->inputs[!slot];
    return NULL;
}

bool runs_along(const Value *value, const Shape *shape, int axis) {
    int own = axis - (shape->rank - value->shape.rank);
    return own >= 0 && value->shape.rank <= shape->rank && value->shape.dims[own] == shape->dims[axis] &&
           shape_count(&value->shape) == shape->dims[axis];
}

Value *emit_fused(Emitter *emitter, const OpDef *op, const KernelSpec *spec, Value *const *operands, int count,
                  const Value *like) {
    Node *node = emit_begin(emitter, op, count, operands);
    Bytes bytes = {arena_copy(node_arena(node), spec, sizeof *spec), sizeof *spec};
    attribute_set(
        node, (Attribute){"spec", ATTRIBUTE_STRING, 1, .strings = arena_copy(node_arena(node), &bytes, sizeof bytes)});
    node->outputs[0]->type = like->type;
    node->outputs[0]->shape = like->shape;
    return node->outputs[0];
}

static void start_round(Fuser *fuser) {
    arena_free(&fuser->scratch);
    merge_duplicates(fuser->graph);
    fuser->fixed = find_fixed_values(fuser->graph, &fuser->scratch);
    fuser->identified = fuser->graph->model->value_count;
    for (int i = 0; i < fuser->graph->initializers.count; i++) value_learn(fuser->graph->initializers.items[i]);
}

bool fuse_graph(Graph *graph, Error *error) {
    static Fusion *const fusions[] = {fuse_norm, fuse_attention, fuse_projections, hoist_strides, sink_reshape};
    Fuser fuser = {.graph = graph};
    bool ok = true;
    start_round(&fuser);
    for (int i = 0; ok && i < COUNT_OF(fusions); i++) {
        EACH_NODE (node, graph) {
            const Value *result = node_output(node, 0);
            Emitter emitter = emitter_at(node, error);
            if (ok && result && result->uses && dtype_is_fast(result->type) && shape_count(&result->shape) &&
                !is_fixed(&fuser, result))
                fusions[i](&fuser, &emitter, node);
            if (emitter.failed) ok = node_blame(node, error);
        }
        if (ok && graph->model->value_count > fuser.identified) start_round(&fuser);
    }
    if (ok) fuse_maps(&fuser);
    if (ok) fuse_into_kernels(&fuser);
    arena_free(&fuser.scratch);
    return ok;
}
