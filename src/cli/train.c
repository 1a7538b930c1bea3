/* The train command. */
#include "base/clock.h"
#include "cli/cli.h"
#include "formats/arrays.h"
#include "formats/model_file.h"

#include <signal.h>

/* The one mutable global: a signal handler can reach nothing else. */
static volatile sig_atomic_t interrupted;

static void on_interrupt(int number) {
    interrupted = 1;
    signal(number, SIG_DFL);
}

typedef struct {
    Job *job;
    json_t *epochs;
    double last_drawn;
} Display;

static const char *score_text(Score score, Arena *arena) {
    return isnan(score.accuracy) ? arena_printf(arena, "loss %.4f", score.loss)
                                 : arena_printf(arena, "loss %.4f, accuracy %.1f%%", score.loss, 100 * score.accuracy);
}

static void show_epoch(const Display *display, const Progress *progress, Arena *arena) {
    const Options *options = &display->job->options;
    show_progress(NULL);
    json_array_append_new(display->epochs, json_pack("{so so so so sf}", "loss", json_finite(progress->training.loss),
                                                     "accuracy", json_finite(progress->training.accuracy),
                                                     "validation_loss", json_finite(progress->validation.loss),
                                                     "validation_accuracy", json_finite(progress->validation.accuracy),
                                                     "median_step_ms", 1e3 * progress->median_step_seconds));
    if (options->json) return;
    say("epoch %d/%d: %s%s%s; %.2f ms a step", progress->epoch, options->train.epochs,
        score_text(progress->training, arena), options->validation ? "; validation " : "",
        options->validation ? score_text(progress->validation, arena) : "", 1e3 * progress->median_step_seconds);
    fflush(stdout);
}

static bool on_progress(void *argument, const Progress *progress) {
    static const char bar[] = "####################";
    enum { WIDTH = sizeof bar - 1 };
    Display *display = argument;
    Arena arena = {0};
    if (progress->finished) {
        show_epoch(display, progress, &arena);
    } else if (clock_seconds() - display->last_drawn > 0.1) {
        display->last_drawn = clock_seconds();
        show_progress(arena_printf(&arena, "epoch %d [%-*.*s] %s", progress->epoch, WIDTH,
                                   (int)(WIDTH * progress->done / progress->total), bar,
                                   score_text(progress->training, &arena)));
    }
    arena_free(&arena);
    return !interrupted;
}

static bool complete_options(Job *job) {
    Options *options = &job->options;
    TrainOptions *train = &options->train;
    const char *loss = options->loss ? options->loss : "cross-entropy",
               *optimizer = options->optimizer ? options->optimizer : "adam";
    if (!options->inputs.path || !train->labels || !options->output)
        return FAIL_USAGE(&job->error, "train needs --inputs DATA.npz, --labels KEY and -o OUT");
    if (strcmp(loss, "cross-entropy") != 0 && strcmp(loss, "mse") != 0)
        return FAIL_USAGE(&job->error, "--loss is cross-entropy or mse, not \"%s\"", loss);
    if (strcmp(optimizer, "adam") != 0 && strcmp(optimizer, "sgd") != 0)
        return FAIL_USAGE(&job->error, "--optimizer is adam or sgd, not \"%s\"", optimizer);
    if (options->momentum == 1) return FAIL_USAGE(&job->error, "--momentum must be below 1");
    bool adam = *optimizer == 'a';
    train->loss = *loss == 'm' ? LOSS_MEAN_SQUARED_ERROR : LOSS_CROSS_ENTROPY;
    train->optimizer = (OptimizerOptions){adam,
                                          (float)(!isnan(options->learning_rate) ? options->learning_rate
                                                  : adam                         ? 1e-3
                                                                                 : 1e-2),
                                          (float)options->momentum};
    train->policy = options->amp ? &options->policy : NULL;
    train->run = options->run;
    train->progress = on_progress;
    return true;
}

static bool run_training(Job *job) {
    Options *options = &job->options;
    Dataset data = {options->inputs.path}, validation = {options->validation};
    if (!complete_options(job) || !load_model(options->paths.items[0], &job->model, &job->error) ||
        !model_check_destination(job->model, options->output, &job->error) ||
        !npz_read_file(data.path, &job->arena, &data.arrays, &job->error) ||
        (validation.path && !npz_read_file(validation.path, &job->arena, &validation.arrays, &job->error)))
        return false;
    Display display = {job, json_array()};
    TrainResult result = {0};
    options->train.argument = &display;
    signal(SIGINT, on_interrupt);
    bool ok = train(job->model, &data, validation.path ? &validation : NULL, &options->train, &job->arena, &result,
                    &job->error) &&
              (!result.epochs || save_model(job->model, options->output, false, &job->error));
    options->train.argument = NULL;
    if (ok && options->json) say_json(json_pack("{sO}", "epochs", display.epochs));
    json_decref(display.epochs);
    for (int i = 0; ok && i < result.warnings.count; i++) remark("warning", "%s", result.warnings.items[i]);
    if (ok && result.emulated) note_emulation();
    if (!ok || result.epochs == options->train.epochs) return ok;
    job->status = EXIT_INTERRUPTED;
    if (result.epochs)
        remark("note", "interrupted; %s has the weights of epoch %d", options->output, result.epochs);
    else
        remark("note", "interrupted in the first epoch; nothing is saved");
    return true;
}

const Command train_command = {
    "train",
    1,
    1,
    TAKES_POLICY,
    "inputs seed output labels validation loss optimizer learning-rate momentum epochs batch-size freeze reinitialize "
    "json",
    "bf16rewrite train MODEL [--amp] [policy] --inputs DATA.npz --labels KEY -o OUT\n"
    "    --validation F.npz  --loss cross-entropy|mse  --optimizer adam|sgd  --learning-rate R\n"
    "    --momentum M  --epochs N  --batch-size N  --seed N  --freeze GLOB,..  --reinitialize  --json\n\n"
    "Trains on the model's first output and saves it with fp32 weights. With --amp, forward and\n"
    "backward run in bf16. Ctrl-C saves the last finished epoch.\n\n"
    "Example: bf16rewrite train net.xml --amp --inputs data.npz --labels labels -o trained.xml\n",
    run_training,
};
