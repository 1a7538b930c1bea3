/* The command line. */
#include "cli/cli.h"
#include "formats/xml.h"

#include <getopt.h>
#include <limits.h>

typedef enum { SWITCH, TEXT, OPTIONAL_TEXT, REPEATED, GLOBS, COUNT, NUMBER, FRACTION, POLICY_FILE, POLICY_RULE } Kind;

typedef struct {
    const char *name;
    Kind kind;
    size_t offset;
    unsigned group;
} Option;

enum { TAKEN_BY_ALL = 1 << 8, FIRST_CODE = 256 };

#define AT(field) offsetof(Options, field)

static const Option fixed_options[] = {
    {"help", SWITCH, AT(help), TAKEN_BY_ALL},
    {"version", SWITCH, AT(version), TAKEN_BY_ALL},
    {"threads", COUNT, AT(run.threads), TAKEN_BY_ALL},
    {"no-fuse", SWITCH, AT(run.no_fuse), TAKEN_BY_ALL},
    {"onednn", SWITCH, AT(run.onednn_only), TAKEN_BY_ALL},
    {"dump-plan", OPTIONAL_TEXT, AT(run.dump_stage), TAKEN_BY_ALL},
    {"amp", SWITCH, AT(amp), TAKES_POLICY},
    {"policy", POLICY_FILE, 0, TAKES_POLICY},
    {"input", REPEATED, AT(inputs.arrays), TAKES_INPUTS},
    {"inputs", TEXT, AT(inputs.path), TAKES_INPUTS},
    {"shape", REPEATED, AT(inputs.shapes), TAKES_INPUTS},
    {"seed", NUMBER, AT(seed), TAKES_INPUTS},
    {"max-error", NUMBER, AT(limits.max_error), TAKES_LIMITS},
    {"rtol", NUMBER, AT(limits.rtol), TAKES_LIMITS},
    {"atol", NUMBER, AT(limits.atol), TAKES_LIMITS},
    {"etol", FRACTION, AT(limits.etol), TAKES_LIMITS},
    {"min-top1", FRACTION, AT(limits.min_top1), TAKES_LIMITS},
    {"min-cosine", FRACTION, AT(limits.min_cosine), TAKES_LIMITS},
    {"output", TEXT, AT(output)},
    {"dump", OPTIONAL_TEXT, AT(dump)},
    {"why", TEXT, AT(why)},
    {"simulate", SWITCH, AT(simulate)},
    {"opset", COUNT, AT(opset)},
    {"runs", COUNT, AT(runs)},
    {"carry", GLOBS, AT(carried)},
    {"steps", COUNT, AT(steps)},
    {"ops", SWITCH, AT(ops)},
    {"profile", SWITCH, AT(profile)},
    {"json", SWITCH, AT(json)},
    {"per-node", SWITCH, AT(per_node)},
    {"report", TEXT, AT(report)},
    {"time-limit", NUMBER, AT(time_limit)},
    {"save-policy", TEXT, AT(save_policy)},
    {"output-grads", TEXT, AT(output_gradients)},
    {"labels", TEXT, AT(train.labels)},
    {"validation", TEXT, AT(validation)},
    {"loss", TEXT, AT(loss)},
    {"optimizer", TEXT, AT(optimizer)},
    {"learning-rate", NUMBER, AT(learning_rate)},
    {"momentum", FRACTION, AT(momentum)},
    {"weight-decay", NUMBER, AT(weight_decay)},
    {"clip-norm", NUMBER, AT(clip_norm)},
    {"warmup", NUMBER, AT(warmup)},
    {"schedule", TEXT, AT(schedule)},
    {"epochs", COUNT, AT(train.epochs)},
    {"batch-size", COUNT, AT(train.batch)},
    {"freeze", GLOBS, AT(train.frozen)},
    {"reinitialize", SWITCH, AT(train.reinitialize)},
};

enum { OPTION_COUNT = COUNT_OF(fixed_options) + POLICY_OPTION_COUNT };

static Option option_at(int index) {
    int rule = index - COUNT_OF(fixed_options);
    return rule < 0 ? fixed_options[index]
                    : (Option){policy_option_name((PolicyOption)rule), POLICY_RULE, (size_t)rule, TAKES_POLICY};
}

static int index_of(const char *name) {
    int index = 0;
    while (index < OPTION_COUNT && strcmp(option_at(index).name, name) != 0) index++;
    return index;
}

static bool store_number(Option option, const char *text, void *field, Error *error) {
    enum { MOST_THREADS = 1024 };
    double number, most = option.kind == FRACTION            ? 1
                          : option.offset == AT(run.threads) ? MOST_THREADS
                          : option.kind == COUNT             ? INT_MAX
                                                             : 0x1p53;
    bool whole = option.kind == COUNT || option.offset == AT(seed) || option.offset == AT(warmup);
    if (!text_to_double(text, &number) || !(number >= (option.kind == COUNT) && number <= most) ||
        (whole && number != floor(number)))
        return FAIL_USAGE(error, "--%s takes a %snumber from %d%s, not \"%s\"", option.name, whole ? "whole " : "",
                          option.kind == COUNT,
                          most == 1              ? " to 1"
                          : most == MOST_THREADS ? " to 1024"
                                                 : " up",
                          text);
    if (option.kind == COUNT)
        *(int *)field = (int)number;
    else
        *(double *)field = number;
    return true;
}

static bool store(Option option, const char *text, Job *job) {
    Options *options = &job->options;
    void *field = (char *)options + option.offset;
    options->amp |= option.group == TAKES_POLICY;
    options->has_inputs |= option.group == TAKES_INPUTS;
    switch (option.kind) {
    case SWITCH: *(bool *)field = true; break;
    case TEXT:
        if (*(const char **)field) return FAIL_USAGE(&job->error, "--%s is given twice", option.name);
        *(const char **)field = text;
        break;
    case OPTIONAL_TEXT: *(const char **)field = text; break;
    case REPEATED: PUSH(&job->arena, *(Strings *)field, text); break;
    case GLOBS: text_split(&job->arena, text, ",", field); break;
    case POLICY_FILE:
        PUSH(&job->arena, options->policy_files, text);
        return policy_read_file(&options->policy, text, &job->error);
    case POLICY_RULE: return policy_add_list(&options->policy, (PolicyOption)option.offset, text, &job->error);
    default: return store_number(option, text, field, &job->error);
    }
    return true;
}

static bool is_taken(Option option, const Command *command, Arena *arena) {
    return option.group == TAKEN_BY_ALL || option.group & command->groups ||
           strstr(arena_printf(arena, " %s ", command->options), arena_printf(arena, " %s ", option.name));
}

static bool refuse_unknown(const char *word, const Command *command, Job *job) {
    Nearest nearest = {.wanted = arena_strndup(&job->arena, word, strcspn(word, "="))};
    for (int i = 0; i < OPTION_COUNT; i++)
        if (is_taken(option_at(i), command, &job->arena))
            nearest_offer(&nearest, arena_printf(&job->arena, "--%s", option_at(i).name));
    if (!strcmp(nearest.best, nearest.wanted)) return FAIL_USAGE(&job->error, "%s takes no value", nearest.wanted);
    return FAIL_USAGE(&job->error, "there is no option %s%s", nearest.wanted, nearest_hint(&nearest, &job->arena));
}

/* Without a name, it is the last stage. */
static bool choose_dump_stage(Job *job) {
    RunOptions *run = &job->options.run;
    Strings stages = {0};
    for (int i = 0; pipeline_stage_name(i); i++) PUSH(&job->arena, stages, pipeline_stage_name(i));
    if (!*run->dump_stage && stages.count) run->dump_stage = stages.items[stages.count - 1];
    run->dump = job->options.json ? say_aside : say_plain;
    return strings_contain(&stages, run->dump_stage) ||
           FAIL_USAGE(&job->error, "--dump-plan: there is no stage \"%s\"; they are %s", run->dump_stage,
                      text_join(&job->arena, &stages, ", "));
}

bool parse_options(int argc, char **argv, const Command *command, Job *job) {
    struct option table[OPTION_COUNT + 1] = {0};
    for (int i = 0; i < OPTION_COUNT; i++) {
        Option option = option_at(i);
        bool is_switch = option.kind == SWITCH ||
                         (option.kind == POLICY_RULE && policy_option_is_switch((PolicyOption)option.offset));
        table[i] = (struct option){option.name,
                                   is_switch                      ? no_argument
                                   : option.kind == OPTIONAL_TEXT ? optional_argument
                                                                  : required_argument,
                                   NULL, FIRST_CODE + i};
    }
    job->options =
        (Options){.limits = NO_LIMITS, .learning_rate = NAN, .momentum = 0.9, .train = {.epochs = 10, .batch = 32}};
    for (int code; (code = getopt_long(argc, argv, "-:o:h", table, NULL)) != -1;) {
        if (code == 1) {
            PUSH(&job->arena, job->options.paths, optarg);
            continue;
        }
        if (code == ':') return FAIL_USAGE(&job->error, "%s needs a value", argv[optind - 1]);
        if (code == '?')
            return refuse_unknown(optopt && optopt < FIRST_CODE ? arena_printf(&job->arena, "-%c", optopt)
                                                                : argv[optind - 1],
                                  command, job);
        Option option = option_at(code == 'o'   ? index_of("output")
                                  : code == 'h' ? index_of("help")
                                                : code - FIRST_CODE);
        /* An abbreviation that works today would break when an option is added. */
        const char *word = argv[optind - 1 - (optarg && optarg == argv[optind - 1])];
        if (code >= FIRST_CODE && strcspn(word, "=") != strlen(option.name) + 2)
            return refuse_unknown(word, command, job);
        if (!is_taken(option, command, &job->arena))
            return FAIL_USAGE(&job->error, "--%s does not apply to %s", option.name,
                              *command->name ? command->name : "a rewrite");
        if (!store(option, optarg ? optarg : "", job)) return false;
    }
    for (; optind < argc; optind++) PUSH(&job->arena, job->options.paths, argv[optind]);
    job->options.train.seed = job->options.inputs.seed = (uint64_t)job->options.seed;
    if (job->options.steps && !job->options.carried.count)
        return FAIL_USAGE(&job->error, "--steps needs --carry OUT=IN, or every step would be the same");
    return !job->options.run.dump_stage || choose_dump_stage(job);
}

void print_help(const Command *command) {
    fputs(command->help, stdout);
    if (command->groups & TAKES_POLICY)
        fputs("\npolicy  --bf16-ops A,B  --fp32-ops A,B  --bf16-nodes GLOB,..  --fp32-nodes GLOB,..\n"
              "        --fp32-vars GLOB,..  --guard GLOB  --fp32-scope GLOB  --ignore-guards\n"
              "        --no-protect index,angle,range,norm,tail|all  --bf16-io GLOB,..  --keep-opset\n"
              "        --gray mincut|follow  --preset default|paddle|pure\n"
              "        --rounding nearest|truncate  --policy F.xml\n",
              stdout);
    if (command->groups & TAKES_INPUTS)
        fputs("inputs  --input NAME=F.npy|F.pb  --inputs F.npz|DIR  --shape NAME=1x3x8x8  --seed N\n", stdout);
    if (command->groups & TAKES_LIMITS)
        fputs("limits  --max-error E  --rtol R --atol A --etol SHARE  --min-top1 SHARE  --min-cosine C\n", stdout);
    if (command->groups)
        fputs("all     --threads N  --no-fuse  --onednn  --dump-plan[=STAGE]  --help  --version\n", stdout);
}
