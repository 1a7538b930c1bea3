/* Every node's effect on the outputs, from one run of one graph.
 *
 * Beside each lowered node the fp32 graph gets a shadow, which computes the same from rounded operands. Their
 * difference d is the node's own error, free of all that it would inherit. To first order d moves the outputs by J d,
 * and for random signs r the mean of (r . J d)^2 is |J d|^2. A backward pass gives r J for all nodes at once.
 *
 * A few such projections are noisy. If the elements of d are independent, the squares of the projection's terms sum
 * to the same, with almost no noise; so that sum is used, unless the projections contradict it. */
#include "accuracy/study.h"
#include "base/random.h"
#include "driver/files.h"
#include "ir/clone.h"
#include "passes/execution.h"

#include <math.h>

/* The outputs that the probe has for each shadow, after the model's own. The first two give way to the two estimates.
 */
enum { RESULT, DIFFERENCE, OWN_ERROR, OWN_SIZE, TAPS };

typedef struct {
    LIST(NodeStudy *) shadowed;
    int outputs;
    Random random;
    bool fused; /* so that roundings which fusion skips are left out */
} Probe;

static Value *round_trip(Emitter *emitter, Value *value) {
    return emit_cast(emitter, emit_cast(emitter, value, TYPE_BF16), TYPE_F32);
}

/* A rounding lies between two nodes, and is blamed on the product if one of them is; else on the reader. */
static bool comes_from_product(const Value *value) {
    while (value->producer && op_has(value->producer, OP_MOVES) && value->type == TYPE_BF16)
        value = value->producer->inputs[0];
    return value->producer && op_has(value->producer, OP_HEAVY) && value->type == TYPE_BF16;
}

/* Whether the value stays in a register, between a product or an elementwise node and the elementwise ones after it. */
static bool is_fused_away(const Probe *probe, const Value *value) {
    bool away = probe->fused && value->producer && value->producer->op != &op_cast &&
                op_has(value->producer, OP_HEAVY | OP_ELEMENTWISE);
    EACH_USE (use, value) away &= op_has(use->node, OP_ELEMENTWISE);
    return away;
}

static bool rounds_result(const Probe *probe, const Node *twin) {
    bool widened = false;
    EACH_USE (use, twin->outputs[0]) widened |= use->node->op == &op_cast || node_is_sink(use->node);
    return twin->outputs[0]->type == TYPE_BF16 && !is_fused_away(probe, twin->outputs[0]) &&
           (widened || op_has(twin, OP_HEAVY));
}

static Value *sum_of_squares(Emitter *emitter, Value *value) {
    Node *node = BEGIN(emitter, reduce_sum_square, value);
    attribute_set_int(node, "keepdims", 0);
    return emit_end(emitter, node);
}

static void add_shadow(const Probe *probe, Node *node, const Node *twin, Error *error) {
    Emitter emitter = {.graph = node->graph, .origin = node, .error = error};
    Value **operands = NEW_ARRAY(node_arena(node), Value *, node->input_count);
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *given = node_input(twin, slot);
        operands[slot] = node->inputs[slot];
        if (given && given->type == TYPE_BF16 && operands[slot] && operands[slot]->type == TYPE_F32 &&
            !comes_from_product(given) && !is_fused_away(probe, given))
            operands[slot] = round_trip(&emitter, operands[slot]);
    }
    Node *shadow = emit_begin_with_results(&emitter, node->op, node->input_count, operands, node->output_count);
    attributes_copy(shadow, node);
    Value *result = emit_end(&emitter, shadow);
    Value *difference =
        EMIT(&emitter, sub, rounds_result(probe, twin) ? round_trip(&emitter, result) : result, node->outputs[0]);
    Value *taps[TAPS] = {node->outputs[0], difference, sum_of_squares(&emitter, difference),
                         sum_of_squares(&emitter, node->outputs[0])};
    for (int i = 0; i < TAPS; i++) graph_add_output(node->graph, taps[i]);
}

/* Random signs, scaled so that the effect on this output comes out relative to its size. */
static Value *random_gradient(Probe *probe, Emitter *emitter, Value *output) {
    Tensor signs;
    Value *random = emit_constant(emitter, TYPE_F32, output->shape, &signs);
    for (int64_t i = 0, count = shape_count(&signs.shape); i < count; i++)
        tensor_set(&signs, i, random_next(&probe->random) >> 63 ? 1 : -1);
    return EMIT(
        emitter, div, random,
        EMIT(emitter, sqrt, EMIT(emitter, add, sum_of_squares(emitter, output), emit_number(emitter, output, 1e-30))));
}

/* Adds one backward pass to the two estimates of each node. */
static bool project(Probe *probe, Emitter *emitter, Node *last, const Values *results, Value *(*sums)[2],
                    Arena *arena) {
    const Node *sink = emitter->graph->sink;
    Gradients gradients = {NEW_ARRAY(arena, Value *, emitter->graph->model->value_count), true};
    for (int slot = 0; slot < probe->outputs; slot++) {
        Value *output = sink->inputs[slot];
        if (output->type == TYPE_F32 && shape_is_known(&output->shape))
            gradients.of[output->id] = random_gradient(probe, emitter, output);
    }
    if (!differentiate(emitter->graph, last, results, &gradients, emitter->error)) return false;
    for (int i = 0; i < results->count; i++) {
        Value *gradient = gradients.of[results->items[i]->id],
              *difference = sink->inputs[probe->outputs + i * TAPS + DIFFERENCE];
        if (!gradient) continue;
        Value *terms = EMIT(emitter, mul, emit_cast(emitter, gradient, TYPE_F32), difference);
        Value *projection = emit_sum_to(emitter, terms, SCALAR_SHAPE);
        Value *estimates[] = {EMIT(emitter, mul, projection, projection), sum_of_squares(emitter, terms)};
        for (int j = 0; j < 2; j++)
            sums[i][j] = sums[i][j] ? EMIT(emitter, add, sums[i][j], estimates[j]) : estimates[j];
    }
    return !emitter->failed;
}

static bool add_projections(void *argument, Graph *graph, Error *error) {
    Probe *probe = argument;
    Arena scratch = {0};
    Emitter emitter = {.graph = graph, .error = error};
    Values results = {0};
    Value *(*sums)[2] = arena_alloc(&scratch, (size_t)probe->shadowed.count * sizeof *sums);
    Node *last = graph->last;
    for (int i = 0; i < probe->shadowed.count; i++)
        PUSH(&scratch, results, graph->sink->inputs[probe->outputs + i * TAPS + RESULT]);
    bool ok = true;
    for (int pass = 0; ok && pass < PROBE_BACKWARD_PASSES; pass++)
        ok = project(probe, &emitter, last, &results, sums, &scratch);
    /* A negative sum says that no gradient reaches the node. */
    Value *none = emit_number(&emitter, &(Value){.type = TYPE_F32}, -1);
    for (int i = 0; i < probe->shadowed.count; i++) {
        node_set_input(graph->sink, probe->outputs + i * TAPS + RESULT, sums[i][0] ? sums[i][0] : none);
        node_set_input(graph->sink, probe->outputs + i * TAPS + DIFFERENCE, sums[i][1] ? sums[i][1] : none);
    }
    arena_free(&scratch);
    return ok;
}

static bool build(Study *study, Probe *probe, Model **model, Error *error) {
    if (!copy_model(study->reference, model, error) || !upgrade_model(*model, HIGHEST_RAISED_OPSET, error))
        return false;
    Table makers = graph_producers((*model)->graph, &study->arena);
    probe->outputs = (*model)->graph->sink->input_count;
    for (int i = 0; i < study->nodes.count; i++) {
        NodeStudy *studied = &study->nodes.items[i];
        Node *node = table_get(&makers, studied->total.name);
        /* Moving bf16 data rounds nothing that its reader would not. */
        if (!studied->lowered || !node->op || node_next_body(node, NULL) ||
            (op_has(node, OP_MOVES) && !rounds_result(probe, studied->twin)))
            continue;
        add_shadow(probe, node, studied->twin, &(Error){0});
        PUSH(&study->arena, probe->shadowed, studied);
    }
    return true;
}

static void record(Study *study, const Probe *probe, const Runner *runner) {
    for (int i = 0; i < probe->shadowed.count; i++) {
        const Tensor *taps = &runner->results.items[probe->outputs + i * TAPS];
        NodeStudy *node = probe->shadowed.items[i];
        double projections = tensor_get(&taps[RESULT], 0), independent = tensor_get(&taps[DIFFERENCE], 0);
        /* By chance alone, the ratio of four projections falls outside these bounds once in twenty-five times. */
        if (projections > independent / 10 && projections < 3 * independent) projections = independent;
        /* A gradient that is not finite, as behind a mask of -inf, says nothing. */
        node->has_gradient = projections >= 0 && isfinite(projections) && (node->has_gradient || !study->samples);
        node->effect += node->has_gradient ? projections / PROBE_BACKWARD_PASSES : 0;
        node->own_error += tensor_get(&taps[OWN_ERROR], 0);
        node->own_size += tensor_get(&taps[OWN_SIZE], 0);
    }
    study->samples++;
}

/* The product, if the node only applies a bias or the like to one: its other operands come straight from fp32. */
static NodeStudy *product_served(const Study *study, const Node *twin) {
    NodeStudy *product = NULL;
    for (int slot = 0; slot < twin->input_count && !op_has(twin, OP_HEAVY); slot++) {
        const Node *maker = twin->inputs[slot] ? twin->inputs[slot]->producer : NULL;
        if (maker && maker->op != &op_cast && !op_has(maker, OP_HEAVY)) return NULL;
        if (maker && op_has(maker, OP_HEAVY)) product = study->by_twin[maker->id];
    }
    return product;
}

/* Such a node is bf16 only because the product is, and is pinned with it, so the product takes the blame. */
static void blame_products(const Study *study, const Probe *probe) {
    for (int i = 0; i < probe->shadowed.count; i++) {
        NodeStudy *node = probe->shadowed.items[i], *product = product_served(study, node->twin);
        if (!product || !product->has_gradient || !node->has_gradient) continue;
        product->effect += node->effect;
        node->effect = 0;
    }
}

bool study_estimate(Study *study, const SampleSet *set, RunOptions options, Error *error) {
    Probe probe = {.random = {set->samples->options->seed}, .fused = !options.no_fuse};
    Model *model = NULL;
    Runner runner = {0};
    options.transform = add_projections;
    options.argument = &probe;
    bool ok = build(study, &probe, &model, error) && runner_open(&runner, model, &options, error);
    for (int sample = 0; ok && sample < set->count; sample++) {
        Arena arena = {0};
        Tensors arrays;
        ok = sample_set_read(set, sample, &arena, &arrays, error) &&
             runner_feed(&runner, set->samples, set->first + sample, &arrays, &arena, error);
        if (ok) record(study, &probe, &runner);
        arena_free(&arena);
    }
    if (ok) blame_products(study, &probe);
    runner_close(&runner);
    model_free(model);
    return ok;
}
