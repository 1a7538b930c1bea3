/* Ops that give positions: ArgMax, ArgMin, TopK, NonZero, NonMaxSuppression. */
#include "ops/common.h"

#include <stdlib.h>

typedef struct {
    Exact score;
    int64_t index;
} Candidate;

/* NaN counts as the largest, as in NumPy. */
static bool outranks(Exact a, Exact b) {
    return a > b || (isnan(a) && !isnan(b));
}

/* Best first, and the earlier of two equals. */
static int compare_candidates(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    if (outranks(a->score, b->score)) return -1;
    if (outranks(b->score, a->score)) return 1;
    return COMPARE(a->index, b->index);
}

static Candidate *allocate_candidates(int64_t count, Arena *arena, Error *error) {
    Tensor room = {TYPE_U8, SHAPE(count, sizeof(Candidate)), NULL};
    return tensor_allocate(&room, arena, error) ? room.data : NULL;
}

static bool arg_infer(Node *node, Error *error) {
    if (!node_check_axis(node, 0, error)) return false;
    const Shape *in = input_shape(node, 0);
    Shape shape = SCALAR_SHAPE;
    for (int axis = 0; axis < in->rank; axis++)
        if (axis != node_axis(node, 0))
            shape.dims[shape.rank++] = in->dims[axis];
        else if (attribute_int(node, "keepdims", 1))
            shape.dims[shape.rank++] = 1;
    set_shape(node, 0, shape);
    return in->dims[node_axis(node, 0)] || !shape_count(&shape) || FAIL(error, "the axis is empty");
}

static bool arg_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    Lines lines = lines_along(&in->shape, node_axis(node, 0));
    double sign = node->op == &op_arg_max ? 1 : -1;
    bool last = attribute_int(node, "select_last_index", 0);
    for (int64_t line = 0; line < lines.count; line++) {
        Candidate best = {-INFINITY, 0};
        for (int64_t i = 0, at = line_element(&lines, line, 0); i < lines.length; i++, at += lines.step) {
            Exact score = sign * exact_get(in, at);
            if (last ? !outranks(best.score, score) : outranks(score, best.score)) best = (Candidate){score, i};
        }
        tensor_set_int(out, line, best.index);
    }
    return true;
}

static bool arg_lower(const Node *node, KernelSpec *spec) {
    *spec = (KernelSpec){.kind = KERNEL_RANKING,
                         .reduction = node->op == &op_arg_max ? REDUCE_MAX : REDUCE_MIN,
                         .axis = node_axis(node, 0),
                         .prefers_last = attribute_int(node, "select_last_index", 0)};
    return true;
}

const OpDef op_arg_max = {
    .name = "ArgMax", .traits = OP_RANKS, .infer = arg_infer, .eval = arg_eval, .lower = arg_lower};
const OpDef op_arg_min = {
    .name = "ArgMin", .traits = OP_RANKS, .infer = arg_infer, .eval = arg_eval, .lower = arg_lower};

static bool top_k_infer(Node *node, Error *error) {
    if (!node_check_axis(node, -1, error) || !node_require_scalars(node, SLOT(1), error)) return false;
    Shape shape = *input_shape(node, 0);
    int64_t k = tensor_get_int(node->inputs[1]->known, 0), *size = &shape.dims[node_axis(node, -1)];
    if (k < 0 || k > *size) return FAIL(error, "cannot take %" PRId64 " of %" PRId64 " elements", k, *size);
    *size = k;
    set_shape(node, 0, shape);
    set_shape(node, 1, shape);
    return true;
}

static bool top_k_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    Lines from = lines_along(&in->shape, node_axis(node, -1)), to = lines_along(&out->shape, node_axis(node, -1));
    Arena scratch = {0};
    Candidate *candidates = allocate_candidates(from.length, &scratch, error);
    double sign = attribute_int(node, "largest", 1) ? 1 : -1;
    if (!candidates) return false;

    int64_t lines = to.length ? from.count : 0;
    for (int64_t line = 0; line < lines; line++) {
        for (int64_t i = 0; i < from.length; i++)
            candidates[i] = (Candidate){sign * exact_get(in, line_element(&from, line, i)), i};
        qsort(candidates, (size_t)from.length, sizeof *candidates, compare_candidates);
        for (int64_t i = 0; i < to.length; i++) {
            tensor_copy(&out[0], line_element(&to, line, i), in, line_element(&from, line, candidates[i].index), 1);
            tensor_set_int(&out[1], line_element(&to, line, i), candidates[i].index);
        }
    }
    arena_free(&scratch);
    return true;
}

static bool top_k_lower(const Node *node, KernelSpec *spec) {
    *spec = (KernelSpec){.kind = KERNEL_RANKING,
                         .reduction = attribute_int(node, "largest", 1) ? REDUCE_MAX : REDUCE_MIN,
                         .axis = node_axis(node, -1)};
    return true;
}

static void top_k_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    Node *scatter =
        BEGIN(emitter, scatter_elements, emit_zeros(emitter, dy[0], *input_shape(node, 0)), node->outputs[1], dy[0]);
    attribute_set_int(scatter, "axis", node_axis(node, -1));
    dx[0] = emit_end(emitter, scatter);
}

const OpDef op_top_k = {
    .name = "TopK",
    .aliases = "top_k_v2",
    .traits = OP_RANKS,
    .shape_operands = SLOT(1),
    .infer = top_k_infer,
    .eval = top_k_eval,
    .lower = top_k_lower,
    .grad = top_k_grad,
    .upgrades = {{10, {"k"}}},
};

static bool non_zero_compute(const Node *node, const Tensor *in, Tensor *out, Arena *arena, Error *error) {
    (void)node;
    int64_t count = 0, found = 0;
    for (int64_t i = 0, size = shape_count(&in->shape); i < size; i++) count += tensor_get(in, i) != 0;
    *out = (Tensor){TYPE_I64, SHAPE(MAX(in->shape.rank, 1), count), NULL};
    if (!tensor_allocate(out, arena, error)) return false;

    EACH_INDEX (index, &in->shape) {
        if (tensor_get(in, index.flat) == 0) continue;
        for (int axis = 0; axis < in->shape.rank; axis++) tensor_set_int(out, axis * count + found, index.at[axis]);
        found++;
    }
    return true;
}

const OpDef op_non_zero = {
    .name = "NonZero", .aliases = "where_index", .traits = OP_COMPARES, .eval_dynamic_shape = non_zero_compute};

typedef struct {
    float low[2], high[2];
} Box;

static Box box_at(const Tensor *boxes, int64_t index, bool centred) {
    Box box;
    for (int side = 0; side < 2; side++) {
        float a = (float)tensor_get(boxes, 4 * index + side), b = (float)tensor_get(boxes, 4 * index + 2 + side);
        box.low[side] = centred ? a - b / 2 : fminf(a, b);
        box.high[side] = centred ? a + b / 2 : fmaxf(a, b);
    }
    return box;
}

static float intersection_over_union(Box a, Box b) {
    float shared = 1, area_a = 1, area_b = 1;
    for (int side = 0; side < 2; side++) {
        shared *= fmaxf(fminf(a.high[side], b.high[side]) - fmaxf(a.low[side], b.low[side]), 0);
        area_a *= a.high[side] - a.low[side];
        area_b *= b.high[side] - b.low[side];
    }
    return shared > 0 ? shared / (area_a + area_b - shared) : 0;
}

static double optional_number(const Tensor *tensor, double fallback) {
    return tensor->type && shape_count(&tensor->shape) ? tensor_get(tensor, 0) : fallback;
}

/* Leaves the boxes that survive, of one class in one image, at the front of `candidates`, and counts them. */
static int64_t suppress(const Node *node, const Tensor *in, int64_t image, int64_t row, Candidate *candidates) {
    int64_t boxes = in->shape.dims[1], count = 0, kept = 0;
    double most = optional_number(&in[2], 0), overlap = optional_number(&in[3], 0),
           lowest = optional_number(&in[4], -INFINITY);
    bool centred = attribute_int(node, "center_point_box", 0);
    for (int64_t i = 0; i < boxes; i++)
        if (tensor_get(&in[1], row * boxes + i) > lowest)
            candidates[count++] = (Candidate){tensor_get(&in[1], row * boxes + i), i};

    qsort(candidates, (size_t)count, sizeof *candidates, compare_candidates);
    for (int64_t i = 0; i < count; i++) {
        if (!((double)kept < most)) break;
        Box box = box_at(in, image * boxes + candidates[i].index, centred);
        int64_t rival = 0;
        while (rival < kept &&
               intersection_over_union(box, box_at(in, image * boxes + candidates[rival].index, centred)) <= overlap)
            rival++;
        if (rival == kept) candidates[kept++] = candidates[i];
    }
    return kept;
}

static bool suppression_compute(const Node *node, const Tensor *in, Tensor *out, Arena *arena, Error *error) {
    const Shape *scores = &in[1].shape;
    if (scores->rank != 3 || !shape_equal(&in->shape, &SHAPE(scores->dims[0], scores->dims[2], 4)))
        return FAIL(error, "boxes of shape %s do not fit scores of shape %s", shape_text(&in->shape).text,
                    shape_text(scores).text);
    Candidate *candidates = allocate_candidates(scores->dims[2], arena, error);
    *out = (Tensor){TYPE_I64, SHAPE(shape_count(scores), 3), NULL};
    if (!candidates || !tensor_allocate(out, arena, error)) return false;

    int64_t classes = scores->dims[1], *next = out->data;
    for (int64_t row = 0; row * scores->dims[2] < shape_count(scores); row++)
        for (int64_t i = 0, kept = suppress(node, in, row / classes, row, candidates); i < kept; i++) {
            *next++ = row / classes;
            *next++ = row % classes;
            *next++ = candidates[i].index;
        }
    out->shape.dims[0] = (next - (int64_t *)out->data) / 3;
    return true;
}

const OpDef op_non_max_suppression = {.name = "NonMaxSuppression",
                                      .aliases = "nms box_nms",
                                      .traits = OP_RANKS,
                                      .eval_dynamic_shape = suppression_compute};
