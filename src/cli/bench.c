/* The bench command. */
#include "cli/cli.h"

static bool bench(Cli *cli) {
    if (!files_load_converted(cli, cli_policy(cli)) ||
        !cli_check(cli, bf16r_profile(cli->model, cli->samples, cli->options, &cli->report)))
        return false;
    print_report(cli, print_format(cli));
    return true;
}

const Command bench_command = {
    .name = "bench",
    .least_paths = 1,
    .most_paths = 1,
    .help = "bf16rewrite bench MODEL [--amp] [policy] [inputs] [--runs N] [--profile] [--json]\n"
            "                  [--carry OUT=IN,.. [--steps N]]\n\n"
            "Times the model as it is written, or rewritten with --amp. Inputs are made up if absent.\n"
            "--profile lists each step with its time, rate, share of the peak and implementation.\n"
            "With --carry, a run is N steps from the start, as in `run`, and the times are of one step.\n\n"
            "Example: bf16rewrite bench bert.onnx --amp --shape input_ids=1x384 --profile\n",
    .run = bench,
};
