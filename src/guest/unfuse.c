/* ONNX Runtime makes a Gemm of a MatMul and what follows it, and says so only in the new node's name. A policy speaks
 * of the MatMul, so it is brought back. */
#include "guest/guest.h"
#include "ops/common.h"

/* NULL if the Gemm is the author's own. */
static const char *former_name(const Node *gemm) {
    const char *mark = strstr(gemm->name, "/MatMulAddFusion");
    if (mark) return arena_strndup(node_arena(gemm), gemm->name, (size_t)(mark - gemm->name));
    return strstr(gemm->name, "MatMulBnFusion") ? gemm->name : NULL;
}

static Value *emit_factor(Emitter *emitter, const Node *gemm, int slot) {
    bool is_transposed = attribute_int(gemm, slot ? "transB" : "transA", 0);
    return is_transposed ? emit_transpose(emitter, gemm->inputs[slot], INTS(1, 0)) : gemm->inputs[slot];
}

static void unfuse(Node *gemm, const char *name, Error *error) {
    Emitter emitter = emitter_at(gemm, error);
    emitter.for_file = emitter.ignores_misfits = true;
    Value *a = emit_factor(&emitter, gemm, 0), *b = emit_factor(&emitter, gemm, 1);
    Value *product = EMIT(&emitter, matmul, a, b);
    product->producer->name = name;

    Node *sum = BEGIN(&emitter, add, product, gemm->inputs[2]);
    Value *result = gemm->outputs[0];
    node_set_output(gemm, 0, NULL);
    node_set_output(sum, 0, result);
    node_remove(gemm);
}

bool model_unfuse_gemms(Model *model, Error *error) {
    Arena scratch = {0};
    Nodes nodes = model_nodes(model, &scratch);
    bool has_changed = false;
    for (int i = 0; i < nodes.count; i++) {
        Node *node = nodes.items[i];
        if (node->op != &op_gemm || !node_input(node, 2)) continue;
        bool is_plain = attribute_float(node, "alpha", 1) == 1 && attribute_float(node, "beta", 1) == 1;
        const char *name = is_plain ? former_name(node) : NULL;
        if (name) unfuse(node, name, error);
        has_changed |= name != NULL;
    }
    arena_free(&scratch);
    return !has_changed || model_infer(model, error);
}
