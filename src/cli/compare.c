/* The compare command. */
#include "cli/cli.h"

static bool open_candidate(Cli *cli) {
    if (cli->path_count == 1) return files_calibrate(cli) && files_rewrite(cli, cli->policy);
    return cli_check(cli, bf16r_model_load(cli->paths[1], &cli->second));
}

static bool compare(Cli *cli) {
    const char *page = options_value(cli, "report");
    if (cli->path_count > 1 && cli->has_policy)
        return FAIL_USAGE(cli, "two files are compared as they are written, so no policy applies");
    if (page && !cli_check(cli, bf16r_options_set(cli->options, "per-node", NULL))) return false;
    if (!files_load(cli) || !files_refuse_overwriting(cli, page) || !open_candidate(cli)) return false;

    if (!cli_check(cli, bf16r_compare(cli->model, cli->second, cli->samples, cli->options, &cli->report))) return false;
    if (page && !cli_check(cli, bf16r_report_save(cli->report, "html", page))) return false;
    print_report(cli, print_format(cli));
    if (!bf16r_report_passed(cli->report)) cli->status = EXIT_LIMIT_MISSED;
    return true;
}

const Command compare_command = {
    .name = "compare",
    .least_paths = 1,
    .most_paths = 2,
    .help = "bf16rewrite compare MODEL [OTHER] [policy] [inputs] [limits] [--per-node] [--report F.html] [--json]\n\n"
            "Runs the fp32 model and its rewrite, or a second file, on your samples. A missed limit\n"
            "gives exit status 1. --per-node ranks the nodes by the error that their rounding adds.\n"
            "--carry OUT=IN,.. and --steps N compare a whole generation. A limit's NAME is an output, a glob\n"
            "or a slice such as 'boxes[:,4:]'.\n\n"
            "Example: bf16rewrite compare model.onnx --inputs samples/ --max-error 0.01 --per-node\n",
    .run = compare,
};
