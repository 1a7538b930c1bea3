/* Finds the command, runs it, and turns its outcome into an exit status. */
#include "cli/cli.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const Command *const commands[] = {&run_command,     &bench_command, &compare_command,
                                          &tune_command,    &grad_command,  &train_command,
                                          &convert_command, &info_command,  &exec_command};

/* NULL if the word is none. */
static const Command *find_command(const char *word) {
    for (int i = 0; i < COUNT_OF(commands); i++)
        if (!strcmp(commands[i]->name, word)) return commands[i];
    return NULL;
}

static bool check_paths(Cli *cli, const Command *command) {
    char advice[64];
    snprintf(advice, sizeof advice, "see bf16rewrite %s%s--help", command->name, *command->name ? " " : "");
    if (cli->path_count < command->least_paths) return FAIL_USAGE(cli, "no model is named; %s", advice);
    if (cli->path_count <= command->most_paths) return true;
    if (command != &rewrite_command || !access(cli->paths[0], F_OK))
        return FAIL_USAGE(cli, "\"%s\" is one argument too many; %s", cli->paths[command->most_paths], advice);

    const char *names[COUNT_OF(commands)];
    for (int i = 0; i < COUNT_OF(commands); i++) names[i] = commands[i]->name;
    return FAIL_USAGE(cli, "there is no command \"%s\"; did you mean \"%s\"?; %s", cli->paths[0],
                      bf16r_nearest(cli->paths[0], names, COUNT_OF(names)), advice);
}

static bool execute(Cli *cli, int argc, char **argv) {
    const Command *command = argc > 1 ? find_command(argv[1]) : NULL;
    if (command) {
        argc--;
        argv++;
    } else {
        command = &rewrite_command;
    }
    if (command == &exec_command) return command->run(cli);
    if (!options_parse(cli, command, argc, argv)) return false;

    char *text;
    if (options_value(cli, "help")) {
        options_print_help(command);
        return true;
    }
    if (options_value(cli, "version")) return print_text(cli, bf16r_about("version", NULL, &text), &text);
    return check_paths(cli, command) && command->run(cli);
}

static void cli_free(Cli *cli) {
    bf16r_report_free(cli->report);
    bf16r_arrays_free(cli->arrays);
    bf16r_model_free(cli->second);
    bf16r_model_free(cli->model);
    bf16r_samples_free(cli->samples);
    bf16r_options_free(cli->options);
    bf16r_options_free(cli->conversion);
    bf16r_policy_free(cli->policy);
    free(cli->arguments);
    free((void *)cli->paths);
}

/* OpenMP ends the process with status 1 when it cannot start a thread, and to our users 1 means a missed limit. */
static void on_early_exit(int status, void *finished) {
    (void)status;
    if (*(const bool *)finished) return;
    print_remark(REMARK_ERROR,
                 "threads could not be started; raise the limit on processes or memory, or give --threads 1");
    _exit(EXIT_BAD_FILE);
}

int main(int argc, char **argv) {
    static bool finished;
    on_exit(on_early_exit, &finished);
    /* So that a limit on file size is a failed write, which is cleaned up, and not sudden death. */
    signal(SIGXFSZ, SIG_IGN);

    Cli cli = {
        .policy = bf16r_policy_new(),
        .options = bf16r_options_new(),
        .conversion = bf16r_options_new(),
        .samples = bf16r_samples_new(),
    };
    bf16r_options_set_progress(cli.options, print_progress, &cli);
    if (execute(&cli, argc, argv) && (fflush(stdout) || ferror(stdout)) && errno != EPIPE)
        cli_fail(&cli, EXIT_BAD_FILE, "cannot write to standard output: %s", strerror(errno));

    cli_free(&cli);
    finished = true;
    return (int)cli.status;
}
