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
#include <inttypes.h>

/* A dataset's arrays, by the place of the input that each feeds; TYPE_UNKNOWN at the places of weights. */
typedef struct {
    Tensor *columns;
    int64_t size, *order;
} Examples;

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
    int64_t batch, steps;
    bool whole_batches; /* the model fixes their size, so a last short one is left out */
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

static bool check_classes(const Trainer *trainer, const Tensor *labels) {
    const Value *output = node_input(trainer->model->graph->sink, 0);
    int64_t classes = output && output->shape.rank > 0 ? output->shape.dims[output->shape.rank - 1] : INT64_MAX;
    for (int64_t i = 0; trainer->options->loss == LOSS_CROSS_ENTROPY && !dtype_is_float(labels->type) &&
                        i < shape_count(&labels->shape);
         i++)
        if (tensor_get_int(labels, i) < 0 || tensor_get_int(labels, i) >= classes)
            return FAIL(trainer->error, "label %" PRId64 " is %" PRId64 ", and the model has classes 0 to %" PRId64, i,
                        tensor_get_int(labels, i), classes - 1);
    return true;
}

static bool load_column(Trainer *trainer, const Dataset *data, const Value *input, const char *key, Examples *examples,
                        Tensor *column) {
    const Tensor *given = tensors_find(&data->arrays, key);
    Nearest nearest = {.wanted = key};
    for (int i = 0; !given && i < data->arrays.count; i++) nearest_offer(&nearest, data->arrays.items[i].name);
    if (!given) return FAIL(trainer->error, "there is no array \"%s\"%s", key, nearest_hint(&nearest, &trainer->arena));
    if (!given->shape.rank || !given->shape.dims[0] || (examples->size && given->shape.dims[0] != examples->size))
        return FAIL(trainer->error, "\"%s\" has shape %s; every array needs one row for each example", key,
                    shape_text(&given->shape).text);
    examples->size = given->shape.dims[0];
    /* The first axis counts examples here; if the model fixes its size, that is the size of a batch. */
    Declaration declared = input->declared ? *input->declared : (Declaration){.shape = UNKNOWN_SHAPE};
    if (declared.shape.rank > 0 && declared.shape.dims[0] > 0)
        trainer->batch = declared.shape.dims[0], trainer->whole_batches = true;
    declared.shape.dims[0] = UNKNOWN;
    return conform_input(&(Value){.name = key, .type = input->type, .declared = &declared}, given, &trainer->arena,
                         column, &(const char *){NULL}, trainer->error);
}

static bool load_examples(Trainer *trainer, const Dataset *data, Examples *examples) {
    const Values *inputs = &trainer->model->graph->inputs;
    *examples = (Examples){NEW_ARRAY(&trainer->arena, Tensor, inputs->count)};
    bool ok = true;
    for (int i = 0; ok && i < inputs->count; i++)
        if (!inputs->items[i]->constant)
            ok = load_column(trainer, data, inputs->items[i],
                             i + 1 < inputs->count ? inputs->items[i]->name : trainer->options->labels, examples,
                             &examples->columns[i]);
    ok = ok && check_classes(trainer, &examples->columns[inputs->count - 1]);
    if (ok && trainer->whole_batches && examples->size < trainer->batch)
        ok = FAIL(trainer->error, "the model takes batches of exactly %" PRId64 ", and there are fewer examples",
                  trainer->batch);
    examples->order = NEW_ARRAY(&trainer->arena, int64_t, examples->size);
    for (int64_t i = 0; i < examples->size; i++) examples->order[i] = i;
    return ok || FAIL_IN(trainer->error, "%s", data->path);
}

/* Runs on examples [first, first + count) of the current order, and adds to `sums`. */
static bool run_batch(Trainer *trainer, Runner *runner, const Examples *examples, int64_t first, int64_t count,
                      Score *sums) {
    Arena arena = {0};
    bool ok = true;
    for (int i = 0; ok && i < trainer->model->graph->inputs.count; i++) {
        const Tensor *column = &examples->columns[i];
        Tensor *input = &trainer->inputs[i];
        if (!column->type) continue;
        *input = *column;
        input->shape.dims[0] = count;
        ok = tensor_allocate(input, &arena, trainer->error);
        int64_t length = shape_span(&column->shape, 1, column->shape.rank);
        for (int64_t row = 0; ok && row < count; row++)
            tensor_copy(input, row * length, column, examples->order[first + row] * length, length);
    }
    ok = ok && context_run(runner->context, trainer->inputs, &runner->results, trainer->error);
    arena_free(&arena);
    if (!ok) return false;
    sums->loss += (double)count * tensor_get(&runner->results.items[OUTPUT_LOSS], 0);
    sums->accuracy += trainer->options->loss == LOSS_CROSS_ENTROPY
                          ? (double)count * tensor_get(&runner->results.items[OUTPUT_CORRECT], 0)
                          : NAN;
    return true;
}

static int64_t usable(const Trainer *trainer, const Examples *examples) {
    return examples->size - (trainer->whole_batches ? examples->size % trainer->batch : 0);
}

static bool validate(Trainer *trainer, const Examples *examples, Score *score) {
    int64_t total = usable(trainer, examples);
    Score sums = {0};
    for (int64_t first = 0; first < total; first += trainer->batch)
        if (!run_batch(trainer, &trainer->judge, examples, first, MIN(trainer->batch, total - first), &sums))
            return false;
    *score = (Score){sums.loss / (double)total, sums.accuracy / (double)total};
    return true;
}

/* Leaves progress->finished false if it was stopped. */
static bool run_epoch(Trainer *trainer, const Examples *examples, Progress *progress) {
    const TrainOptions *options = trainer->options;
    LIST(double) times = {0};
    Score sums = {0};
    for (int64_t i = examples->size - 1; i > 0; i--) {
        int64_t other = random_below(&trainer->random, i + 1), example = examples->order[other];
        examples->order[other] = examples->order[i];
        examples->order[i] = example;
    }
    for (progress->total = usable(trainer, examples); progress->done < progress->total;) {
        int64_t count = MIN(trainer->batch, progress->total - progress->done);
        double start = clock_seconds();
        if (!run_batch(trainer, &trainer->learner, examples, progress->done, count, &sums)) return false;
        if (!isfinite(sums.loss))
            return FAIL(trainer->error,
                        "the loss is not finite in epoch %d, step %d; try a lower --learning-rate, and check the data",
                        progress->epoch, times.count + 1);
        trainer->steps++;
        for (int i = 0; i < trainer->weights.count; i++)
            parameter_update(&trainer->parameters[i], &options->optimizer, trainer->steps,
                             trainer->learner.results.items[FIRST_GRADIENT + i].data,
                             options->run.threads ? options->run.threads : cores_free());
        PUSH(&trainer->arena, times, clock_seconds() - start);
        progress->done += count;
        progress->training = (Score){sums.loss / (double)progress->done, sums.accuracy / (double)progress->done};
        if (!options->progress(options->argument, progress) && progress->done < progress->total) return true;
    }
    progress->median_step_seconds = median_of(times.items, times.count);
    progress->finished = true;
    return true;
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
    Trainer trainer = {options, .batch = options->batch, .random = {options->seed}, .error = error};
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
