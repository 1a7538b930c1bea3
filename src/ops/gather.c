/* Reading and writing by index: the Gather and Scatter families. Every index is checked. */
#include "ops/common.h"

static bool gather_infer(Node *node, Error *error) {
    const Shape *data = input_shape(node, 0), *indices = input_shape(node, 1);
    Shape shape = SCALAR_SHAPE;
    bool ok = node_check_axis(node, 0, error);
    for (int axis = 0; ok && axis < data->rank; axis++) {
        if (axis != node_axis(node, 0))
            ok = shape_append(&shape, data->dims[axis], error);
        else
            for (int i = 0; ok && i < indices->rank; i++) ok = shape_append(&shape, indices->dims[i], error);
    }
    set_shape(node, 0, shape);
    return ok;
}

static bool gather_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    Lines lines = lines_along(&in->shape, node_axis(node, 0));
    int64_t count = shape_count(&in[1].shape);
    for (int64_t row = 0; row * lines.step < shape_count(&out->shape); row++) {
        int64_t index = tensor_get_int(&in[1], row % count);
        if (!index_check(&index, lines.length, error)) return false;
        tensor_copy(out, row * lines.step, in, (row / count * lines.length + index) * lines.step, lines.step);
    }
    return true;
}

/* A 16-bit table that was made from fp32 is read as that, so that fusion can skip the rounding of its rows. */
static bool round_after_picking(Emitter *emitter, Node *node) {
    const Value *table = node->inputs[0];
    const Constant *source = value_is_constant(table) ? table->constant->source : NULL;
    if (!source || table->constant->exponent || table->constant->rounding != ROUND_NEAREST) return false;
    if (attribute_int(node, TABLE_IS_EXACT, 0)) return false;

    Value *wide = graph_add_initializer(emitter->graph, table->name, source);
    Value *rows = emit_gather(emitter, wide, node->inputs[1], node_axis(node, 0));
    emit_replace(emitter, node->outputs[0], rows);
    return true;
}

/* One fixed index is a view. One that follows from sizes, such as a position, stays an operand, since it changes. */
static bool gather_expand(Emitter *emitter, Node *node) {
    const Value *indices = node->inputs[1];
    int axis = node_axis(node, 0);
    if (round_after_picking(emitter, node)) return true;
    if (!value_scalar(indices, &(double){0}) || indices->measured) return false;
    int64_t index = tensor_get_int(indices->known, 0);
    if (!index_check(&(int64_t){index}, input_shape(node, 0)->dims[axis], &(Error){0})) return false;

    Value *picked = emit_slice(emitter, node->inputs[0], axis, index, index == -1 ? INT64_MAX : index + 1, 1);
    picked = emit_squeeze(emitter, picked, 1U << axis);
    emit_replace(emitter, node->outputs[0], emit_unsqueeze(emitter, picked, ((1U << indices->shape.rank) - 1) << axis));
    return true;
}

static bool gather_lower(const Node *node, KernelSpec *spec) {
    *spec = (KernelSpec){KERNEL_GATHER, .axis = node_axis(node, 0)};
    return true;
}

static void gather_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    dx[0] = emit_scatter_add(emitter, dy[0], node->inputs[1], node_axis(node, 0), *input_shape(node, 0));
}

const OpDef op_gather = {
    .name = "Gather",
    .aliases = "lookup_table lookup_table_v2 embedding take",
    .amp = AMP_GRAY,
    .traits = OP_MOVES | OP_LOOKS_UP | OP_EXPANDS_ALIKE,
    .expansion_reads = SLOT(1),
    .infer = gather_infer,
    .eval = gather_eval,
    .expand = gather_expand,
    .lower = gather_lower,
    .grad = gather_grad,
};

static Exact combine(const char *reduction, DType type, Exact old, Exact update) {
    if (!strcmp(reduction, "add")) return exact_add(type, old, update);
    if (!strcmp(reduction, "mul")) return exact_multiply(type, old, update);
    if (isnan(update)) return update;
    bool wins = !strcmp(reduction, "min") ? update < old : update > old;
    return wins ? update : old;
}

/* Moves `count` elements between a place in the data and a place in the result or, for a scatter, the updates. */
static void transfer(const char *reduction, const Tensor *in, const Tensor *out, int64_t data_at, int64_t other_at,
                     int64_t count) {
    const Tensor *updates = &in[2];
    if (!updates->type)
        tensor_copy(out, other_at, in, data_at, count);
    else if (*reduction == 'n')
        tensor_copy(out, data_at, updates, other_at, count);
    else
        for (int64_t i = 0; i < count; i++)
            exact_set(out, data_at + i,
                      combine(reduction, out->type, exact_get(out, data_at + i), exact_get(updates, other_at + i)));
}

/* `picked` is the shape of what a gather gives, and of what a scatter takes. */
static bool finish_infer(Node *node, const Shape *picked, Error *error) {
    static const char *const reductions[] = {"none", "add", "mul", "min", "max", "mean"};
    bool known = false;
    for (int i = 0; i < COUNT_OF(reductions); i++) known |= attribute_is(node, "reduction", "none", reductions[i]);
    if (!known) return FAIL(error, "there is no reduction \"%s\"", attribute_string(node, "reduction", ""));

    set_shape(node, 0, node_input(node, 2) ? *input_shape(node, 0) : *picked);
    return !node_input(node, 2) || shape_equal(input_shape(node, 2), picked) ||
           FAIL(error, "the updates have shape %s, and must have %s", shape_text(input_shape(node, 2)).text,
                shape_text(picked).text);
}

static bool elements_infer(Node *node, Error *error) {
    const Shape *data = input_shape(node, 0), *indices = input_shape(node, 1);
    if (!node_check_axis(node, 0, error) || !node_require_rank(node, 1, data->rank, data->rank, error)) return false;
    for (int axis = 0; axis < data->rank; axis++)
        if (axis != node_axis(node, 0) && indices->dims[axis] > data->dims[axis])
            return FAIL(error, "indices of shape %s reach outside data of shape %s", shape_text(indices).text,
                        shape_text(data).text);
    return finish_infer(node, indices, error);
}

static bool elements_move(const Node *node, const char *reduction, const Tensor *in, const Tensor *out, Error *error) {
    int axis = node_axis(node, 0);
    if (in[2].type) tensor_copy(out, 0, in, 0, shape_count(&out->shape));
    EACH_INDEX (index, &in[1].shape) {
        Index place = index;
        place.at[axis] = tensor_get_int(&in[1], index.flat);
        if (!index_check(&place.at[axis], in->shape.dims[axis], error)) return false;
        transfer(reduction, in, out, shape_offset(&in->shape, place.at, in->shape.rank), index.flat, 1);
    }
    return true;
}

static bool tuples_infer(Node *node, Error *error) {
    const Shape *data = input_shape(node, 0), *indices = input_shape(node, 1);
    if (!node_require_rank(node, 1, 1, MAX_RANK, error)) return false;
    int64_t batch = attribute_int(node, "batch_dims", 0), depth = indices->dims[indices->rank - 1];
    bool ok = batch >= 0 && batch < indices->rank && batch + depth <= data->rank;
    for (int axis = 0; ok && axis < batch; axis++) ok = indices->dims[axis] == data->dims[axis];
    if (!ok)
        return FAIL(error, "indices of shape %s do not fit data of shape %s", shape_text(indices).text,
                    shape_text(data).text);
    Shape picked = *indices;
    picked.rank--;
    for (int64_t axis = batch + depth; ok && axis < data->rank; axis++)
        ok = shape_append(&picked, data->dims[axis], error);
    return ok && finish_infer(node, &picked, error);
}

static bool tuples_move(const Node *node, const char *reduction, const Tensor *in, const Tensor *out, Error *error) {
    const Shape *indices = &in[1].shape;
    int batch = (int)attribute_int(node, "batch_dims", 0), depth = (int)indices->dims[indices->rank - 1];
    int64_t length = shape_span(&in->shape, batch + depth, in->shape.rank),
            per_batch = shape_span(indices, batch, indices->rank - 1);
    if (in[2].type) tensor_copy(out, 0, in, 0, shape_count(&out->shape));

    for (int64_t tuple = 0, tuples = length ? shape_span(indices, 0, indices->rank - 1) : 0; tuple < tuples; tuple++) {
        int64_t row = tuple / per_batch;
        for (int i = 0; i < depth; i++) {
            int64_t index = tensor_get_int(&in[1], tuple * depth + i);
            if (!index_check(&index, in->shape.dims[batch + i], error)) return false;
            row = row * in->shape.dims[batch + i] + index;
        }
        transfer(reduction, in, out, row * length, tuple * length, length);
    }
    return true;
}

static void gather_many_grad(Emitter *emitter, const Node *node, Value *const *dy, Value **dx) {
    Value *updates = emit_widen(emitter, dy[0]),
          *operands[] = {emit_zeros(emitter, updates, *input_shape(node, 0)), node->inputs[1], updates};
    Node *scatter = emit_begin(emitter, node->op == &op_gather_nd ? &op_scatter_nd : &op_scatter_elements, 3, operands);
    attributes_copy(scatter, node);
    attribute_set_string(scatter, "reduction", "add");
    dx[0] = emit_end(emitter, scatter);
}

/* Scatters by the node's own indexing. */
typedef bool Scatter(const Node *node, const char *reduction, const Tensor *in, const Tensor *out, Error *error);

/* A mean takes three sums. Integers are summed in halves, which cannot overflow. */
typedef enum { COUNT, LOW_HALF, HIGH_HALF, PARTS } Part;

static bool take_part(const Tensor *tensor, Part part, Tensor *taken, Arena *arena, Error *error) {
    bool real = dtype_is_float(tensor->type);
    *taken = (Tensor){.type = real ? TYPE_F64 : TYPE_I64, .shape = tensor->shape};
    if (!tensor_allocate(taken, arena, error)) return false;
    for (int64_t i = 0; i < shape_count(&tensor->shape); i++) {
        Exact number = exact_get(tensor, i), high = real ? 0 : floorl(number / 0x1p32L);
        const Exact parts[] = {[COUNT] = 1, [LOW_HALF] = number - high * 0x1p32L, [HIGH_HALF] = high};
        exact_set(taken, i, parts[part]);
    }
    return true;
}

/* A mean of integers is rounded down. */
static void store_mean(const Tensor *out, const Tensor *totals, int64_t at) {
    if (dtype_is_float(out->type)) {
        tensor_set(out, at, tensor_get(&totals[LOW_HALF], at) / tensor_get(&totals[COUNT], at));
        return;
    }
    __int128 sum =
        (__int128)tensor_get_int(&totals[HIGH_HALF], at) * ((int64_t)1 << 32) + tensor_get_int(&totals[LOW_HALF], at);
    __int128 count = tensor_get_int(&totals[COUNT], at), mean = sum / count;
    tensor_set_int(out, at, (int64_t)(sum % count < 0 ? mean - 1 : mean));
}

static bool scatter_mean(const Node *node, Scatter *scatter, const Tensor *in, const Tensor *out, Error *error) {
    Arena scratch = {0};
    Tensor totals[PARTS];
    bool ok = true;
    for (Part part = 0; ok && part < PARTS; part++) {
        Tensor operands[] = {{0}, in[1], {0}};
        ok = take_part(&in[0], part, &operands[0], &scratch, error) &&
             take_part(&in[2], part, &operands[2], &scratch, error);
        totals[part] = operands[0];
        ok = ok && scatter(node, "add", operands, &totals[part], error);
    }

    if (ok)
        for (int64_t i = 0; i < shape_count(&out->shape); i++) store_mean(out, totals, i);
    arena_free(&scratch);
    return ok;
}

static bool indexed_eval(const Node *node, const Tensor *in, const Tensor *out, Error *error) {
    Scatter *move = node->op->infer == tuples_infer ? tuples_move : elements_move;
    const char *reduction = attribute_string(node, "reduction", "none");
    return !strcmp(reduction, "mean") ? scatter_mean(node, move, in, out, error)
                                      : move(node, reduction, in, out, error);
}

static bool indexed_lower(const Node *node, KernelSpec *spec) {
    *spec = (KernelSpec){.kind = KERNEL_INDEXED,
                         .by_tuples = node->op->infer == tuples_infer,
                         .adds = attribute_is(node, "reduction", "none", "add")};
    spec->axis = spec->by_tuples ? (int)attribute_int(node, "batch_dims", 0) : node_axis(node, 0);
    return spec->adds || attribute_is(node, "reduction", "none", "none");
}

static void become_scatter_elements(Emitter *emitter, Node *node) {
    (void)emitter;
    node_become(node, &op_scatter_elements);
}

#define INDEXED(title, kind)                                                                                           \
    .name = (title), .amp = AMP_GRAY, .traits = OP_MOVES | OP_INDEXES, .infer = kind##_infer, .eval = indexed_eval,    \
    .lower = indexed_lower

const OpDef op_gather_elements = {INDEXED("GatherElements", elements), .grad = gather_many_grad};
const OpDef op_gather_nd = {INDEXED("GatherND", tuples), .grad = gather_many_grad};
const OpDef op_scatter_elements = {INDEXED("ScatterElements", elements)};
const OpDef op_scatter_nd = {INDEXED("ScatterND", tuples)};
const OpDef op_scatter = {INDEXED("Scatter", elements), .upgrades = {{11, .apply = become_scatter_elements}}};
