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

    bool has_bf16 = bf16r_model_cast(model, 0, NULL, NULL) && !options_value(cli, "simulate");
    if (has_bf16 && !strcasecmp(strrchr(path, '.'), ".onnx"))
        print_remark(REMARK_NOTE,
                     "ONNX Runtime's CPU backend cannot execute bf16 files; `bf16rewrite run` can, and --simulate "
                     "writes one that any runtime can");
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
