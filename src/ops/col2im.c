/* Col2Im: the patches are added up at the places that a table of constants gives. */
#include "ops/common.h"
#include "ops/emit.h"
#include "ops/window.h"

/* `positions` gets the windows along each axis, after two axes of size 1. */
static bool read_geometry(const Node *node, Window *window, Shape *image, Shape *positions, Error *error) {
    Shape sizes, block, filters = SHAPE(1, 1);
    if (!node_require_rank(node, 0, 3, 3, error) || !node_operand_shape(node, 1, &sizes, error) ||
        !node_operand_shape(node, 2, &block, error))
        return false;
    if (block.rank != sizes.rank) return FAIL(error, "image_shape and block_shape differ in length");
    *image = filters;
    for (int axis = 0; axis < sizes.rank; axis++)
        if (!shape_append(image, sizes.dims[axis], error) || !shape_append(&filters, block.dims[axis], error))
            return false;
    if (!shape_check(image, error) || !window_read(node, sizes.rank, &filters, window, error) ||
        !window_slide(node, image, window, positions, error))
        return false;

    const Shape *in = input_shape(node, 0);
    if (in->dims[1] % shape_count(&block) || in->dims[2] != shape_count(positions))
        return FAIL(error, "columns of shape %s do not fit the image and the blocks", shape_text(in).text);
    image->dims[0] = in->dims[0];
    image->dims[1] = in->dims[1] / shape_count(&block);
    return true;
}

static bool col2im_infer(Node *node, Error *error) {
    return read_geometry(node, &(Window){0}, &node->outputs[0]->shape, &(Shape){0}, error);
}

static bool col2im_expand(Emitter *emitter, Node *node) {
    Window window;
    Shape image, positions;
    if (!read_geometry(node, &window, &image, &positions, emitter->error)) return false;
    Shape taps = window_shape(&window);
    Tensor table;
    Value *places = emit_constant(emitter, TYPE_I64, SHAPE(shape_count(&taps) * shape_count(&positions)), &table);
    if (emitter->failed) return true;

    /* The padding is UNKNOWN, which as an index is one more cell at the end. */
    EACH_INDEX (tap, &taps)
        EACH_INDEX (position, &positions)
            tensor_set_int(&table, tap.flat * position.count + position.flat,
                           window_offset(&window, &image, position.at + 2, tap.at));
    int64_t cells = shape_span(&image, 2, image.rank);
    Value *sums =
        emit_scatter_add(emitter, node->inputs[0], places, 1, SHAPE(image.dims[0] * image.dims[1], cells + 1));
    emit_replace(emitter, node->outputs[0],
                 emit_reshape(emitter, emit_slice_symbolic(emitter, sums, 1, 0, cells), image));
    return true;
}

const OpDef op_col2im = {.name = "Col2Im",
                         .traits = OP_INDEXES,
                         .shape_operands = SLOT(1) | SLOT(2),
                         .infer = col2im_infer,
                         .expand = col2im_expand};
