/* Losses are computed in fp32, whatever the model's precision. */
#include "train/loss.h"

#include "train/gradients.h"

static Value *mean_of(Emitter *emitter, Value *value, int64_t count) {
    return emit_scale(emitter, emit_sum_to(emitter, value, SCALAR_SHAPE), 1 / (double)count);
}

static Value *top_class(Emitter *emitter, Value *scores) {
    Node *node = BEGIN(emitter, arg_max, scores);
    attribute_set_int(node, "axis", -1);
    return emit_end(emitter, node);
}

/* A model that ends in a softmax is trained on what goes into it. */
static Value *logits_of(Value *output) {
    const Node *node =
        output->producer && output->producer->op == &op_cast ? output->producer->inputs[0]->producer : output->producer;
    int64_t axis = node ? attribute_int(node, "axis", -1) : 0;
    return node && node->op == &op_softmax && (axis == -1 || axis == output->shape.rank - 1) ? node->inputs[0] : output;
}

static Value *as_distribution(Emitter *emitter, Value *labels, const Shape *scores) {
    if (dtype_is_float(labels->type)) return emit_reshape(emitter, emit_cast(emitter, labels, TYPE_F32), *scores);
    Shape column = *scores;
    column.dims[column.rank - 1] = 1;
    Value *classes = EMIT(emitter, range, emit_ints(emitter, INTS(0)),
                          emit_ints(emitter, INTS(scores->dims[scores->rank - 1])), emit_ints(emitter, INTS(1)));
    return emit_cast(emitter,
                     EMIT(emitter, equal, emit_reshape(emitter, emit_cast(emitter, labels, TYPE_I64), column), classes),
                     TYPE_F32);
}

bool add_loss(void *objective, Graph *graph, Error *error) {
    const Objective *goal = objective;
    Emitter emitter = {.graph = graph, .error = error};
    Value *output = node_input(graph->sink, 0), *labels = graph->inputs.items[graph->inputs.count - 1];
    bool entropy = goal->loss == LOSS_CROSS_ENTROPY;
    if (!output || !dtype_is_float(output->type) || !shape_is_known(&output->shape) || !output->shape.rank ||
        !shape_count(&output->shape))
        return FAIL_UNSUPPORTED(error,
                                "%s: training needs a first output of floats, whose shape follows from the inputs'",
                                graph->model->path);
    int64_t count = shape_count(&output->shape), rows = count / output->shape.dims[output->shape.rank - 1];
    if (shape_count(&labels->shape) != (entropy && !dtype_is_float(labels->type) ? rows : count))
        return FAIL(error, "a batch of labels is %s%s, which does not fit an output of shape %s",
                    dtype_name(labels->type), shape_text(&labels->shape).text, shape_text(&output->shape).text);

    Value *scores = entropy ? logits_of(output) : output, *wide = emit_cast(&emitter, scores, TYPE_F32);
    Value *wanted = as_distribution(&emitter, entropy ? labels : emit_cast(&emitter, labels, TYPE_F32), &output->shape);
    Value *miss = entropy ? NULL : EMIT(&emitter, sub, wide, wanted);
    Value *loss = entropy ? mean_of(&emitter, EMIT(&emitter, mul, wanted, EMIT(&emitter, log_softmax, wide)), -rows)
                          : mean_of(&emitter, EMIT(&emitter, mul, miss, miss), count);
    Node *last = graph->last;
    node_truncate_inputs(graph->sink, 0);
    graph_add_output(graph, loss);
    graph_add_output(
        graph,
        mean_of(&emitter,
                emit_cast(&emitter, EMIT(&emitter, equal, top_class(&emitter, wide), top_class(&emitter, wanted)),
                          TYPE_F32),
                rows));
    if (emitter.failed || !goal->target_count) return !emitter.failed;

    Arena scratch = {0};
    Gradients gradients = {NEW_ARRAY(&scratch, Value *, graph->model->value_count)};
    Values targets = {0};
    for (int i = 0; i < goal->target_count; i++) PUSH(&scratch, targets, graph->inputs.items[goal->targets[i]]);
    gradients.of[loss->id] = emit_number(&emitter, loss, 1);
    bool ok = append_gradients(graph, last, &targets, &gradients, error);
    arena_free(&scratch);
    return ok;
}
