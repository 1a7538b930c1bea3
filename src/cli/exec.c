/* The exec command, which the Python package's launcher serves before this program starts. */
#include "cli/cli.h"

static bool refuse(Cli *cli) {
    return FAIL_USAGE(cli, "exec comes with the Python package; install that where your program runs");
}

const Command exec_command = {.name = "exec", .run = refuse};
