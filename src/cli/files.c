/* The models that commands load and save. */
#include "cli/cli.h"

#include <string.h>
#include <strings.h>
#include <sys/stat.h>

static void print_warnings(const bf16r_model *model) {
    for (size_t i = 0; bf16r_model_warning(model, i); i++)
        print_remark(REMARK_WARNING, "%s", bf16r_model_warning(model, i));
}

bool files_load(Cli *cli) {
    return cli_check(cli, bf16r_model_load(cli->paths[0], &cli->model));
}

static bf16r_error *calibrate(Cli *cli, const bf16r_options *options) {
    bf16r_policy *calibrated;
    bf16r_report *report;
    bf16r_error *error = bf16r_calibrate(cli->model, cli->policy, cli->samples, options, &calibrated, &report);
    if (error) return error;
    int is_warning;
    for (size_t i = 0; bf16r_report_remark(report, i, &is_warning); i++)
        if (!is_warning) print_remark(REMARK_NOTE, "%s", bf16r_report_remark(report, i, NULL));
    bf16r_report_free(report);
    bf16r_policy_free(cli->policy);
    cli->policy = calibrated;
    return NULL;
}

bool files_calibrate(Cli *cli) {
    return !options_give_samples(cli) || (cli_check(cli, bf16r_options_set(cli->options, "judged", NULL)) &&
                                          cli_check(cli, calibrate(cli, cli->options)));
}

/* Ranges are needed, but means only help, so without them a model that cannot be executed is still rewritten. */
static bool measure(Cli *cli) {
    bf16r_error *error = calibrate(cli, cli->options);
    bool ok = !error || files_calibrate(cli);
    if (error && ok) print_remark(REMARK_WARNING, "no means are measured: %s", bf16r_error_message(error));
    bf16r_error_free(error);
    return ok;
}

bool files_load_calibrated(Cli *cli) {
    bf16r_model *converted;
    if (!files_load(cli) || !measure(cli) ||
        !cli_check(cli, bf16r_convert(cli->model, cli->policy, cli->conversion, &converted)))
        return false;
    bf16r_model_free(cli->model);
    cli->model = converted;
    print_warnings(cli->model);
    return true;
}

bool files_load_converted(Cli *cli, const bf16r_policy *policy) {
    if (!cli_check(cli, bf16r_convert_file(cli->paths[0], policy, cli->conversion, &cli->model))) return false;
    print_warnings(cli->model);
    return true;
}

bool files_rewrite(Cli *cli, const bf16r_policy *policy) {
    if (!cli_check(cli, bf16r_rewrite(cli->model, policy, &cli->second))) return false;
    print_warnings(cli->second);
    return true;
}

bool files_save_rewritten(Cli *cli, const bf16r_model *model) {
    const char *path = options_value(cli, "output");
    if (!cli_check(cli, bf16r_model_save(model, path))) return false;

    if (options_value(cli, "simulate") || strcasecmp(strrchr(path, '.'), ".onnx") != 0) return true;

    char *advice;
    if (!cli_check(cli, bf16r_explain(model, "deploying", &advice))) return false;
    advice[strcspn(advice, "\n")] = 0;
    if (*advice) print_remark(REMARK_NOTE, "%s", advice);
    bf16r_free(advice);
    return true;
}

static bool is_file(const char *path, const struct stat *file) {
    struct stat own;
    return path && !stat(path, &own) && own.st_dev == file->st_dev && own.st_ino == file->st_ino;
}

/* The file that an option reads, or NULL. */
static const char *file_read_by(const Argument *argument) {
    static const char *const readers[] = {"inputs", "output-grads", "validation", "policy"};
    for (int i = 0; i < COUNT_OF(readers); i++)
        if (!strcmp(argument->name, readers[i])) return argument->value;
    if (strcmp(argument->name, "input") != 0) return NULL;

    const char *sign = strrchr(argument->value, '=');
    return sign ? sign + 1 : argument->value;
}

bool files_refuse_overwriting(Cli *cli, const char *path) {
    struct stat file;
    if (!path || stat(path, &file)) return true;

    bool is_read = false;
    for (int i = 0; i < cli->path_count; i++) is_read |= is_file(cli->paths[i], &file);
    for (int i = 0; i < cli->argument_count; i++) is_read |= is_file(file_read_by(&cli->arguments[i]), &file);
    for (size_t i = 0; bf16r_model_file(cli->model, i); i++) is_read |= is_file(bf16r_model_file(cli->model, i), &file);
    return !is_read ||
           FAIL_USAGE(cli, "%s is read by this command, and is never overwritten; choose another name", path);
}
