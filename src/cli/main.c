/* Finds the command, runs it, and turns its outcome into an exit status. */
#include "cli/cli.h"
#include "kernels/cpu.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

static const Command *const commands[] = {&run_command,  &bench_command, &compare_command, &tune_command,
                                          &grad_command, &train_command, &convert_command, &info_command};

static const Command *find_command(const char *word) {
    for (int i = 0; word && i < COUNT_OF(commands); i++)
        if (!strcmp(commands[i]->name, word)) return commands[i];
    return &rewrite_command;
}

static bool check_paths(const Command *command, Job *job) {
    const Strings *paths = &job->options.paths;
    if (paths->count < command->least_paths) return FAIL_USAGE(&job->error, "no model is named");
    if (paths->count <= command->most_paths) return true;
    Nearest nearest = {.wanted = paths->items[0]};
    for (int i = 0; i < COUNT_OF(commands); i++) nearest_offer(&nearest, commands[i]->name);
    if (command == &rewrite_command && access(paths->items[0], F_OK))
        return FAIL_USAGE(&job->error, "there is no command \"%s\"%s", paths->items[0],
                          nearest_hint(&nearest, &job->arena));
    return FAIL_USAGE(&job->error, "\"%s\" is one argument too many", paths->items[command->most_paths]);
}

static bool execute(int argc, char **argv, Job *job) {
    const Command *command = find_command(argv[argc > 1]);
    int skipped = command != &rewrite_command;
    if (!parse_options(argc - skipped, argv + skipped, command, job)) return false;
    OnednnVersion onednn = onednn_version();
    if (job->options.help)
        print_help(command);
    else if (job->options.version)
        say("bf16rewrite " VERSION " (oneDNN %d.%d.%d)", onednn.major, onednn.minor, onednn.patch);
    else if (check_paths(command, job))
        return command->run(job);
    else
        return FAIL_USAGE(&job->error, "%s; see bf16rewrite %s%s--help", arena_strdup(&job->arena, job->error.message),
                          command->name, skipped ? " " : "");
    return true;
}

static void job_free(Job *job) {
    for (int i = 0; i < COUNT_OF(job->runners); i++) runner_close(&job->runners[i]);
    stepper_close(&job->stepper);
    samples_close(&job->samples);
    rewrite_free(&job->rewrite);
    model_free(job->rewritten);
    model_free(job->model);
    policy_free(&job->options.policy);
    arena_free(&job->arena);
}

/* OpenMP ends the process with status 1 when it cannot start a thread, and to our users 1 means a missed limit. */
static void on_early_exit(int status, void *finished) {
    (void)status;
    if (*(const bool *)finished) return;
    remark("error", "threads could not be started; raise the limit on processes or memory, or give --threads 1");
    _exit(EXIT_BAD_FILE);
}

int main(int argc, char **argv) {
    static bool finished;
    on_exit(on_early_exit, &finished);
    Job job = {0};
    /* So that a limit on file size is a failed write, which is cleaned up, and not sudden death. */
    signal(SIGXFSZ, SIG_IGN);
    bool ok = execute(argc, argv, &job);
    if (ok && (fflush(stdout) || ferror(stdout)) && errno != EPIPE)
        ok = FAIL(&job.error, "cannot write to standard output: %s", strerror(errno));
    if (!ok) remark("error", "%s", job.error.message);
    job_free(&job);
    finished = true;
    return (int)(ok ? job.status : job.error.kind == ERROR_USAGE ? EXIT_USAGE : EXIT_BAD_FILE);
}
