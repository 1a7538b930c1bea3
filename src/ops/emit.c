/* The node builder. */
#include "ops/emit.h"

Emitter emitter_at(Node *node, Error *error) {
    return (Emitter){.graph = node->graph, .before = node, .origin = node, .error = error};
}

static const char *name_for(const Emitter *emitter, const char *role) {
    Model *model = emitter->graph->model;
    const char *origin = emitter->origin ? node_label(emitter->origin) : role;
    return emitter->for_file ? model_fresh_name(model, arena_printf(&model->arena, "%s.%s", origin, role)) : origin;
}

Node *emit_begin_with_results(Emitter *emitter, const OpDef *op, int input_count, Value *const *inputs,
                              int output_count) {
    Node *node = graph_add_node(emitter->graph, emitter->before, op->name, input_count, output_count);
    node->op = op;
    node->name = name_for(emitter, op->name);
    node->domain = op->traits & OP_INTERNAL ? "bf16rewrite" : op_domain(op);
    if (emitter->origin) {
        node->origin = node_origin(emitter->origin);
        node->ruling = emitter->origin->ruling;
        node->line = emitter->origin->line;
        node->scope = emitter->origin->scope;
        node->guard_levels = emitter->origin->guard_levels;
        node->metadata = emitter->origin->metadata;
        node->metadata.capacity = 0;
    }
    if (emitter->replacement) {
        node->replacement = emitter->replacement;
        node->origin = NULL;
    }

    for (int slot = 0; slot < input_count; slot++) node_set_input(node, slot, inputs[slot]);
    for (int slot = 0; slot < output_count; slot++)
        node_set_output(node, slot, graph_add_value(emitter->graph, node->name));
    return node;
}

Node *emit_begin(Emitter *emitter, const OpDef *op, int input_count, Value *const *inputs) {
    return emit_begin_with_results(emitter, op, input_count, inputs, 1);
}

Value *emit_end(Emitter *emitter, Node *node) {
    if (emitter->ignores_misfits) {
        node_infer(node, &(Error){0});
        return node->outputs[0];
    }

    emitter->failed = emitter->failed || !node_infer(node, emitter->error);
    /* The formula goes on to its end, so give it something to go on with. */
    if (emitter->failed)
        for (int slot = 0; slot < node->output_count; slot++) {
            node->outputs[slot]->type = node->input_count ? node->inputs[0]->type : TYPE_F32;
            node->outputs[slot]->shape = node->input_count ? node->inputs[0]->shape : SCALAR_SHAPE;
        }
    return node->outputs[0];
}

void emit_replace(Emitter *emitter, Value *old, Value *value) {
    if (!old) return;
    Value *typed = old->type ? emit_cast(emitter, value, old->type) : value;
    if (typed != value) typed->producer->annotations.implied = true;
    if (!emitter->for_file && typed->id > old->id && !typed->uses) typed->name = old->name;
    value_replace_uses(old, typed);
}

Value *emit_constant(Emitter *emitter, DType type, Shape shape, Tensor *contents) {
    Arena *arena = &emitter->graph->model->arena;
    *contents = (Tensor){type, shape, NULL};
    if (!tensor_allocate(contents, arena, emitter->error)) {
        emitter->failed = true;
        *contents = (Tensor){type, SHAPE(0), arena_alloc(arena, 0)};
    }
    return graph_add_initializer(emitter->graph, name_for(emitter, "const"), constant_of(arena, contents));
}

Value *emit_ints(Emitter *emitter, Ints values) {
    Tensor contents;
    Value *value = emit_constant(emitter, TYPE_I64, SHAPE(values.count), &contents);
    for (int64_t i = 0; i < contents.shape.dims[0]; i++) tensor_set_int(&contents, i, values.items[i]);
    return value;
}

Value *emit_typed_number(Emitter *emitter, DType type, double number) {
    Tensor contents;
    Value *value = emit_constant(emitter, type, SCALAR_SHAPE, &contents);
    tensor_set(&contents, 0, number);
    return value;
}

Value *emit_number(Emitter *emitter, const Value *like, double number) {
    return emit_typed_number(emitter, like->type, number);
}

Value *emit_refuse(Emitter *emitter, Value *any, const char *what) {
    if (!emitter->failed) error_set(emitter->error, ERROR_UNSUPPORTED, "%s cannot be executed", what);
    emitter->failed = true;
    return any;
}

Value *emit_reshape_symbolic(Emitter *emitter, Value *value, Ints dims) {
    return EMIT(emitter, reshape, value, emit_ints(emitter, dims));
}

Value *emit_slice_symbolic(Emitter *emitter, Value *value, int axis, int64_t start, int64_t end) {
    return EMIT(emitter, slice, value, emit_ints(emitter, INTS(start)), emit_ints(emitter, INTS(end)),
                emit_ints(emitter, INTS(axis)));
}

Value *emit_count_up(Emitter *emitter, DType type, int64_t count) {
    return EMIT(emitter, range, emit_typed_number(emitter, type, 0), emit_typed_number(emitter, type, (double)count),
                emit_typed_number(emitter, type, 1));
}

bool emit_decide(Emitter *emitter, Value *condition) {
    if (!condition->known) return false;
    EMIT(emitter, assume, condition);
    return tensor_get_int(condition->known, 0);
}

void emit_pin_sizes(Emitter *emitter, Value *value) {
    EMIT(emitter, assume, EMIT(emitter, shape, value));
}

Value *emit_sizes_with(Emitter *emitter, Value *value, int axis, Value *size) {
    Value *parts[] = {emit_sizes(emitter, value, 0, axis), size,
                      emit_sizes(emitter, value, axis + 1, value->shape.rank)};
    return emit_concat(emitter, parts, COUNT_OF(parts), 0);
}

Value *emit_reshape_to(Emitter *emitter, Value *value, Value *sizes) {
    Node *node = BEGIN(emitter, reshape, value, sizes);
    attribute_set_int(node, "allowzero", 1);
    return emit_end(emitter, node);
}

Value *emit_require(Emitter *emitter, Value *value, Value *condition, const char *complaint) {
    Node *node = BEGIN(emitter, require, value, condition);
    attribute_set_string(node, "complaint", complaint);
    return emit_end(emitter, node);
}

Value *emit_zeros(Emitter *emitter, const Value *like, Shape shape) {
    return emit_expand(emitter, emit_number(emitter, like, 0), shape);
}

Value *emit_cast(Emitter *emitter, Value *value, DType type) {
    if (value->type == type) return value;
    Node *node = BEGIN(emitter, cast, value);
    attribute_set_int(node, "to", type);
    return emit_end(emitter, node);
}

Value *emit_widen(Emitter *emitter, Value *value) {
    return value && dtype_is_narrow(value->type) ? emit_cast(emitter, value, TYPE_F32) : value;
}

Value *emit_scale(Emitter *emitter, Value *value, double factor) {
    if (factor == 1) return value;
    value = emit_widen(emitter, value);
    return EMIT(emitter, mul, value, emit_number(emitter, value, factor));
}

Value *emit_reshape(Emitter *emitter, Value *value, Shape shape) {
    if (shape_equal(&value->shape, &shape)) return value;
    return emit_reshape_to(emitter, value, emit_ints(emitter, (Ints){shape.dims, shape.rank}));
}

Value *emit_expand(Emitter *emitter, Value *value, Shape shape) {
    if (shape_equal(&value->shape, &shape)) return value;
    return EMIT(emitter, expand, value, emit_ints(emitter, (Ints){shape.dims, shape.rank}));
}

static Value *emit_axes(Emitter *emitter, unsigned axes) {
    Shape list = {0};
    for (int axis = 0; axis < MAX_RANK; axis++)
        if (axes >> axis & 1) list.dims[list.rank++] = axis;
    return emit_ints(emitter, (Ints){list.dims, list.rank});
}

Value *emit_unsqueeze(Emitter *emitter, Value *value, unsigned axes) {
    return axes ? EMIT(emitter, unsqueeze, value, emit_axes(emitter, axes)) : value;
}

Value *emit_squeeze(Emitter *emitter, Value *value, unsigned axes) {
    return axes ? EMIT(emitter, squeeze, value, emit_axes(emitter, axes)) : value;
}

Value *emit_to_rank(Emitter *emitter, Value *value, int rank) {
    if (rank < value->shape.rank) return emit_squeeze(emitter, value, (1U << (value->shape.rank - rank)) - 1);
    return emit_unsqueeze(emitter, value, (1U << (rank - value->shape.rank)) - 1);
}

Value *emit_sizes(Emitter *emitter, Value *value, int from, int to) {
    Node *node = BEGIN(emitter, shape, value);
    attribute_set_int(node, "start", from);
    attribute_set_int(node, "end", to);
    return emit_end(emitter, node);
}

Value *emit_transpose(Emitter *emitter, Value *value, Ints order) {
    int in_place = 0;
    while (in_place < order.count && order.items[in_place] == in_place) in_place++;
    if (in_place >= order.count) return value;
    Node *node = BEGIN(emitter, transpose, value);
    attribute_set_ints(node, "perm", order);
    return emit_end(emitter, node);
}

Value *emit_move_axis(Emitter *emitter, Value *value, int from, int to) {
    int64_t order[MAX_RANK] = {0};
    for (int axis = 0, other = 0; axis < value->shape.rank; axis++) {
        if (other == from) other++;
        order[axis] = axis == to ? from : other++;
    }
    return emit_transpose(emitter, value, (Ints){order, value->shape.rank});
}

Value *emit_swap_last_two(Emitter *emitter, Value *value) {
    return emit_move_axis(emitter, value, value->shape.rank - 1, value->shape.rank - 2);
}

Value *emit_slice(Emitter *emitter, Value *value, int axis, int64_t start, int64_t end, int64_t step) {
    if (!start && step == 1 && end == value->shape.dims[axis]) return value;
    return EMIT(emitter, slice, value, emit_ints(emitter, INTS(start)), emit_ints(emitter, INTS(end)),
                emit_ints(emitter, INTS(axis)), emit_ints(emitter, INTS(step)));
}

Value *emit_concat(Emitter *emitter, Value *const *parts, int count, int axis) {
    if (count == 1) return parts[0];
    Node *node = emit_begin(emitter, &op_concat, count, parts);
    attribute_set_int(node, "axis", axis);
    return emit_end(emitter, node);
}

Value *emit_gather(Emitter *emitter, Value *value, Value *indices, int axis) {
    Node *node = BEGIN(emitter, gather, value, indices);
    attribute_set_int(node, "axis", axis);
    return emit_end(emitter, node);
}

Value *emit_along(Emitter *emitter, Value *vector, int axis, int rank) {
    Shape shape = {.rank = rank - axis};
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = i ? 1 : shape_count(&vector->shape);
    return emit_reshape(emitter, vector, shape);
}

Value *emit_end_wide(Emitter *emitter, Node *node) {
    if (dtype_is_narrow(node->inputs[0]->type)) node->annotations.wide_result = true;
    return emit_end(emitter, node);
}

Value *emit_product(Emitter *emitter, Value *a, Value *b) {
    return emit_end_wide(emitter, BEGIN(emitter, matmul, a, b));
}

Value *emit_reduce(Emitter *emitter, const OpDef *op, Value *value, unsigned axes) {
    axes &= (1U << value->shape.rank) - 1;
    value = emit_widen(emitter, value);
    if (!axes) return value;
    return emit_end(emitter, emit_begin(emitter, op, 2, (Value *[]){value, emit_axes(emitter, axes)}));
}

Value *emit_sum_to(Emitter *emitter, Value *value, Shape shape) {
    unsigned axes = 0;
    for (int axis = 0, extra = value->shape.rank - shape.rank; axis < value->shape.rank; axis++)
        if (value->shape.dims[axis] != 1 && (axis < extra || shape.dims[axis - extra] == 1)) axes |= 1U << axis;
    return emit_reshape(emitter, axes ? emit_reduce(emitter, &op_reduce_sum, value, axes) : value, shape);
}

Value *emit_scatter_add(Emitter *emitter, Value *updates, Value *indices, int axis, Shape shape) {
    int64_t outer = shape_span(&shape, 0, axis), inner = shape_span(&shape, axis + 1, shape.rank),
            count = shape_count(&indices->shape);
    updates =
        emit_move_axis(emitter, emit_reshape(emitter, emit_widen(emitter, updates), SHAPE(outer, count, inner)), 1, 0);
    Node *node = BEGIN(emitter, scatter_nd, emit_zeros(emitter, updates, SHAPE(shape.dims[axis], outer, inner)),
                       emit_reshape(emitter, emit_cast(emitter, indices, TYPE_I64), SHAPE(count, 1)), updates);
    attribute_set_string(node, "reduction", "add");
    return emit_reshape(emitter, emit_move_axis(emitter, emit_end(emitter, node), 0, 1), shape);
}
