/* The command line. Most options go on to the library under their own names, and are checked there. */
#include "cli/cli.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

typedef enum { SWITCH, VALUE, ONE_VALUE, OPTIONAL_VALUE } Form;
typedef enum { COMMAND, OPTIONS, SAMPLES, POLICY, POLICY_FILE } Recipient;

typedef struct {
    const char *name;
    Form form;
    Recipient recipient;
    unsigned group;
} Option;

enum { TAKEN_BY_ALL = 1 << 8 };
/* What getopt_long returns for a path, and for the first option of the table. */
enum { PATH_CODE = 1, FIRST_CODE = 256 };
enum { LONGEST_NAME = 32 };

static const Option table[] = {
    {"help", SWITCH, COMMAND, TAKEN_BY_ALL},
    {"version", SWITCH, COMMAND, TAKEN_BY_ALL},
    {"threads", VALUE, OPTIONS, TAKEN_BY_ALL},
    {"no-fuse", SWITCH, OPTIONS, TAKEN_BY_ALL},
    {"onednn", SWITCH, OPTIONS, TAKEN_BY_ALL},
    {"dump-plan", OPTIONAL_VALUE, OPTIONS, TAKEN_BY_ALL},

    {"amp", SWITCH, COMMAND, TAKES_POLICY},
    {"policy", VALUE, POLICY_FILE, TAKES_POLICY},
    {"bf16-ops", VALUE, POLICY, TAKES_POLICY},
    {"fp32-ops", VALUE, POLICY, TAKES_POLICY},
    {"fp32-vars", VALUE, POLICY, TAKES_POLICY},
    {"fp32-nodes", VALUE, POLICY, TAKES_POLICY},
    {"bf16-nodes", VALUE, POLICY, TAKES_POLICY},
    {"guard", VALUE, POLICY, TAKES_POLICY},
    {"fp32-scope", VALUE, POLICY, TAKES_POLICY},
    {"no-protect", VALUE, POLICY, TAKES_POLICY},
    {"bf16-io", VALUE, POLICY, TAKES_POLICY},
    {"gray", VALUE, POLICY, TAKES_POLICY},
    {"preset", VALUE, POLICY, TAKES_POLICY},
    {"rounding", VALUE, POLICY, TAKES_POLICY},
    {"ignore-guards", SWITCH, POLICY, TAKES_POLICY},
    {"keep-opset", SWITCH, POLICY, TAKES_POLICY},

    {"input", VALUE, SAMPLES, TAKES_INPUTS},
    {"shape", VALUE, SAMPLES, TAKES_INPUTS},
    {"inputs", ONE_VALUE, SAMPLES, TAKES_INPUTS},
    {"seed", VALUE, OPTIONS, TAKES_INPUTS},

    {"outputs", VALUE, OPTIONS, TAKES_LIMITS},
    {"deploy", ONE_VALUE, OPTIONS, TAKES_LIMITS},
    {"max-error", VALUE, OPTIONS, TAKES_LIMITS},
    {"rtol", VALUE, OPTIONS, TAKES_LIMITS},
    {"atol", VALUE, OPTIONS, TAKES_LIMITS},
    {"etol", VALUE, OPTIONS, TAKES_LIMITS},
    {"min-top1", VALUE, OPTIONS, TAKES_LIMITS},
    {"min-cosine", VALUE, OPTIONS, TAKES_LIMITS},

    {"output", ONE_VALUE, COMMAND},
    {"why", ONE_VALUE, COMMAND},
    {"report", ONE_VALUE, COMMAND},
    {"save-policy", ONE_VALUE, COMMAND},
    {"output-grads", ONE_VALUE, COMMAND},
    {"validation", ONE_VALUE, COMMAND},
    {"dump", OPTIONAL_VALUE, COMMAND},
    {"ops", SWITCH, COMMAND},
    {"json", SWITCH, COMMAND},
    {"simulate", SWITCH, OPTIONS},
    {"profile", SWITCH, OPTIONS},
    {"per-node", SWITCH, OPTIONS},
    {"reinitialize", SWITCH, OPTIONS},
    {"labels", ONE_VALUE, OPTIONS},
    {"loss", ONE_VALUE, OPTIONS},
    {"optimizer", ONE_VALUE, OPTIONS},
    {"schedule", ONE_VALUE, OPTIONS},
    {"opset", VALUE, OPTIONS},
    {"runs", VALUE, OPTIONS},
    {"carry", VALUE, OPTIONS},
    {"steps", VALUE, OPTIONS},
    {"time-limit", VALUE, OPTIONS},
    {"max-cost", VALUE, OPTIONS},
    {"learning-rate", VALUE, OPTIONS},
    {"momentum", VALUE, OPTIONS},
    {"weight-decay", VALUE, OPTIONS},
    {"clip-norm", VALUE, OPTIONS},
    {"warmup", VALUE, OPTIONS},
    {"epochs", VALUE, OPTIONS},
    {"batch-size", VALUE, OPTIONS},
    {"freeze", VALUE, OPTIONS},
};

static bool store(Cli *cli, const Option *option, const char *value) {
    if (option->form == ONE_VALUE && options_value(cli, option->name))
        return FAIL_USAGE(cli, "--%s is given twice", option->name);
    cli->arguments[cli->argument_count++] = (Argument){option->name, value};
    if (option->group == TAKES_POLICY) cli->has_policy = true;

    switch (option->recipient) {
    case OPTIONS: return cli_check(cli, bf16r_options_set(cli->options, option->name, value));
    case SAMPLES: return cli_check(cli, bf16r_samples_set(cli->samples, option->name, value));
    case POLICY: return cli_check(cli, bf16r_policy_add(cli->policy, option->name, value));
    case POLICY_FILE: return cli_check(cli, bf16r_policy_add_file(cli->policy, value));
    default: return true;
    }
}

static bool is_taken(const Option *option, const Command *command) {
    if (option->group == TAKEN_BY_ALL || option->group & command->groups) return true;
    const char *word = command->options;
    while (*word) {
        size_t length = strcspn(word, " ");
        if (length == strlen(option->name) && !strncmp(word, option->name, length)) return true;
        word += length + strspn(word + length, " ");
    }
    return false;
}

static bool refuse_unknown(Cli *cli, const Command *command, const char *word) {
    char flags[COUNT_OF(table)][LONGEST_NAME];
    const char *taken[COUNT_OF(table)];
    size_t count = 0;
    for (int i = 0; i < COUNT_OF(table); i++) {
        snprintf(flags[i], sizeof flags[i], "--%s", table[i].name);
        if (is_taken(&table[i], command)) taken[count++] = flags[i];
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

static const Option *option_for(int code) {
    if (code >= FIRST_CODE) return &table[code - FIRST_CODE];
    const char *name = code == 'o' ? "output" : "help";
    const Option *option = table;
    while (strcmp(option->name, name) != 0) option++;
    return option;
}

/* Takes what getopt_long has just returned. */
static bool take(Cli *cli, const Command *command, int code, char **argv) {
    const char *last_word = argv[optind - 1];
    if (code == ':') return FAIL_USAGE(cli, "%s needs a value", last_word);
    if (code == '?' && optopt && optopt < FIRST_CODE)
        return refuse_unknown(cli, command, (char[]){'-', (char)optopt, 0});
    if (code == '?') return refuse_unknown(cli, command, last_word);

    /* An abbreviation that works today would break when an option is added. */
    const Option *option = option_for(code);
    const char *flag = optarg == last_word ? argv[optind - 2] : last_word;
    if (code >= FIRST_CODE && strcspn(flag, "=") != strlen("--") + strlen(option->name))
        return refuse_unknown(cli, command, flag);

    if (!is_taken(option, command))
        return FAIL_USAGE(cli, "--%s does not apply to %s", option->name, *command->name ? command->name : "a rewrite");
    return store(cli, option, optarg ? optarg : "");
}

bool options_parse(Cli *cli, const Command *command, int argc, char **argv) {
    static const int arguments[] = {
        [SWITCH] = no_argument,
        [VALUE] = required_argument,
        [ONE_VALUE] = required_argument,
        [OPTIONAL_VALUE] = optional_argument,
    };
    struct option known[COUNT_OF(table) + 1] = {0};
    for (int i = 0; i < COUNT_OF(table); i++)
        known[i] = (struct option){.name = table[i].name, .has_arg = arguments[table[i].form], .val = FIRST_CODE + i};

    /* A word holds at most one argument for each of its letters. */
    size_t room = 1;
    for (int i = 0; i < argc; i++) room += strlen(argv[i]) + 1;
    cli->paths = calloc(room, sizeof *cli->paths);
    cli->arguments = calloc(room, sizeof *cli->arguments);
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

void options_print_help(const Command *command) {
    fputs(command->help, stdout);
    if (command->groups & TAKES_POLICY)
        fputs("\npolicy  --bf16-ops A,B  --fp32-ops A,B  --bf16-nodes GLOB,..  --fp32-nodes GLOB,..\n"
              "        --fp32-vars GLOB,..  --guard GLOB  --fp32-scope GLOB  --ignore-guards\n"
              "        --no-protect NAME,..|all  --bf16-io GLOB,..  --keep-opset\n"
              "        --gray mincut|follow  --preset default|paddle|pure\n"
              "        --rounding nearest|truncate  --policy F.xml\n",
              stdout);
    if (command->groups & TAKES_INPUTS)
        fputs("inputs  --input NAME=F.npy|F.pb  --inputs F.npz|DIR  --shape NAME=1x3x8x8  --seed N\n", stdout);
    if (command->groups & TAKES_LIMITS)
        fputs("limits  --max-error E  --rtol R --atol A --etol SHARE  --min-top1 SHARE  --min-cosine C\n"
              "        each also as NAME=E or 'NAME[:,4:]=E'  --outputs GLOB,..  --deploy anywhere|here\n",
              stdout);
    if (command->groups)
        fputs("all     --threads N  --no-fuse  --onednn  --dump-plan[=STAGE]  --help  --version\n", stdout);
}
