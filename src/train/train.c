/* The training loop. */
#include "train/train.h"

#include "base/clock.h"
#include "base/cores.h"
#include "base/random.h"
#include "base/text.h"
#include "passes/amp.h"
#include "session/load.h"
#include "session/runner.h"
#include "train/history.h"
#include "train/weights.h"

#include <fnmatch.h>

typedef struct {
    Job *job;
    const TrainOptions *options;
    History history;
    bool cancelled;
    Arena arena;
    Model *model; /* the rewritten copy, with weights and labels as inputs */
    Rewrite rewrite;
    Values weights; /* of the source model */
    Parameter *parameters;
    Objective objective, validation_objective;
    Runner learner, validator;
    Tensor *inputs;
    int64_t steps;
    Random random;
    Error *error;
} Trainer;

static bool choose_weights(Trainer *trainer, const Model *source) {
    const Strings *frozen = &trainer->options->frozen;
    Values all = model_find_weights(source, true, &trainer->arena);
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

/* Makes each trained weight an input of the copy, and gives it a parameter. */
static bool open_parameters(Trainer *trainer) {
    const TrainOptions *options = trainer->options;
    Arena *arena = &trainer->arena;
    const Graph *graph = trainer->model->graph;
    Table copies = {0};
    for (int i = 0; i < graph->initializers.count; i++)
        *table_slot(&copies, arena, graph->initializers.items[i]->name) = graph->initializers.items[i];

    int count = trainer->weights.count;
    int *targets = NEW_ARRAY(arena, int, count);
    trainer->objective = (Objective){.loss = options->loss, .target_count = count, .targets = targets};
    trainer->parameters = NEW_ARRAY(arena, Parameter, count);
    trainer->inputs = NEW_ARRAY(arena, Tensor, graph->inputs.count + count + 1);
    for (int i = 0; i < count; i++) {
        const Value *weight = trainer->weights.items[i];
        Parameter *parameter = &trainer->parameters[i];
        if (!weight_read(weight, arena, &parameter->weight, trainer->error) ||
            !parameter_open(parameter, &options->optimizer, arena, trainer->error))
            return false;
        if (options->reinitialize) weight_reinitialize(weight, &parameter->weight, &trainer->random);
        targets[i] = weight_expose(table_get(&copies, weight->name));
        trainer->inputs[targets[i]] = parameter->weight;
    }
    return true;
}

static bool open_runner(Trainer *trainer, Runner *runner, Objective *objective) {
    RunOptions options = trainer->job->run;
    options.transform = loss_append;
    options.argument = objective;
    return runner_open(runner, trainer->model, &options, trainer->error);
}

static bool prepare(Trainer *trainer, const Model *source) {
    const Policy *policy = trainer->options->policy;
    if (!choose_weights(trainer, source) || !model_copy(source, &trainer->model, trainer->error)) return false;
    if (policy && !amp_rewrite(trainer->model, policy, (RewriteOptions){.master_weights = true}, &trainer->rewrite,
                               trainer->error))
        return false;
    if (!open_parameters(trainer)) return false;

    Graph *graph = trainer->model->graph;
    graph_add_input(graph, graph_add_value(graph, model_fresh_name(trainer->model, "labels")));
    trainer->validation_objective = (Objective){.loss = trainer->options->loss};
    return open_runner(trainer, &trainer->learner, &trainer->objective) &&
           open_runner(trainer, &trainer->validator, &trainer->validation_objective);
}

static bool check_labels(const void *argument, const Tensor *labels, Error *error) {
    const Trainer *trainer = argument;
    return loss_check_labels(trainer->options->loss, node_input(trainer->model->graph->sink, 0), labels, error);
}

static bool load_examples(Trainer *trainer, Samples *samples, Examples *examples) {
    ExampleFormat format = {
        .inputs = &trainer->model->graph->inputs,
        .labels = trainer->options->labels,
        .batch_size = trainer->options->batch,
        .check_labels = check_labels,
        .argument = trainer,
    };
    Dataset data;
    return dataset_read(&data, samples, &trainer->arena, trainer->error) &&
           examples_load(examples, &data, &format, &trainer->arena, trainer->error);
}

/* Sums over the labels that count. */
typedef struct {
    double loss, correct, counted;
} Totals;

static Score score_of(Totals tally) {
    return (Score){tally.loss / tally.counted, tally.correct / tally.counted};
}

static bool run_batch(Trainer *trainer, Runner *runner, Batch batch, Totals *tally) {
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
    Totals tally = {0};
    for (int i = 0; i < examples->batches.count; i++)
        if (!run_batch(trainer, &trainer->validator, examples->batches.items[i], &tally)) return false;
    *score = score_of(tally);
    return true;
}

static void update_weights(Trainer *trainer, const Examples *examples) {
    int threads = trainer->job->run.threads;
    Team team = team_enter(threads ? threads : cores_free(0));
    TrainingStep step = {
        .number = ++trainer->steps,
        .total = (int64_t)trainer->options->epochs * examples->batches.count,
        .threads = team.threads,
    };
    parameters_update(trainer->parameters, trainer->learner.results.items + FIRST_GRADIENT, trainer->weights.count,
                      &trainer->options->optimizer, step);
    team_leave(team);
}

static void tell_progress(Trainer *trainer, const Epoch *epoch, double done) {
    Arena arena = {0};
    const char *text = arena_printf(&arena, "epoch %d: %s", epoch->number, score_describe(epoch->training, &arena));
    if (!job_notify(trainer->job, EVENT_STATUS, text, done)) trainer->cancelled = true;
    arena_free(&arena);
}

/* Leaves `finished` false if it is cancelled. */
static bool run_epoch(Trainer *trainer, const Examples *examples, Epoch *epoch, bool *finished) {
    LIST(double) times = {0};
    Totals tally = {0};
    examples_shuffle(examples, &trainer->random);
    for (int i = 0; i < examples->batches.count; i++) {
        if (trainer->cancelled) return true;
        double start = clock_seconds();
        if (!run_batch(trainer, &trainer->learner, examples->batches.items[i], &tally)) return false;
        if (!isfinite(tally.loss))
            return FAIL(trainer->error,
                        "the loss is not finite in epoch %d, step %d; try a lower --learning-rate, and check the data",
                        epoch->number, i + 1);
        update_weights(trainer, examples);
        PUSH(&trainer->arena, times, clock_seconds() - start);

        epoch->training = score_of(tally);
        tell_progress(trainer, epoch, (i + 1.0) / examples->batches.count);
    }

    epoch->median_step_seconds = times_median(times.items, times.count);
    *finished = true;
    return tally.counted > 0 || FAIL(trainer->error, "every label in \"%s\" is %d, so there is nothing to learn",
                                     trainer->options->labels, IGNORED_LABEL);
}

/* Copies the weights into the source model. Their first copy makes the room. */
static bool keep_weights(const Trainer *trainer, Model *source, bool first) {
    for (int i = 0; i < trainer->weights.count; i++) {
        Value *value = trainer->weights.items[i];
        const Tensor *weight = &trainer->parameters[i].weight;
        for (int64_t at = 0, count = shape_count(&weight->shape); at < count; at++)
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

static bool run_epochs(Trainer *trainer, Model *model, const Examples *examples, const Examples *held_out) {
    History *history = &trainer->history;
    while (history->epochs.count < history->planned) {
        Epoch epoch = {.number = history->epochs.count + 1, .validation = {NAN, NAN}};
        bool finished = false;
        if (!run_epoch(trainer, examples, &epoch, &finished)) return false;
        if (!finished) break;
        if (history->validates && !validate(trainer, held_out, &epoch.validation)) return false;
        if (!keep_weights(trainer, model, epoch.number == 1)) return false;

        PUSH(&trainer->arena, history->epochs, epoch);
        const char *result = history_describe(history, &epoch, &trainer->arena);
        if (!job_notify(trainer->job, EVENT_MILESTONE, result, epoch.number / (double)history->planned)) break;
    }
    return true;
}

bool train_model(Job *job, Model *model, Samples *validation, const TrainOptions *options, int *epochs) {
    Trainer trainer = {
        .job = job,
        .options = options,
        .history = {.planned = options->epochs, .validates = validation},
        .random = {job->source.seed},
        .error = job->error,
    };
    if (!options->labels) return FAIL_USAGE(job->error, "training needs --labels KEY");
    if (options->optimizer.momentum == 1) return FAIL_USAGE(job->error, "--momentum must be below 1");

    Examples examples, held_out = {0};
    bool ok = prepare(&trainer, model) && load_examples(&trainer, &job->samples, &examples) &&
              (!validation || load_examples(&trainer, validation, &held_out)) &&
              run_epochs(&trainer, model, &examples, &held_out);
    if (ok) {
        history_write(&trainer.history, job->report, &trainer.arena);
        report_remark_all(job->report, REMARK_WARNING, &trainer.rewrite.warnings);
        job_remark_on_speed(job, &trainer.learner);
        job_remark_on_emulation(job, &trainer.learner);
    }
    *epochs = trainer.history.epochs.count;

    runner_close(&trainer.learner);
    runner_close(&trainer.validator);
    rewrite_free(&trainer.rewrite);
    model_free(trainer.model);
    arena_free(&trainer.arena);
    return ok;
}
