/* Losses are computed in fp32, whatever the model's precision. */
#include "train/loss.h"

#include "train/gradients.h"

#include <inttypes.h>
#include <math.h>

/* Over a batch. */
typedef struct {
    Value *loss, *correct; /* the latter is NULL where it means nothing */
    Value *counted;        /* the terms in those sums */
} Sums;

/* A softmax of one score is always 1, so a single score must be the logit of a yes. */
static Loss loss_for(Loss wanted, const Shape *output) {
    bool single = output->rank == 1 || (output->rank > 1 && output->dims[output->rank - 1] == 1);
    return wanted == LOSS_CROSS_ENTROPY && single ? LOSS_BINARY_CROSS_ENTROPY : wanted;
}

bool loss_check_labels(Loss loss, const Value *output, const Tensor *labels, Error *error) {
    if (loss == LOSS_MEAN_SQUARED_ERROR || !output || output->shape.rank < 1) return true;
    bool binary = loss_for(loss, &output->shape) == LOSS_BINARY_CROSS_ENTROPY;
    bool shares = binary || dtype_is_float(labels->type);
    int64_t highest = shares ? 1 : output->shape.dims[output->shape.rank - 1] - 1;
    for (int64_t i = 0; i < shape_count(&labels->shape); i++) {
        double label = tensor_get(labels, i);
        if ((label >= 0 && label <= (double)highest) || (label == IGNORED_LABEL && (binary || !shares))) continue;
        return FAIL(error, "label %" PRId64 " is %g, and %s 0 to %" PRId64, i, label,
                    shares ? "this loss takes probabilities from" : "the model has classes", highest);
    }
    return true;
}

static Value *total(Emitter *emitter, Value *value) {
    return emit_sum_to(emitter, emit_cast(emitter, value, TYPE_F32), SCALAR_SHAPE);
}

static Value *top_class(Emitter *emitter, Value *scores) {
    Node *node = BEGIN(emitter, arg_max, scores);
    attribute_set_int(node, "axis", -1);
    return emit_end(emitter, node);
}

/* A model that ends in the loss's own squashing op is trained on what goes into that. */
static Value *logits_of(Emitter *emitter, Value *output, const OpDef *squash) {
    const Node *node =
        output->producer && output->producer->op == &op_cast ? output->producer->inputs[0]->producer : output->producer;
    int64_t axis = node ? attribute_int(node, "axis", -1) : 0;
    bool squashed = node && node->op == squash && (axis == -1 || axis == output->shape.rank - 1);
    return emit_cast(emitter, squashed ? node->inputs[0] : output, TYPE_F32);
}

static Value *is_counted(Emitter *emitter, Value *labels) {
    return EMIT(emitter, not, EMIT(emitter, equal, labels, emit_number(emitter, labels, IGNORED_LABEL)));
}

static Sums cross_entropy(Emitter *emitter, Value *output, Value *labels) {
    Value *logits = logits_of(emitter, output, &op_softmax), *wanted, *counted;
    Shape column = output->shape;
    column.dims[column.rank - 1] = 1;
    if (dtype_is_float(labels->type)) {
        wanted = emit_reshape(emitter, emit_cast(emitter, labels, TYPE_F32), output->shape);
        counted = emit_expand(emitter, emit_number(emitter, logits, 1), column);
    } else {
        Value *classes =
            EMIT(emitter, range, emit_ints(emitter, INTS(0)),
                 emit_ints(emitter, INTS(output->shape.dims[column.rank - 1])), emit_ints(emitter, INTS(1)));
        labels = emit_reshape(emitter, emit_cast(emitter, labels, TYPE_I64), column);
        wanted = emit_cast(emitter, EMIT(emitter, equal, labels, classes), TYPE_F32);
        counted = emit_cast(emitter, is_counted(emitter, labels), TYPE_F32);
    }

    Value *right = EMIT(emitter, equal, top_class(emitter, logits), top_class(emitter, wanted));
    return (Sums){
        .loss = EMIT(emitter, neg, total(emitter, EMIT(emitter, mul, wanted, EMIT(emitter, log_softmax, logits)))),
        .correct = total(emitter, EMIT(emitter, mul, emit_cast(emitter, right, TYPE_F32), counted)),
        .counted = total(emitter, counted),
    };
}

/* softplus(z) - y z, which no logit z makes overflow. */
static Sums binary_cross_entropy(Emitter *emitter, Value *output, Value *labels) {
    Value *logits = logits_of(emitter, output, &op_sigmoid), *zero = emit_number(emitter, logits, 0);
    Value *wanted = emit_reshape(emitter, emit_cast(emitter, labels, TYPE_F32), output->shape);
    Value *counted = is_counted(emitter, wanted);
    Value *losses = EMIT(emitter, sub, EMIT(emitter, softplus, logits), EMIT(emitter, mul, wanted, logits));
    Value *wrong = EMIT(emitter, xor, EMIT(emitter, greater, logits, zero),
                        EMIT(emitter, greater, wanted, emit_number(emitter, wanted, 0.5)));
    return (Sums){
        .loss = total(emitter, EMIT(emitter, where, counted, losses, zero)),
        .correct = total(emitter, EMIT(emitter, and, counted, EMIT(emitter, not, wrong))),
        .counted = total(emitter, counted),
    };
}

static Sums squared_error(Emitter *emitter, Value *output, Value *labels) {
    Value *wanted = emit_reshape(emitter, emit_cast(emitter, labels, TYPE_F32), output->shape);
    Value *miss = EMIT(emitter, sub, emit_cast(emitter, output, TYPE_F32), wanted);
    return (Sums){
        .loss = total(emitter, EMIT(emitter, mul, miss, miss)),
        .counted = emit_number(emitter, miss, (double)shape_count(&output->shape)),
    };
}

static bool add_gradients(const Objective *goal, Emitter *emitter, Value *loss) {
    Graph *graph = emitter->graph;
    Arena scratch = {0};
    Gradients gradients = {NEW_ARRAY(&scratch, Value *, graph->model->value_count)};
    Values targets = {0};
    for (int i = 0; i < goal->target_count; i++) PUSH(&scratch, targets, graph->inputs.items[goal->targets[i]]);
    gradients.of[loss->id] = emit_number(emitter, loss, 1);
    bool ok = gradients_append(graph, loss->producer, &targets, &gradients, emitter->error);
    arena_free(&scratch);
    return ok;
}

bool loss_append(void *objective, Graph *graph, Error *error) {
    static Sums (*const formulas[])(Emitter *, Value *, Value *) = {
        [LOSS_CROSS_ENTROPY] = cross_entropy,
        [LOSS_BINARY_CROSS_ENTROPY] = binary_cross_entropy,
        [LOSS_MEAN_SQUARED_ERROR] = squared_error,
    };
    const Objective *goal = objective;
    Emitter emitter = {.graph = graph, .error = error};
    Value *output = node_input(graph->sink, 0), *labels = graph->inputs.items[graph->inputs.count - 1];
    if (!output || !dtype_is_float(output->type) || !shape_is_known(&output->shape) || !output->shape.rank ||
        !shape_count(&output->shape))
        return FAIL_UNSUPPORTED(error,
                                "%s: training needs a first output of floats, whose shape follows from the inputs'",
                                graph->model->path);
    Loss kind = loss_for(goal->loss, &output->shape);
    int64_t count = shape_count(&output->shape), rows = count / output->shape.dims[output->shape.rank - 1];
    if (shape_count(&labels->shape) != (kind == LOSS_CROSS_ENTROPY && !dtype_is_float(labels->type) ? rows : count))
        return FAIL(error, "a batch of labels is %s%s, which does not fit an output of shape %s",
                    dtype_name(labels->type), shape_text(&labels->shape).text, shape_text(&output->shape).text);

    Sums sums = formulas[kind](&emitter, output, labels);
    /* A batch whose labels are all ignored has no loss and no gradient. */
    Value *mean =
        EMIT(&emitter, div, sums.loss, EMIT(&emitter, max, sums.counted, emit_number(&emitter, sums.loss, 1)));
    node_truncate_inputs(graph->sink, 0);
    graph_add_output(graph, mean);
    graph_add_output(graph, sums.correct ? sums.correct : emit_number(&emitter, mean, NAN));
    graph_add_output(graph, sums.counted);
    return !emitter.failed && (!goal->target_count || add_gradients(goal, &emitter, mean));
}
