/* Conversions between element types. */
#include "ops/common.h"

static void cast_types(Node *node) {
    int64_t to = attribute_int(node, "to", 0);
    set_type(node, 0, to > 0 && to < TYPE_SEQUENCE ? (DType)to : TYPE_UNKNOWN);
}

static void cast_retype(Node *node, DType type) {
    attribute_set_int(node, "to", type);
}

static bool cast_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)node, (void)error;
    tensor_copy(out, 0, in, 0, shape_count(&out->shape));
    return true;
}

static bool cast_expand(Emitter *emitter, Node *node) {
    if (node->op == &op_cast && node->inputs[0]->type != node->outputs[0]->type) return false;
    emit_replace(emitter, node->outputs[0], emit_cast(emitter, node->inputs[0], node->outputs[0]->type));
    return true;
}

static bool cast_lower(const Node *node, KernelSpec *spec) {
    DType to = node->outputs[0]->type;
    if (to == TYPE_BOOL)
        map_append(&spec->program, (MapInstruction){MAP_NOT, {map_append(&spec->program, (MapInstruction){MAP_NOT})}});
    else
        map_append(&spec->program, (MapInstruction){to == TYPE_BF16 ? MAP_ROUND_BF16 : MAP_COPY});
    return true;
}

/* The reverse cast, which autodiff emits for any gradient of another type than its value. */
static void cast_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    (void)emitter;
    /* A gradient that was computed in fp32 need not be rounded only to be widened again. */
    const Node *maker = dy[0]->producer;
    dx[0] =
        maker && maker->op == &op_cast && maker->inputs[0]->type == node->inputs[0]->type ? maker->inputs[0] : dy[0];
}

const OpDef op_cast = {
    .name = "Cast",
    .aliases = "amp_cast",
    .amp = AMP_GRAY,
    .paddle = AMP_GRAY,
    .traits = OP_ELEMENTWISE | OP_CONVERTS | OP_EXPANDS_ALIKE,
    .types = cast_types,
    .infer = infer_like_input,
    .retype = cast_retype,
    .eval = cast_eval,
    .expand = cast_expand,
    .lower = cast_lower,
    .grad = cast_grad,
};

const OpDef op_cast_like = {
    .name = "CastLike",
    .amp = AMP_GRAY,
    .traits = OP_CONVERTS | OP_EXPANDS_ALIKE,
    .infer = infer_like_input,
    .eval = cast_eval,
    .expand = cast_expand,
};
