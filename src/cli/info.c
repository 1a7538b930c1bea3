/* The info command. */
#include "cli/cli.h"

static bool info(Cli *cli) {
    char *text;
    if (options_value(cli, "ops")) return print_text(cli, bf16r_about("ops", NULL, &text), &text);
    if (cli->path_count && !files_load(cli)) return false;
    if (!print_text(cli, bf16r_about("machine", cli->options, &text), &text)) return false;
    return !cli->model || print_text(cli, bf16r_explain(cli->model, "info", &text), &text);
}

const Command info_command = {
    .name = "info",
    .least_paths = 0,
    .most_paths = 1,
    .help = "bf16rewrite info [MODEL] [--ops]\n\n"
            "Shows whether this CPU has bf16 instructions, and the model's inputs, outputs, ops, scopes\n"
            "and whatever in it cannot be executed. --ops lists the ops that bf16rewrite knows.\n\n"
            "Example: bf16rewrite info model.onnx\n",
    .run = info,
};
