/* The bare form: rewrite, then write, explain, or execute beside fp32. */
#include "cli/cli.h"

#include <string.h>

static bf16r_error *count_work(Cli *cli, bf16r_model *model) {
    return options_give_samples(cli) ? bf16r_count_work(model, cli->samples, cli->options) : NULL;
}

static bool execute_beside_fp32(Cli *cli) {
    char *text;
    if (!files_load(cli) || !files_calibrate(cli) || !files_rewrite(cli, cli->policy) ||
        !cli_check(cli, count_work(cli, cli->second)))
        return false;
    if (!print_text(cli, bf16r_explain(cli->second, "summary", &text), &text)) return false;

    if (!cli_check(cli, bf16r_options_set(cli->options, "speed", NULL)) ||
        !cli_check(cli, bf16r_compare(cli->model, cli->second, cli->samples, cli->options, &cli->report)))
        return false;
    print_report(cli, "summary");
    return true;
}

static bool save(Cli *cli, const char *output) {
    return cli_check(cli, bf16r_model_check_path(cli->model, output)) && files_refuse_overwriting(cli, output) &&
           files_save_rewritten(cli, cli->model);
}

static bool is_dump_format(const char *format) {
    return !strcmp(format, "text") || !strcmp(format, "json") || !strcmp(format, "dot");
}

static bool rewrite(Cli *cli) {
    const char *output = options_value(cli, "output"), *dump = options_value(cli, "dump"),
               *why = options_value(cli, "why");
    if (dump && !*dump) dump = "text";
    if (options_value(cli, "simulate") && !output) return FAIL_USAGE(cli, "--simulate needs -o");
    if (dump && why) return FAIL_USAGE(cli, "give --dump or --why, not both");
    if (dump && !is_dump_format(dump)) return FAIL_USAGE(cli, "--dump is text, json or dot, not \"%s\"", dump);
    if (!output && !dump && !why) return execute_beside_fp32(cli);

    if (!options_give_samples(cli)) options_warn_of_no_run(cli);
    bool loaded = options_give_samples(cli) ? files_load_calibrated(cli) : files_load_converted(cli, cli->policy);
    if (!loaded || (output && !save(cli, output))) return false;
    /* The file is written, and a model that cannot be executed must not fail now. */
    bf16r_error *uncounted = why ? NULL : count_work(cli, cli->model);
    if (uncounted) print_remark(REMARK_WARNING, "the work is not counted: %s", bf16r_error_message(uncounted));
    bf16r_error_free(uncounted);

    char *text;
    if (why) return print_text(cli, bf16r_why(cli->model, why, &text), &text);
    return print_text(cli, bf16r_explain(cli->model, dump ? dump : "summary", &text), &text);
}

const Command rewrite_command = {
    .name = "",
    .least_paths = 1,
    .most_paths = 1,
    .help = "bf16rewrite: puts an fp32 model (ONNX or XML) in bf16 or fp16, says why, and runs it.\n\n"
            "  bf16rewrite MODEL [policy] [inputs]            rewrite, run beside fp32, summarise\n"
            "  bf16rewrite MODEL [policy] --dump[=json|dot]   every cast and precision, with reasons\n"
            "  bf16rewrite MODEL [policy] --why NAME          the reasons for one node or tensor\n"
            "  bf16rewrite MODEL [policy] -o OUT.onnx|OUT.xml [--simulate]\n"
            "  bf16rewrite MODEL --to fp16 [--inputs SAMPLES | --weights-only] -o OUT.onnx\n"
            "  bf16rewrite run|bench|compare|tune|grad|train|convert|info|exec ... [--help]\n\n"
            "Example: bf16rewrite resnet.onnx --fp32-scope classifier -o resnet-bf16.onnx\n"
            "Exit status: 0 done, 1 a limit was missed, 2 wrong usage, 3 a bad or unsupported file.\n",
    .run = rewrite,
};
