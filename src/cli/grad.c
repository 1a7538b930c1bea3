/* The grad command. */
#include "cli/cli.h"

static bool differentiate(Cli *cli) {
    const char *path = options_value(cli, "output-grads");
    bf16r_arrays *given = NULL;
    if (path && !cli_check(cli, bf16r_arrays_load(path, &given))) return false;

    bf16r_error *error =
        bf16r_gradients(cli->model, cli_policy(cli), cli->samples, given, cli->options, &cli->arrays, &cli->report);
    bf16r_arrays_free(given);
    return cli_check(cli, error);
}

static bool grad(Cli *cli) {
    const char *output = options_value(cli, "output");
    if (!output) return FAIL_USAGE(cli, "grad needs -o GRADS.npz");
    if (!files_load(cli) || !files_refuse_overwriting(cli, output)) return false;

    if (!differentiate(cli) || !cli_check(cli, bf16r_arrays_save(cli->arrays, output))) return false;
    print_report(cli, NULL);
    return true;
}

const Command grad_command = {
    .name = "grad",
    .least_paths = 1,
    .most_paths = 1,
    .help = "bf16rewrite grad MODEL [--amp] [policy] inputs [--output-grads G.npz] -o GRADS.npz\n\n"
            "Saves the gradient of every float input and weight, by name. --output-grads gives those of\n"
            "the outputs, by name; without it they are ones. With --amp, backward runs in bf16 too.\n\n"
            "Example: bf16rewrite grad model.onnx --amp --inputs batch.npz -o grads.npz\n",
    .run = grad,
};
