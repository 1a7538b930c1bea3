/* The train command. */
#include "base/clock.h"
#include "cli/cli.h"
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

/* The place of `word` among the choices. Without a word, it is the first. */
static bool choose(Job *job, const char *option, const char *word, const char *choices, int *place) {
    Strings words = {0};
    text_split(&job->arena, choices, ", ", &words);
    for (*place = 0; *place < words.count; ++*place)
        if (!word || !strcmp(word, words.items[*place])) return true;
    return FAIL_USAGE(&job->error, "--%s is one of %s; not \"%s\"", option, choices, word);
}

static bool complete_options(Job *job) {
    Options *options = &job->options;
    TrainOptions *train = &options->train;
    int loss, optimizer, schedule;
    if (!options->inputs.path || !train->labels || !options->output)
        return FAIL_USAGE(&job->error, "train needs --inputs DATA.npz, --labels KEY and -o OUT");
    if (!choose(job, "loss", options->loss, "cross-entropy, binary-cross-entropy, mse", &loss) ||
        !choose(job, "optimizer", options->optimizer, "adam, sgd", &optimizer) ||
        !choose(job, "schedule", options->schedule, "constant, linear, cosine", &schedule))
        return false;
    if (options->momentum == 1) return FAIL_USAGE(&job->error, "--momentum must be below 1");

    bool adam = !optimizer;
    double usual_rate = adam ? 1e-3 : 1e-2;
    train->loss = (Loss)loss;
    train->optimizer = (OptimizerOptions){
        .adam = adam,
        .rate = (float)(isnan(options->learning_rate) ? usual_rate : options->learning_rate),
        .momentum = (float)options->momentum,
        .weight_decay = (float)options->weight_decay,
        .clip_norm = (float)options->clip_norm,
        .warmup_steps = (int64_t)options->warmup,
        .rate_decay = (RateDecay)schedule,
    };
    train->policy = options->amp ? &options->policy : NULL;
    train->run = options->run;
    train->progress = on_progress;
    return true;
}

static bool run_training(Job *job) {
    Options *options = &job->options;
    Dataset data, validation = {0};
    if (!complete_options(job) || !load_model(options->paths.items[0], &job->model, &job->error) ||
        !model_check_destination(job->model, options->output, &job->error) ||
        !dataset_read(&data, options->inputs.path, &job->arena, &job->error) ||
        (options->validation && !dataset_read(&validation, options->validation, &job->arena, &job->error)))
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
    "weight-decay clip-norm warmup schedule json",
    "bf16rewrite train MODEL [--amp] [policy] --inputs DATA.npz|DIR --labels KEY -o OUT\n"
    "    --validation F.npz|DIR  --loss cross-entropy|binary-cross-entropy|mse  --optimizer adam|sgd\n"
    "    --learning-rate R  --warmup STEPS  --schedule constant|linear|cosine  --momentum M\n"
    "    --weight-decay D  --clip-norm N  --epochs N  --batch-size N  --seed N  --freeze GLOB,..\n"
    "    --reinitialize  --json\n\n"
    "Trains on the model's first output and saves it with fp32 weights. With --amp, forward and\n"
    "backward run in bf16. Ctrl-C saves the last finished epoch.\n\n"
    "Example: bf16rewrite train net.xml --amp --inputs data.npz --labels labels -o trained.xml\n",
    run_training,
};
