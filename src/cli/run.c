/* The run command. */
#include "cli/cli.h"

static bool run(Cli *cli) {
    const char *output = options_value(cli, "output");
    if (!output) return FAIL_USAGE(cli, "run needs -o OUT.npz");
    if (!files_load_converted(cli, cli_policy(cli)) || !files_refuse_overwriting(cli, output)) return false;

    if (!cli_check(cli, bf16r_evaluate(cli->model, cli->samples, cli->options, &cli->arrays, &cli->report)) ||
        !cli_check(cli, bf16r_arrays_save(cli->arrays, output)))
        return false;
    print_report(cli, NULL);
    return true;
}

const Command run_command = {
    .name = "run",
    .least_paths = 1,
    .most_paths = 1,
    .help = "bf16rewrite run MODEL [--amp] [policy] inputs [--carry OUT=IN,.. [--steps N]] -o OUT.npz\n\n"
            "Executes the model as it is written; --amp or any policy option rewrites it in memory\n"
            "first. The outputs are saved by name, bf16 ones as float32.\n"
            "--carry feeds outputs back as inputs; a * on both sides pairs names. Each step takes the\n"
            "next sample of a folder, or the last again, and the last step's outputs are saved.\n\n"
            "Example: bf16rewrite run model.onnx --amp --input x=image.npy -o out.npz\n",
    .run = run,
};
