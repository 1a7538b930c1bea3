/* The command line. Most options go on to the library under their own names, and are checked there. */
#include "cli/cli.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name; /* NULL past the last */
    bf16r_option_form form;
    bf16r_option_receiver receiver;
    const char *value, *group;
} Option;

/* What getopt_long returns for a path, and for the first option of the table. */
enum { PATH_CODE = 1, FIRST_CODE = 256 };
enum { MOST_OPTIONS = 128, LONGEST_NAME = 32 };

static Option option_at(int index) {
    Option option = {0};
    option.name = bf16r_option((size_t)index, &option.form, &option.receiver, &option.value, &option.group);
    return option;
}

static Option option_named(const char *name) {
    int index = 0;
    while (strcmp(option_at(index).name, name) != 0) index++;
    return option_at(index);
}

static bool is_in(const Option *option, const char *group) {
    return option->group && !strcmp(option->group, group);
}

static bool is_taken(const Option *option, const Command *command) {
    return option->group && bf16r_option_applies(option->name, command->name);
}

static bool store(Cli *cli, const Option *option, const char *value) {
    if (option->form == BF16R_ONE_VALUE && options_value(cli, option->name))
        return FAIL_USAGE(cli, "--%s is given twice", option->name);
    cli->arguments[cli->argument_count++] = (Argument){option->name, value};
    if (is_in(option, "policy")) cli->has_policy = true;

    bf16r_options *options = bf16r_option_applies(option->name, "rewrite") ? cli->conversion : cli->options;
    switch (option->receiver) {
    case BF16R_TO_OPTIONS: return cli_check(cli, bf16r_options_set(options, option->name, value));
    case BF16R_TO_SAMPLES: return cli_check(cli, bf16r_samples_set(cli->samples, option->name, value));
    case BF16R_TO_POLICY: return cli_check(cli, bf16r_policy_add(cli->policy, option->name, value));
    case BF16R_TO_POLICY_FILE: return cli_check(cli, bf16r_policy_add_file(cli->policy, value));
    default: return true;
    }
}

static bool refuse_unknown(Cli *cli, const Command *command, const char *word) {
    char flags[MOST_OPTIONS][LONGEST_NAME];
    const char *taken[MOST_OPTIONS];
    size_t count = 0;
    for (int i = 0; option_at(i).name; i++) {
        Option option = option_at(i);
        snprintf(flags[i], sizeof flags[i], "--%s", option.name);
        if (is_taken(&option, command)) taken[count++] = flags[i];
    }

    char *typed = strndup(word, strcspn(word, "="));
    if (!typed) abort();
    const char *nearest = bf16r_nearest(typed, taken, count);
    if (!strcmp(nearest, typed))
        FAIL_USAGE(cli, "%s takes no value", typed);
    else
        FAIL_USAGE(cli, "there is no option %s; did you mean \"%s\"?", typed, nearest);
    free(typed);
    return false;
}

static Option option_for(int code) {
    return code >= FIRST_CODE ? option_at(code - FIRST_CODE) : option_named(code == 'o' ? "output" : "help");
}

/* Takes what getopt_long has just returned. */
static bool take(Cli *cli, const Command *command, int code, char **argv) {
    const char *last_word = argv[optind - 1];
    if (code == ':') return FAIL_USAGE(cli, "%s needs a value", last_word);
    if (code == '?' && optopt && optopt < FIRST_CODE)
        return refuse_unknown(cli, command, (char[]){'-', (char)optopt, 0});
    if (code == '?') return refuse_unknown(cli, command, last_word);

    /* An abbreviation that works today would break when an option is added. */
    Option option = option_for(code);
    const char *flag = optarg == last_word ? argv[optind - 2] : last_word;
    if (code >= FIRST_CODE && strcspn(flag, "=") != strlen("--") + strlen(option.name))
        return refuse_unknown(cli, command, flag);

    /* Scripts pass the options for running to every command. */
    const char *job = *command->name ? command->name : "a rewrite";
    if (!is_taken(&option, command) && !is_in(&option, "running"))
        return FAIL_USAGE(cli, "--%s does not apply to %s", option.name, job);
    if (!is_taken(&option, command))
        print_remark(REMARK_WARNING, "--%s does not apply to %s, and is ignored", option.name, job);
    return store(cli, &option, optarg ? optarg : "");
}

bool options_parse(Cli *cli, const Command *command, int argc, char **argv) {
    static const int arguments[] = {
        [BF16R_SWITCH] = no_argument,
        [BF16R_VALUES] = required_argument,
        [BF16R_ONE_VALUE] = required_argument,
        [BF16R_OPTIONAL_VALUE] = optional_argument,
    };
    struct option known[MOST_OPTIONS + 1] = {0}, *next = known;
    for (int i = 0; option_at(i).name; i++) {
        Option option = option_at(i);
        if (option.group)
            *next++ = (struct option){.name = option.name, .has_arg = arguments[option.form], .val = FIRST_CODE + i};
    }

    /* A word holds at most one argument for each of its letters. */
    size_t room = 1;
    for (int i = 0; i < argc; i++) room += strlen(argv[i]) + 1;
    cli->paths = calloc(room, sizeof *cli->paths);
    cli->arguments = calloc(room, sizeof *cli->arguments);
    cli->argument_count = 0;
    if (!cli->paths || !cli->arguments) abort();

    for (;;) {
        int code = getopt_long(argc, argv, "-:o:h", known, NULL);
        if (code == -1) break;
        if (code == PATH_CODE)
            cli->paths[cli->path_count++] = optarg;
        else if (!take(cli, command, code, argv))
            return false;
    }
    while (optind < argc) cli->paths[cli->path_count++] = argv[optind++];
    return true;
}

void options_warn_of_no_run(const Cli *cli) {
    for (int i = 0; i < cli->argument_count; i++) {
        Option option = option_named(cli->arguments[i].name);
        if (is_in(&option, "inputs") || is_in(&option, "running"))
            print_remark(REMARK_WARNING, "--%s is ignored, since nothing is run", option.name);
    }
}

/* Starts a line for each group, and where one is full. */
static void print_option(const Option *option, const char **group, int *column) {
    enum { INDENT = 7, WIDTH = 100 };
    char text[256];
    if (option->form == BF16R_OPTIONAL_VALUE)
        snprintf(text, sizeof text, "  --%s[=%s]", option->name, option->value);
    else
        snprintf(text, sizeof text, "  --%s%s%s", option->name, option->value ? " " : "",
                 option->value ? option->value : "");

    bool is_first = !is_in(option, *group);
    if (is_first || *column + (int)strlen(text) > WIDTH)
        *column = printf("\n%-*s", INDENT, is_first ? option->group : "") - 1;
    *column += printf("%s", text);
    *group = option->group;
}

void options_print_help(const Command *command) {
    const char *group = "";
    int column = 0;
    fputs(command->help, stdout);
    for (int i = 0; option_at(i).name; i++) {
        Option option = option_at(i);
        if (is_taken(&option, command)) print_option(&option, &group, &column);
    }
    putchar('\n');
}
