/* Every node's effect on the outputs, from one run of one graph.
 *
 * Beside each demoted node the fp32 graph gets a shadow, which computes the same from rounded operands. Their
 * difference d is the node's own error, free of all that it would inherit. To first order d moves the outputs by J d,
 * and for random signs r the mean of (r . J d)^2 is |J d|^2. A backward pass gives r J for all nodes at once.
 *
 * A few such projections are noisy. If the elements of d are independent, the squares of the projection's terms sum
 * to the same, with almost no noise; so that sum is used, unless the projections contradict it.
 *
 * A Tap after each such node marks it through inlining and the choice of branches. Those that end up in the outermost
 * plan give way to the projections. The others, in loops or after shapes that depend on data, only meter d. */
#include "accuracy/node_errors.h"
#include "base/random.h"
#include "ir/clone.h"
#include "passes/execution.h"
#include "session/load.h"

#include "accuracy/pairing.h"
#include <math.h>

/* A plan's first output lists its taps' nodes. Then come these for each tap, each a pair of moments: of its difference
 * and of its result with themselves, and of each gradient with the difference. */
enum { OWN_ERROR, OWN_SIZE, FIRST_PROJECTION, MEASURES = FIRST_PROJECTION + SENSITIVITY_BACKWARD_PASSES };
enum { SUM, SUM_OF_SQUARES };

typedef struct {
    NodeErrors *errors;
    const SkippedRoundings *skipped;
    const Judge *judge;
    LIST(double) weights; /* of the outputs, which are the subjects */
    Random random;
    Runner runner;
} Sensitivity;

static Value *round_trip(Emitter *emitter, Value *value, DType low) {
    return emit_cast(emitter, emit_cast(emitter, value, low), TYPE_F32);
}

/* What a narrow value is a rearrangement of. */
static const Value *before_moves(const Value *value) {
    while (value->producer && op_has(value->producer, OP_MOVES) && dtype_is_narrow(value->type))
        value = value->producer->inputs[0];
    return value;
}

static bool is_skipped(const Sensitivity *sensitivity, const Value *value) {
    return table_get(&sensitivity->skipped->names, before_moves(value)->name);
}

/* A rounding lies between two nodes, and is blamed on the product if one of them is; else on the reader. */
static bool rounds_operand(const Sensitivity *sensitivity, const Node *rewritten, int slot) {
    const Value *operand = node_input(rewritten, slot);
    if (!operand || !dtype_is_narrow(node_errors_stored_type(operand))) return false;
    if (operand->type == TYPE_F32) return true;

    const Value *source = before_moves(operand);
    if (source->producer && op_has(source->producer, OP_MATMUL_OR_CONV) && dtype_is_narrow(source->type)) return false;
    return op_has(rewritten, OP_MATMUL_OR_CONV) || !is_skipped(sensitivity, operand);
}

static bool rounds_result(const Sensitivity *sensitivity, const Node *rewritten) {
    const Value *result = rewritten->outputs[0];
    if (!dtype_is_narrow(result->type) || is_skipped(sensitivity, result)) return false;

    bool widened = false;
    EACH_USE (use, result) widened |= use->node->op == &op_cast || node_is_sink(use->node);
    return widened || op_has(rewritten, OP_MATMUL_OR_CONV);
}

static Value *sum_of_squares(Emitter *emitter, Value *value) {
    Node *node = BEGIN(emitter, reduce_sum_square, value);
    attribute_set_int(node, "keepdims", 0);
    return emit_end(emitter, node);
}

static void add_shadow(const Sensitivity *sensitivity, Node *node, NodeError *entry) {
    const Node *rewritten = entry->rewritten;
    Emitter emitter = {.graph = node->graph, .before = node->next, .origin = node, .error = &(Error){0}};
    Value **operands = NEW_ARRAY(node_arena(node), Value *, node->input_count);
    for (int slot = 0; slot < node->input_count; slot++) {
        Value *operand = node->inputs[slot];
        bool rounded = operand && operand->type == TYPE_F32 && rounds_operand(sensitivity, rewritten, slot);
        operands[slot] =
            rounded ? round_trip(&emitter, operand, node_errors_stored_type(rewritten->inputs[slot])) : operand;
    }

    Node *shadow = emit_begin_with_results(&emitter, node->op, node->input_count, operands, node->output_count);
    attributes_copy(shadow, node);
    Value *result = emit_end(&emitter, shadow);
    if (rounds_result(sensitivity, rewritten)) result = round_trip(&emitter, result, rewritten->outputs[0]->type);

    /* The tap takes over the result, with its readers. */
    Value *read = node->outputs[0], *exact = graph_add_value(node->graph, read->name);
    exact->type = read->type;
    Node *tap = BEGIN(&emitter, tap, exact, EMIT(&emitter, sub, result, exact));
    node_set_output(node, 0, exact);
    node_set_output(tap, 0, read);
    tap->annotations.meter = &entry->own;
    attribute_set_int(tap, "node", entry - sensitivity->errors->nodes.items);
}

/* Random signs, scaled so that the effect on this output comes out relative to its size. */
static Value *random_gradient(Sensitivity *sensitivity, Emitter *emitter, Value *output, double weight) {
    Tensor signs;
    Value *random = emit_constant(emitter, TYPE_F32, output->shape, &signs);
    for (int64_t i = 0, count = shape_count(&signs.shape); i < count; i++)
        tensor_set(&signs, i, random_next(&sensitivity->random) >> 63 ? weight : -weight);

    Value *not_zero = emit_number(emitter, output, 1e-30);
    Value *size = EMIT(emitter, sqrt, EMIT(emitter, add, sum_of_squares(emitter, output), not_zero));
    return EMIT(emitter, div, random, size);
}

/* The shadows' taps and measures, while the graph gets its backward passes. */
typedef struct {
    Emitter emitter;
    Node *last; /* of the forward pass */
    Values results, differences;
    LIST(int64_t) nodes;
    Value **measures; /* MEASURES for each shadow; NULL for a projection that no gradient reaches */
    Arena scratch;
} Projector;

static bool add_backward_pass(Sensitivity *sensitivity, Projector *projector, int pass) {
    Emitter *emitter = &projector->emitter;
    Graph *graph = emitter->graph;
    Gradients gradients = {.of = NEW_ARRAY(&projector->scratch, Value *, graph->model->value_count), .tolerant = true};
    for (int slot = 0; slot < sensitivity->weights.count; slot++) {
        Value *output = graph->sink->inputs[slot];
        if (output->type == TYPE_F32 && shape_is_known(&output->shape))
            gradients.of[output->id] = random_gradient(sensitivity, emitter, output, sensitivity->weights.items[slot]);
    }
    if (!autodiff_append(graph, projector->last, &projector->results, &gradients, emitter->error)) return false;

    for (int i = 0; i < projector->results.count; i++) {
        Value *gradient = gradients.of[projector->results.items[i]->id];
        if (gradient)
            projector->measures[i * MEASURES + FIRST_PROJECTION + pass] =
                EMIT(emitter, moments, gradient, projector->differences.items[i]);
    }
    return !emitter->failed;
}

static void give_measures(Projector *projector) {
    Emitter *emitter = &projector->emitter;
    Tensor contents;
    Value *missing = emit_constant(emitter, TYPE_F32, SHAPE(2), &contents);
    tensor_set(&contents, SUM, NAN);

    /* The model's outputs stay, at the end, so that the taps before them run. */
    Values outputs = node_operands(emitter->graph->sink, &projector->scratch);
    node_truncate_inputs(emitter->graph->sink, 0);
    graph_add_output(emitter->graph, emit_ints(emitter, (Ints){projector->nodes.items, projector->nodes.count}));
    for (int i = 0; i < projector->nodes.count * MEASURES; i++)
        graph_add_output(emitter->graph, projector->measures[i] ? projector->measures[i] : missing);
    for (int i = 0; i < outputs.count; i++) graph_add_output(emitter->graph, outputs.items[i]);
}

static void remove_taps(Projector *projector, Graph *graph) {
    EACH_NODE (node, graph) {
        if (node->op != &op_tap || !shape_is_known(&node->outputs[0]->shape)) continue;
        PUSH(&projector->scratch, projector->nodes, attribute_int(node, "node", 0));
        PUSH(&projector->scratch, projector->results, node->inputs[0]);
        PUSH(&projector->scratch, projector->differences, node->inputs[1]);
        value_replace_uses(node->outputs[0], node->inputs[0]);
        node_remove(node);
    }
}

/* A RunOptions transform. */
static bool add_projections(void *argument, Graph *graph, Error *error) {
    Projector projector = {.emitter = {.graph = graph, .error = error}};
    remove_taps(&projector, graph);
    projector.last = graph->last;

    projector.measures = NEW_ARRAY(&projector.scratch, Value *, projector.nodes.count * MEASURES);
    for (int i = 0; i < projector.nodes.count; i++) {
        Value *result = projector.results.items[i], *difference = projector.differences.items[i];
        projector.measures[i * MEASURES + OWN_ERROR] = EMIT(&projector.emitter, moments, difference, difference);
        projector.measures[i * MEASURES + OWN_SIZE] = EMIT(&projector.emitter, moments, result, result);
    }

    bool ok = true;
    for (int pass = 0; ok && pass < SENSITIVITY_BACKWARD_PASSES; pass++)
        ok = add_backward_pass(argument, &projector, pass);
    if (ok) give_measures(&projector);
    arena_free(&projector.scratch);
    return ok;
}

/* Makes the subjects that count the outputs. */
static void choose_outputs(Sensitivity *sensitivity, Graph *graph) {
    Arena *arena = &sensitivity->errors->arena;
    Table by_name = {0};
    for (int slot = 0; slot < graph->sink->input_count; slot++)
        *table_slot(&by_name, arena, graph->sink->inputs[slot]->name) = graph->sink->inputs[slot];
    node_truncate_inputs(graph->sink, 0);

    Emitter emitter = {.graph = graph, .error = &(Error){0}};
    for (int i = 0; i < sensitivity->judge->subjects.count; i++) {
        const Subject *subject = &sensitivity->judge->subjects.items[i];
        double weight = judge_weight(sensitivity->judge, i);
        if (!weight) continue;
        Value *value = table_get(&by_name, subject->output);
        for (int j = 0; j < subject->slice.count; j++) {
            AxisRange range = subject->slice.items[j];
            value = EMIT(&emitter, slice, value, emit_ints(&emitter, INTS(range.start)),
                         emit_ints(&emitter, INTS(range.end)), emit_ints(&emitter, INTS(range.axis)));
        }
        graph_add_output(graph, value);
        PUSH(arena, sensitivity->weights, weight);
    }
}

static bool build(Sensitivity *sensitivity, Model **model, Error *error) {
    NodeErrors *errors = sensitivity->errors;
    if (!model_copy(errors->reference, model, error) || !model_upgrade(*model, HIGHEST_RAISED_OPSET, error))
        return false;
    Node **copies = models_pair_nodes(errors->reference, *model, &errors->arena);
    choose_outputs(sensitivity, (*model)->graph);

    for (int i = 0; i < errors->nodes.count; i++) {
        NodeError *entry = &errors->nodes.items[i];
        Node *node = copies[entry->node->id];
        if (!entry->demoted || !node || !node->op || node_next_body(node, NULL) || op_has(node, OP_RANDOM)) continue;
        /* Moving bf16 data rounds nothing that its reader would not. */
        if (!op_has(node, OP_MOVES) || rounds_result(sensitivity, entry->rewritten))
            add_shadow(sensitivity, node, entry);
    }
    return true;
}

/* Of one node's effect, squared. Not finite if no gradient reaches it, or if that is not, as behind a mask of -inf. */
static double estimate_effect(const Tensor *measures) {
    double projected = 0, independent = 0;
    for (int pass = 0; pass < SENSITIVITY_BACKWARD_PASSES; pass++) {
        const Tensor *moments = &measures[FIRST_PROJECTION + pass];
        projected += tensor_get(moments, SUM) * tensor_get(moments, SUM);
        independent += tensor_get(moments, SUM_OF_SQUARES);
    }
    /* By chance alone, the ratio of four projections falls outside these bounds once in twenty-five times. */
    bool agree = projected > independent / 10 && projected < 3 * independent;
    return (agree ? independent : projected) / SENSITIVITY_BACKWARD_PASSES;
}

static bool record(void *argument, int sample, Arena *scratch) {
    (void)sample;
    (void)scratch;
    const Sensitivity *sensitivity = argument;
    const Tensor *nodes = sensitivity->runner.results.items;
    for (int64_t i = 0; i < shape_count(&nodes->shape); i++) {
        const Tensor *measures = &sensitivity->runner.results.items[1 + i * MEASURES];
        NodeError *node = &sensitivity->errors->nodes.items[tensor_get_int(nodes, i)];
        double effect = estimate_effect(measures);
        node->lacks_gradient |= !isfinite(effect);
        node->has_gradient = !node->lacks_gradient;
        if (node->has_gradient) node->effect += effect;
        node->own.error_squares += tensor_get(&measures[OWN_ERROR], SUM);
        node->own.squares += tensor_get(&measures[OWN_SIZE], SUM);
    }
    sensitivity->errors->samples++;
    return true;
}

/* The product, if the node only applies a bias or the like to one: its other operands come straight from fp32. */
static NodeError *product_served(const NodeErrors *errors, const Node *rewritten) {
    NodeError *product = NULL;
    if (op_has(rewritten, OP_MATMUL_OR_CONV)) return NULL;
    for (int slot = 0; slot < rewritten->input_count; slot++) {
        const Node *maker = rewritten->inputs[slot] ? rewritten->inputs[slot]->producer : NULL;
        if (maker && maker->op != &op_cast && !op_has(maker, OP_MATMUL_OR_CONV)) return NULL;
        if (maker && op_has(maker, OP_MATMUL_OR_CONV)) product = errors->by_rewritten[maker->id];
    }
    return product;
}

/* Such a node is bf16 only because the product is, and is pinned with it, so the product takes the blame. */
static void blame_products(const NodeErrors *errors) {
    for (int i = 0; i < errors->nodes.count; i++) {
        NodeError *node = &errors->nodes.items[i], *product = product_served(errors, node->rewritten);
        if (!product || !product->has_gradient || !node->has_gradient) continue;
        product->effect += node->effect;
        node->effect = 0;
    }
}

bool node_errors_estimate(NodeErrors *errors, const Judge *judge, SampleSet set, const SkippedRoundings *skipped) {
    Job *job = judge->job;
    Sensitivity sensitivity = {.errors = errors, .judge = judge, .skipped = skipped, .random = {job->source.seed}};
    RunOptions options = job->run;
    options.transform = add_projections;
    options.argument = &sensitivity;
    Sweep sweep = {
        .activity = "estimating every node's effect",
        .runners = &sensitivity.runner,
        .runner_count = 1,
        .visit = record,
        .argument = &sensitivity,
    };

    Model *model = NULL;
    bool ok = build(&sensitivity, &model, job->error) &&
              runner_open(&sensitivity.runner, model, &options, job->error) && job_sweep(job, set, &sweep);
    if (ok) blame_products(errors);
    runner_close(&sensitivity.runner);
    model_free(model);
    return ok;
}
