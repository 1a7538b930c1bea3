/* Ops that cannot be executed, but of which the rewriter must know more than their schemas say. */
#include "ops/common.h"

static bool never(const Node *node) {
    (void)node;
    return false;
}

static void state_old_alignment(Emitter *emitter, Node *node) {
    (void)emitter;
    attribute_set_string(node, "coordinate_transformation_mode", "output_half_pixel");
}

static void rename_modes(Emitter *emitter, Node *node) {
    (void)emitter;
    if (attribute_is(node, "mode", "", "bilinear")) attribute_set_string(node, "mode", "linear");
    if (attribute_is(node, "mode", "", "bicubic")) attribute_set_string(node, "mode", "cubic");
}

static void pass_axis_as_operand(Emitter *emitter, Node *node) {
    node_set_input(node, 2, emit_number(emitter, &(Value){.type = TYPE_I64}, (double)attribute_int(node, "axis", 1)));
}

/* The meaning is the same, but from opset 18 on ONNX's checker cannot expand the op without this default. */
static void state_default_axes(Emitter *emitter, Node *node) {
    (void)emitter;
    if (!attribute_ints(node, "axes").items) attribute_set_ints(node, "axes", INTS(0, 2, 3));
}

const OpDef op_deform_conv = {.name = "DeformConv", .traits = OP_MATMUL_OR_CONV, .coordinate_operands = SLOT(2)};
const OpDef op_dft = {.name = "DFT", .upgrades = {{20, .dropped = {"axis"}, pass_axis_as_operand}}};
const OpDef op_grid_sample = {.name = "GridSample",
                              .aliases = "grid_sampler",
                              .precise_operands = SLOT(1),
                              .coordinate_operands = SLOT(1),
                              .upgrades = {{20, .apply = rename_modes}}};
const OpDef op_mean_variance_normalization = {.name = "MeanVarianceNormalization",
                                              .upgrades = {{18, .apply = state_default_axes}}};
const OpDef op_one_hot = {.name = "OneHot", .coordinate_operands = SLOT(0) | SLOT(1)};
const OpDef op_roi_align = {
    .name = "RoiAlign", .coordinate_operands = SLOT(1), .upgrades = {{16, .apply = state_old_alignment}}};
/* Opset 8's Scan also loops over a batch, which no later one does. */
const OpDef op_scan = {.name = "Scan", .upgrades = {{9, .possible = never}}};
