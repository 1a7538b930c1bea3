/* The convert command. */
#include "cli/cli.h"

static bool convert(Cli *cli) {
    const char *output = options_value(cli, "output");
    if (!output) return FAIL_USAGE(cli, "convert needs -o OUT.onnx or -o OUT.xml");
    return files_load_converted(cli, NULL) && cli_check(cli, bf16r_model_save(cli->model, output));
}

const Command convert_command = {
    .name = "convert",
    .least_paths = 1,
    .most_paths = 1,
    .help = "bf16rewrite convert MODEL -o OUT.onnx|OUT.xml [--opset N]\n\n"
            "Changes the format and not the precision. --opset also raises the opset, to 13 to 22.\n\n"
            "Example: bf16rewrite convert model.onnx -o model.xml\n",
    .run = convert,
};
