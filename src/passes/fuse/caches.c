/* A cache that comes and goes in fp32 stays so, since a cast of it would cost its capacity at every step. */
#include "passes/fuse/internal.h"

/* Lets the slice read the wide cache, and rounds what it has taken. Its bounds may vary, so it is not emitted anew. */
static void round_after(Emitter *emitter, Node *slice, Value *wide) {
    Value *rounded = slice->outputs[0], *taken = graph_add_value(emitter->graph, rounded->name);
    taken->type = TYPE_F32;
    taken->shape = rounded->shape;
    node_set_input(slice, 0, wide);
    node_set_output(slice, 0, taken);

    emitter->before = slice->next;
    emit_replace(emitter, rounded, taken);
}

void fuse_wide_cache(const Fuser *fuser, Emitter *emitter, Node *node) {
    (void)fuser;
    if (node->op != &op_cache_write || node->outputs[0]->type != TYPE_BF16) return;
    const Node *narrowing = node->inputs[0]->producer;
    if (!narrowing || narrowing->op != &op_cast || narrowing->inputs[0]->type != TYPE_F32) return;

    Node *write = BEGIN(emitter, cache_write, narrowing->inputs[0], node->inputs[1], node->inputs[2]);
    attributes_copy(write, node);
    Value *wide = emit_end(emitter, write);
    EACH_USE (use, node->outputs[0]) {
        Node *reader = use->node;
        if (reader->op == &op_slice)
            round_after(emitter, reader, wide);
        else if (reader->op == &op_cast && reader->outputs[0]->type == TYPE_F32)
            value_replace_uses(reader->outputs[0], wide);
    }

    emitter->before = node;
    emit_replace(emitter, node->outputs[0], wide);
}
