/* The train command. */
#include "cli/cli.h"

#include <signal.h>

/* The one mutable global: a signal handler can reach nothing else. */
static volatile sig_atomic_t interrupted;

static void on_interrupt(int number) {
    interrupted = 1;
    signal(number, SIG_DFL);
}

static int on_progress(void *cli, bf16r_event event, const char *text, double done) {
    print_progress(cli, event, text, done);
    return interrupted;
}

/* Leaves the trained model in cli->second, if an epoch was finished. */
static bool run_epochs(Cli *cli) {
    const char *path = options_value(cli, "validation");
    bf16r_samples *validation = path ? bf16r_samples_new() : NULL;
    bf16r_error *error = path ? bf16r_samples_set(validation, "inputs", path) : NULL;
    bf16r_options_set_progress(cli->options, on_progress, cli);
    signal(SIGINT, on_interrupt);

    if (!error)
        error = bf16r_train(cli->model, cli_policy(cli), cli->samples, validation, cli->options, &cli->second,
                            &cli->report);
    bf16r_samples_free(validation);
    return cli_check(cli, error);
}

static bool train(Cli *cli) {
    const char *output = options_value(cli, "output");
    if (!options_value(cli, "inputs") || !options_value(cli, "labels") || !output)
        return FAIL_USAGE(cli, "train needs --inputs DATA.npz, --labels KEY and -o OUT");
    if (!files_load(cli) || !cli_check(cli, bf16r_model_check_path(cli->model, output)) || !run_epochs(cli))
        return false;
    if (cli->second && !cli_check(cli, bf16r_model_save(cli->second, output))) return false;

    /* The text has been printed, epoch by epoch. */
    print_report(cli, options_value(cli, "json") ? "json" : NULL);
    if (bf16r_report_passed(cli->report)) return true;

    cli->status = EXIT_INTERRUPTED;
    if (cli->second)
        print_remark(REMARK_NOTE, "interrupted; %s has the weights of epoch %d", output, cli->milestones);
    else
        print_remark(REMARK_NOTE, "interrupted in the first epoch; nothing is saved");
    return true;
}

const Command train_command = {
    .name = "train",
    .least_paths = 1,
    .most_paths = 1,
    .help = "bf16rewrite train MODEL [--amp] [policy] --inputs DATA.npz|DIR --labels KEY -o OUT\n\n"
            "Trains on the model's first output and saves it with fp32 weights. With --amp, forward and\n"
            "backward run in bf16. Ctrl-C saves the last finished epoch.\n\n"
            "Example: bf16rewrite train net.xml --amp --inputs data.npz --labels labels -o trained.xml\n",
    .run = train,
};
