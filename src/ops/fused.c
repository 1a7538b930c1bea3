/* The ops that fusion makes. Their reference is the graph that they replaced, so they have no `eval`. */
#include "ops/common.h"

/* The fusion pass sets a fused node's type and shape, and keeps its KernelSpec in the attribute "spec". */
static bool fused_lower(const Node *node, KernelSpec *spec) {
    memcpy(spec, attribute_get(node, "spec", ATTRIBUTE_STRING)->strings->data, sizeof *spec);
    return true;
}

static double attention_work(const Node *node) {
    const Shape *out = &node->outputs[0]->shape, *keys = input_shape(node, 1);
    return (double)shape_span(out, 0, 3) * (double)keys->dims[3] * (double)(keys->dims[2] + out->dims[3]);
}

const OpDef op_map = {.name = "Map", .traits = OP_INTERNAL | OP_ELEMENTWISE, .lower = fused_lower};
const OpDef op_fused_attention = {
    .name = "FusedAttention", .traits = OP_INTERNAL | OP_HEAVY, .work = attention_work, .lower = fused_lower};
