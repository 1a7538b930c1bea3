/* The tune command. */
#include "cli/cli.h"

/* `tuned` is NULL if the limits are missed. */
static bool save(Cli *cli, const bf16r_policy *tuned) {
    const char *policy_path = options_value(cli, "save-policy"), *model_path = options_value(cli, "output");
    if (!tuned) {
        if (policy_path || model_path) print_remark(REMARK_WARNING, "nothing is saved, since the limits are missed");
        cli->status = EXIT_LIMIT_MISSED;
        return true;
    }
    if (policy_path && !cli_check(cli, bf16r_policy_save(tuned, policy_path))) return false;
    return !model_path || (files_rewrite(cli, tuned) && files_save_rewritten(cli, cli->second));
}

static bool tune(Cli *cli) {
    const char *output = options_value(cli, "output");
    if (!files_load(cli) || !files_refuse_overwriting(cli, options_value(cli, "save-policy"))) return false;
    if (output && !cli_check(cli, bf16r_model_check_path(cli->model, output))) return false;

    bf16r_policy *tuned;
    if (!cli_check(cli, bf16r_tune(cli->model, cli->policy, cli->samples, cli->options, &tuned, &cli->report)))
        return false;
    print_report(cli, print_format(cli));
    bool ok = save(cli, tuned);
    bf16r_policy_free(tuned);
    return ok;
}

const Command tune_command = {
    .name = "tune",
    .least_paths = 1,
    .most_paths = 1,
    .help = "bf16rewrite tune MODEL [policy] inputs limits [--time-limit S] [--save-policy F.xml] [-o OUT] [--json]\n\n"
            "Finds the nodes to keep in fp32 so that the limits are met at the least cost in speed.\n"
            "A third of the samples is held out, and the result is reported on those.\n"
            "--max-cost SHARE, also without limits, gives up at most that share of the speed.\n\n"
            "Example: bf16rewrite tune model.onnx --inputs samples/ --max-error 0.003 --save-policy p.xml\n",
    .run = tune,
};
