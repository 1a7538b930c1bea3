/* MaxPool, AveragePool and their gradient. */
#include "ops/window.h"

static bool pool_geometry(const Node *node, Window *window, Shape *out, Error *error) {
    const Shape *in = input_shape(node, 0);
    return node_require_rank(node, 0, 3, MAX_RANK, error) && window_read(node, in->rank - 2, NULL, window, error) &&
           window_slide(node, in, window, out, error);
}

static bool pool_infer(Node *node, Error *error) {
    Shape shape;
    if (!pool_geometry(node, &(Window){0}, &shape, error)) return false;
    set_shape(node, 0, shape);
    set_shape(node, 1, shape);
    return true;
}

static bool pool_lower(const Node *node, KernelSpec *spec) {
    bool backward = node->op == &op_pool_grad, largest = node->op == &op_max_pool || attribute_int(node, "of_max", 0);
    *spec = (KernelSpec){backward ? KERNEL_POOL_GRAD : KERNEL_POOL, .reduction = largest ? REDUCE_MAX : REDUCE_MEAN,
                         .count_padding = attribute_int(node, "count_include_pad", 0)};
    pool_geometry(node, &spec->window, &(Shape){0}, &(Error){0});
    return !node_output(node, 1);
}

typedef struct {
    double largest, sum, divisor;
    int64_t largest_at; /* within the channel; the first of equals */
} Pooled;

static Pooled pool_window(const KernelSpec *spec, const Tensor *x, int64_t channel_start, const int64_t *position) {
    const Window *window = &spec->window;
    Pooled pooled = {.largest = -INFINITY, .largest_at = UNKNOWN};
    Shape taps = window_shape(window);
    EACH_INDEX (tap, &taps) {
        int64_t offset = window_offset(window, &x->shape, position, tap.at);
        /* The padding counts, if asked, but not the overhang that rounding up adds beyond it. */
        bool padding = spec->count_padding;
        for (int axis = 0; axis < window->rank; axis++)
            padding &= window_tap(window, axis, position[axis], tap.at[axis]) <
                       x->shape.dims[2 + axis] + window->pad_end[axis];
        if (padding || offset != UNKNOWN) pooled.divisor++;
        if (offset == UNKNOWN) continue;
        double value = tensor_get(x, channel_start + offset);
        pooled.sum += value;
        if (pooled.largest_at == UNKNOWN || value > pooled.largest || isnan(value)) {
            pooled.largest = value;
            pooled.largest_at = offset;
        }
    }
    return pooled;
}

static int64_t column_major(const Shape *shape, int64_t offset) {
    int64_t turned = 0;
    if (offset == UNKNOWN) return 0;
    for (int axis = shape->rank - 1; axis >= 2; axis--) {
        turned = turned * shape->dims[axis] + offset % shape->dims[axis];
        offset /= shape->dims[axis];
    }
    return turned;
}

static int64_t channel_start(const Shape *shape, const Index *position) {
    return (position->at[0] * shape->dims[1] + position->at[1]) * shape_span(shape, 2, shape->rank);
}

static bool pool_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    KernelSpec spec;
    pool_lower(node, &spec);
    bool turned = attribute_int(node, "storage_order", 0);
    EACH_INDEX (position, &out->shape) {
        int64_t start = channel_start(&in->shape, &position);
        Pooled pooled = pool_window(&spec, in, start, position.at + 2);
        tensor_set(out, position.flat,
                   spec.reduction == REDUCE_MAX ? pooled.largest : pooled.sum / fmax(pooled.divisor, 1));
        if (out[1].type)
            tensor_set_int(&out[1], position.flat,
                           start + (turned ? column_major(&in->shape, pooled.largest_at) : pooled.largest_at));
    }
    return true;
}

static void pool_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    Node *backward = BEGIN(emitter, pool_grad, node->inputs[0], dy[0]);
    attributes_copy(backward, node);
    attribute_set_int(backward, "of_max", node->op == &op_max_pool);
    dx[0] = emit_end(emitter, backward);
}

static void pool_grad_types(Node *node) {
    set_type(node, 0, node->inputs[0]->type == TYPE_F64 ? TYPE_F64 : TYPE_F32);
}

static bool pool_grad_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    (void)error;
    KernelSpec spec;
    pool_lower(node, &spec);
    Shape taps = window_shape(&spec.window);
    EACH_INDEX (position, &in[1].shape) {
        int64_t start = channel_start(&in->shape, &position);
        Pooled pooled = pool_window(&spec, in, start, position.at + 2);
        EACH_INDEX (tap, &taps) {
            int64_t offset = window_offset(&spec.window, &in->shape, position.at + 2, tap.at);
            double share = spec.reduction == REDUCE_MAX ? (double)(offset == pooled.largest_at) : 1 / pooled.divisor;
            if (offset != UNKNOWN)
                tensor_set(out, start + offset,
                           tensor_get(out, start + offset) + share * tensor_get(&in[1], position.flat));
        }
    }
    return true;
}

#define POOL(title)                                                                                                    \
    .name = (title), .aliases = "pool2d pool3d pooling", .amp = AMP_GRAY, .paddle = AMP_GRAY, .traits = OP_WINDOWED,   \
    .infer = pool_infer, .eval = pool_eval, .lower = pool_lower, .grad = pool_grad

const OpDef op_max_pool = {POOL("MaxPool")};
const OpDef op_average_pool = {POOL("AveragePool")};

const OpDef op_pool_grad = {
    .name = "PoolGrad",
    .traits = OP_WINDOWED | OP_INTERNAL,
    .types = pool_grad_types,
    .infer = infer_like_input,
    .eval = pool_grad_eval,
    .lower = pool_lower,
};
