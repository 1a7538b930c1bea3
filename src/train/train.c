/* The training loop. */
#include "train/train.h"

#include "base/clock.h"
#include "base/cores.h"
#include "base/random.h"
#include "base/text.h"
#include "driver/files.h"
#include "driver/runner.h"
#include "passes/amp.h"
#include "train/weights.h"

#include <fnmatch.h>

typedef struct {
    const TrainOptions *options;
    Arena arena;
    Model *model; /* the rewritten copy, with weights and labels as inputs */
    Rewrite rewrite;
    Values weights; /* of the source model */
    Parameter *parameters;
    Objective objective, validation_objective;
    Runner learner, judge;
    Tensor *inputs;
    int64_t steps;
    Random random;
    Error *error;
} Trainer;

static bool choose_weights(Trainer *trainer, const Model *source) {
    const Strings *frozen = &trainer->options->frozen;
    Values all = find_weights(source, true, &trainer->arena);
    bool *is_frozen = NEW_ARRAY(&trainer->arena, bool, all.count);
    for (int g = 0; g < frozen->count; g++) {
        Nearest nearest = {.wanted = frozen->items[g]};
        bool any = false;
        for (int i = 0; i < all.count; i++) {
            bool matches =
                !strcmp(frozen->items[g], all.items[i]->name) || !fnmatch(frozen->items[g], all.items[i]->name, 0);
            is_frozen[i] |= matches;
            any |= matches;
            nearest_offer(&nearest, all.items[i]->name);
        }
        if (!any)
            return FAIL_USAGE(trainer->error, "--freeze %s matches no trainable weight%s", frozen->items[g],
                              nearest_hint(&nearest, &trainer->arena));
    }
    for (int i = 0; i < all.count; i++)
        if (!is_frozen[i]) PUSH(&trainer->arena, trainer->weights, all.items[i]);
    return trainer->weights.count ||
           FAIL_USAGE(trainer->error, "%s has no fp32 weight left to train; train the fp32 model, with --amp for bf16",
                      source->path);
}

/* He's initialisation for the weights of products; their biases start at zero, and other vectors stay as they are. */
static void reinitialize(const Value *value, const Tensor *weight, Random *random) {
    const Node *node = value->uses->node;
    int64_t count = shape_count(&weight->shape);
    bool of_product = op_has(node, OP_HEAVY), bias = of_product ? value->uses->slot == 2 : node->op == &op_add;
    if (weight->shape.rank < 2 && !bias) return;
    bool by_rows = node->op == &op_matmul || (node->op == &op_gemm && !attribute_int(node, "transB", 0));
    int64_t fan_in = by_rows && !bias ? weight->shape.dims[weight->shape.rank - 2]
                                      : shape_span(&weight->shape, 1, weight->shape.rank);
    for (int64_t i = 0; i < count; i++)
        tensor_set(weight, i, bias ? 0 : random_normal(random) * sqrt(2 / (double)fan_in));
}

static bool prepare(Trainer *trainer, const Model *source) {
    const TrainOptions *options = trainer->options;
    Arena *arena = &trainer->arena;
    Error *error = trainer->error;
    if (!choose_weights(trainer, source) || !copy_model(source, &trainer->model, error) ||
        (options->policy && !amp_rewrite(trainer->model, options->policy, (RewriteOptions){.master_weights = true},
                                         &trainer->rewrite, error)))
        return false;
    Graph *graph = trainer->model->graph;
    Table copies = {0};
    for (int i = 0; i < graph->initializers.count; i++)
        *table_slot(&copies, arena, graph->initializers.items[i]->name) = graph->initializers.items[i];
    int count = trainer->weights.count, *targets = NEW_ARRAY(arena, int, count);
    trainer->parameters = NEW_ARRAY(arena, Parameter, count);
    trainer->inputs = NEW_ARRAY(arena, Tensor, graph->inputs.count + count + 1);
    for (int i = 0; i < count; i++) {
        Parameter *parameter = &trainer->parameters[i];
        if (!read_weight(trainer->weights.items[i], arena, &parameter->weight, error) ||
            !parameter_open(parameter, &options->optimizer, arena, error))
            return false;
        if (options->reinitialize) reinitialize(trainer->weights.items[i], &parameter->weight, &trainer->random);
        targets[i] = expose_weight(table_get(&copies, trainer->weights.items[i]->name));
        trainer->inputs[targets[i]] = parameter->weight;
    }
    graph_add_input(graph, graph_add_value(graph, model_fresh_name(trainer->model, "labels")));
    trainer->objective = (Objective){options->loss, count, targets};
    trainer->validation_objective = (Objective){options->loss};
    RunOptions learning = options->run, judging = options->run;
    learning.transform = judging.transform = add_loss;
    learning.argument = &trainer->objective;
    judging.argument = &trainer->validation_objective;
    return runner_open(&trainer->learner, trainer->model, &learning, error) &&
           runner_open(&trainer->judge, trainer->model, &judging, error);
}

static bool check_labels(const void *argument, const Tensor *labels, Error *error) {
    const Trainer *trainer = argument;
    return loss_check_labels(trainer->options->loss, node_input(trainer->model->graph->sink, 0), labels, error);
}

static bool load_examples(Trainer *trainer, const Dataset *data, Examples *examples) {
    ExampleFormat format = {
        .inputs = &trainer->model->graph->inputs,
        .labels = trainer->options->labels,
        .batch_size = trainer->options->batch,
        .check_labels = check_labels,
        .argument = trainer,
    };
    return examples_load(examples, data, &format, &trainer->arena, trainer->error);
}

/* Sums over the labels that count. */
typedef struct {
    double loss, correct, counted;
} Tally;

static Score score_of(Tally tally) {
    return (Score){tally.loss / tally.counted, tally.correct / tally.counted};
}

static bool run_batch(Trainer *trainer, Runner *runner, Batch batch, Tally *tally) {
    Arena arena = {0};
    bool ok = batch_gather(batch, trainer->inputs, trainer->model->graph->inputs.count, &arena, trainer->error) &&
              context_run(runner->context, trainer->inputs, &runner->results, trainer->error);
    arena_free(&arena);
    if (!ok) return false;
    double counted = tensor_get(&runner->results.items[OUTPUT_COUNTED], 0);
    tally->loss += counted * tensor_get(&runner->results.items[OUTPUT_LOSS], 0);
    tally->correct += tensor_get(&runner->results.items[OUTPUT_CORRECT], 0);
    tally->counted += counted;
    return true;
}

static bool validate(Trainer *trainer, const Examples *examples, Score *score) {
    Tally tally = {0};
    for (int i = 0; i < examples->batches.count; i++)
        if (!run_batch(trainer, &trainer->judge, examples->batches.items[i], &tally)) return false;
    *score = score_of(tally);
    return true;
}

/* Leaves progress->finished false if it was stopped. */
static bool run_epoch(Trainer *trainer, const Examples *examples, Progress *progress) {
    const TrainOptions *options = trainer->options;
    LIST(double) times = {0};
    Tally tally = {0};
    examples_shuffle(examples, &trainer->random);
    progress->total = examples->size;
    for (int i = 0; i < examples->batches.count; i++) {
        double start = clock_seconds();
        if (!run_batch(trainer, &trainer->learner, examples->batches.items[i], &tally)) return false;
        if (!isfinite(tally.loss))
            return FAIL(trainer->error,
                        "the loss is not finite in epoch %d, step %d; try a lower --learning-rate, and check the data",
                        progress->epoch, i + 1);
        TrainingStep step = {
            .number = ++trainer->steps,
            .total = (int64_t)options->epochs * examples->batches.count,
            .threads = options->run.threads ? options->run.threads : cores_free(),
        };
        parameters_update(trainer->parameters, trainer->learner.results.items + FIRST_GRADIENT, trainer->weights.count,
                          &options->optimizer, step);
        PUSH(&trainer->arena, times, clock_seconds() - start);
        progress->done += examples->batches.items[i].count;
        progress->training = score_of(tally);
        if (!options->progress(options->argument, progress) && progress->done < progress->total) return true;
    }
    progress->median_step_seconds = median_of(times.items, times.count);
    progress->finished = true;
    return tally.counted > 0 || FAIL(trainer->error, "every label in \"%s\" is %d, so there is nothing to learn",
                                     options->labels, IGNORED_LABEL);
}

/* Copies the weights into the source model. Their first copy makes the room. */
static bool keep_weights(const Trainer *trainer, Model *source, bool first) {
    for (int i = 0; i < trainer->weights.count; i++) {
        Value *value = trainer->weights.items[i];
        const Tensor *weight = &trainer->parameters[i].weight;
        for (int64_t at = 0; at < shape_count(&weight->shape); at++)
            if (!isfinite(((const float *)weight->data)[at]))
                return FAIL(trainer->error, "weight \"%s\" is no longer finite; try a lower --learning-rate",
                            value->name);
        Tensor kept = first ? *weight : constant_stored(value->constant);
        if (first && !tensor_allocate(&kept, &source->arena, trainer->error)) return false;
        tensor_copy(&kept, 0, weight, 0, shape_count(&kept.shape));
        Constant *constant = constant_of(&source->arena, &kept);
        constant->extra = value->constant->extra;
        value->constant = constant;
        value->known = NULL;
    }
    return true;
}

static void collect_warnings(const Trainer *trainer, Arena *arena, TrainResult *result) {
    const Strings *lists[] = {&trainer->rewrite.warnings, context_warnings(trainer->learner.context)};
    for (int list = 0; list < COUNT_OF(lists); list++)
        for (int i = 0; i < lists[list]->count; i++)
            PUSH(arena, result->warnings, arena_strdup(arena, lists[list]->items[i]));
    result->emulated = context_counts(trainer->learner.context).emulates_bf16;
}

bool train(Model *model, const Dataset *data, const Dataset *validation, const TrainOptions *options, Arena *arena,
           TrainResult *result, Error *error) {
    Trainer trainer = {options, .random = {options->seed}, .error = error};
    Examples examples, held_out;
    bool ok = prepare(&trainer, model) && load_examples(&trainer, data, &examples) &&
              (!validation || load_examples(&trainer, validation, &held_out));
    for (*result = (TrainResult){0}; ok && result->epochs < options->epochs;) {
        Progress progress = {.epoch = result->epochs + 1, .validation = {NAN, NAN}};
        ok = run_epoch(&trainer, &examples, &progress);
        if (!ok || !progress.finished) break;
        ok = (!validation || validate(&trainer, &held_out, &progress.validation)) &&
             keep_weights(&trainer, model, !result->epochs);
        result->epochs += ok;
        if (ok && !options->progress(options->argument, &progress)) break;
    }
    if (ok) collect_warnings(&trainer, arena, result);
    runner_close(&trainer.learner);
    runner_close(&trainer.judge);
    rewrite_free(&trainer.rewrite);
    model_free(trainer.model);
    arena_free(&trainer.arena);
    return ok;
}
