/* A weight that is stored in 16 bits behind a cast stays so in memory: the cast goes after whatever rearranges the
 * weight or picks from it, and from there a product takes it in. */
#include "passes/fuse/internal.h"

Value *match_narrow_weight(const Fuser *fuser, const Value *value) {
    const Node *cast = value->producer;
    if (!cast || cast->op != &op_cast || value->type != TYPE_F32) return NULL;
    Value *weight = cast->inputs[0];
    return dtype_is_narrow(weight->type) && fuser_is_fixed(fuser, weight) ? weight : NULL;
}

/* Its further operands may vary, so the node is not emitted anew. */
static void widen_after(Node *node, Value *weight, Error *error) {
    Value *wide = node->outputs[0], *narrow = graph_add_value(node->graph, wide->name);
    narrow->type = weight->type;
    narrow->shape = wide->shape;
    node_set_input(node, 0, weight);
    node_set_output(node, 0, narrow);

    Emitter emitter = {.graph = node->graph, .before = node->next, .origin = node, .error = error};
    node_set_output(emit_cast(&emitter, narrow, TYPE_F32)->producer, 0, wide);
}

void fuse_narrow_weights(const Fuser *fuser, Error *error) {
    EACH_NODE (node, fuser->graph) {
        if ((!node->op->view && node->op != &op_gather) || node->output_count != 1) continue;
        Value *weight = match_narrow_weight(fuser, node->inputs[0]);
        if (weight) widen_after(node, weight, error);
    }
}
