/* The exec command, which the Python package's launcher serves before this program starts. */
#include "cli/cli.h"

#include <limits.h>

static bool refuse(Cli *cli) {
    return FAIL_USAGE(cli, "exec comes with the Python package; install that where your program runs");
}

const Command exec_command = {
    .name = "exec",
    .most_paths = INT_MAX,
    .options = "",
    .help = "bf16rewrite exec [policy] COMMAND...\n\n"
            "Runs a Python program with the provider in each of its ONNX Runtime sessions.\n"
            "It comes with the Python package.\n",
    .run = refuse,
};
