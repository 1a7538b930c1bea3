/* Running two models side by side. */
#include "accuracy/compare.h"
#include "accuracy/verdict_report.h"

/* The runners: the two that are timed, and then one for each further reading. */
enum { REFERENCE, CANDIDATE, SIDES, UNFUSED = SIDES, JITTERED, RUNNERS };

typedef struct {
    Job *job;
    Judge judge;
    Runner runners[RUNNERS];
    SkippedRoundings skipped; /* in the candidate */
    Comparison comparison;
    NodeErrors nodes;
} Comparer;

static bool add_errors(void *argument, int sample, Arena *scratch) {
    static const int runner_of[] = {[AS_EXECUTED] = CANDIDATE, [AS_WRITTEN] = UNFUSED, [WITH_JITTER] = JITTERED};
    Comparer *comparer = argument;
    Samples *samples = &comparer->job->samples;
    bool steps = comparer->comparison.options->carry.pairs.count;
    const char *name = steps ? arena_printf(scratch, "step %d", sample + 1) : samples_name(samples, sample);

    Expectation expectation;
    if (!judge_expect(&comparer->judge, &comparer->runners[REFERENCE], name, MIN(sample, samples->count - 1), scratch,
                      &expectation))
        return false;
    for (Reading reading = 0; reading < READING_COUNT; reading++) {
        const Runner *runner = &comparer->runners[runner_of[reading]];
        if (runner->context &&
            !verdict_add(&comparer->comparison.verdict, &comparer->judge, reading, &expectation, runner, scratch))
            return false;
    }
    return true;
}

static bool has_float_input(const Model *model) {
    for (int i = 0; i < model->graph->inputs.count; i++)
        if (model->graph->inputs.items[i]->type == TYPE_F32) return true;
    return false;
}

static bool compare_outputs(Comparer *comparer, const Model *reference, const Model *candidate) {
    Job *job = comparer->job;
    Runner *runners = comparer->runners;
    RunOptions observed = job->run;
    if (comparer->comparison.options->per_node) observed.skipped = &comparer->skipped;
    if (!runner_open(&runners[REFERENCE], reference, &job->run, job->error) ||
        !runner_open(&runners[CANDIDATE], candidate, &observed, job->error))
        return false;

    RunOptions quiet = job->run;
    quiet.dump_pass = NULL;
    bool jitters = has_float_input(reference);
    if (jitters) runner_open_beside(&runners[JITTERED], &runners[REFERENCE], &quiet);
    runners[JITTERED].jitters = jitters;
    quiet.no_fuse = true;
    runner_open_beside(&runners[UNFUSED], &runners[CANDIDATE], &quiet);

    Sweep sweep = {
        .activity = "comparing",
        .runners = runners,
        .runner_count = jitters ? RUNNERS : JITTERED,
        .carry = &comparer->comparison.options->carry,
        .visit = add_errors,
        .argument = comparer,
    };
    return job_sweep(job, job_all_samples(job), &sweep);
}

/* bf16 rounds 2^16 times as coarsely as fp32. No rewrite can be told from noise where one rounding of fp32 already
 * makes a tenth of the limit, or of a usual one. */
static void judge_steadiness(Comparer *comparer) {
    const double usual_limit = 0.01;
    Comparison *comparison = &comparer->comparison;
    const MetricsList *noise = &comparison->verdict.readings[WITH_JITTER];
    for (int i = 0; i < noise->count; i++) {
        double floor = metrics_error(&noise->items[i]), limit = comparer->judge.subjects.items[i].limits.max_error;
        if (comparison->is_chaotic || floor <= (limit > usual_limit ? limit : usual_limit) / 10) continue;
        comparison->is_chaotic = true;
        report_remark(
            comparer->job->report, REMARK_WARNING,
            arena_printf(
                &comparer->job->arena,
                "the model is too chaotic to judge by \"%s\": in fp32, one rounding of the inputs changes it by %.2g",
                noise->items[i].name, floor));
    }
}

/* In turns, so that a noisy machine slows both alike. */
static bool time_models(Comparer *comparer) {
    enum { FEWEST_RUNS = 3, MOST_RUNS = 50, SECONDS = 1 };
    double times[SIDES][MOST_RUNS];
    double spent = 0;
    int runs = 0;
    for (; runs < FEWEST_RUNS || (runs < MOST_RUNS && spent < SECONDS); runs++) {
        for (int side = 0; side < SIDES; side++) {
            if (!runner_time(&comparer->runners[side], &times[side][runs], comparer->job->error)) return false;
            spent += times[side][runs];
        }
    }
    comparer->comparison.reference_seconds = times_median(times[REFERENCE], runs);
    comparer->comparison.candidate_seconds = times_median(times[CANDIDATE], runs);
    return true;
}

/* Credits each step's time to the node that it is named after. */
static bool time_nodes(Comparer *comparer) {
    enum { RUNS = 3 }; /* the times only colour the report */
    Job *job = comparer->job;
    Runner *runner = &comparer->runners[CANDIDATE];
    context_profile(runner->context);
    for (int i = 0; i < RUNS; i++)
        if (!runner_time(runner, &(double){0}, job->error)) return false;

    Table by_label = {0};
    for (int i = 0; i < comparer->nodes.nodes.count; i++) {
        NodeError *node = &comparer->nodes.nodes.items[i];
        *table_slot(&by_label, &job->arena, node_label(node->rewritten)) = node;
    }
    StepInfos steps = context_steps(runner->context, &job->arena);
    for (int i = 0; i < steps.count; i++) {
        NodeError *node = table_get(&by_label, steps.items[i]->label);
        if (node) node->seconds += steps.items[i]->seconds / RUNS;
    }
    return true;
}

/* After this their memory is free for what follows. */
static void close_runners(Comparer *comparer) {
    for (int i = RUNNERS - 1; i >= 0; i--) {
        if (i < SIDES && comparer->runners[i].context) job_remark_on_speed(comparer->job, &comparer->runners[i]);
        runner_close(&comparer->runners[i]);
    }
}

static bool has_tensor_in(const Model *model, DType type, bool only_computed) {
    Arena scratch = {0};
    Values values = model_values(model, &scratch);
    bool found = false;
    for (int i = 0; i < values.count; i++)
        found |= values.items[i]->type == type && !(only_computed && values.items[i]->constant);
    arena_free(&scratch);
    return found;
}

static bool measure_headroom(Comparer *comparer, const Model *candidate) {
    Comparison *comparison = &comparer->comparison;
    return !has_tensor_in(candidate, TYPE_F16, true) ||
           ranges_measure(comparer->job, candidate, TYPE_F16, job_all_samples(comparer->job),
                          &comparison->options->carry, &comparison->ranges);
}

static const char *name_format(const Model *candidate, const Rewrite *rewrite) {
    if (rewrite) return rewrite->to_fp32 ? format_name(TYPE_F32) : rewrite->format->name;
    return format_name(has_tensor_in(candidate, TYPE_F16, false) ? TYPE_F16 : TYPE_BF16);
}

static bool measure(Comparer *comparer, const Model *reference, const Model *candidate, const Rewrite *rewrite) {
    Job *job = comparer->job;
    const CompareOptions *options = comparer->comparison.options;
    if (!measure_headroom(comparer, candidate) || !compare_outputs(comparer, reference, candidate)) return false;
    verdict_close(&comparer->comparison.verdict, &comparer->judge, 1);
    judge_steadiness(comparer);
    job_remark_on_samples(job);

    if (options->speed && !time_models(comparer)) return false;
    if (!options->per_node) return true;

    node_errors_open(&comparer->nodes, reference, candidate, rewrite);
    comparer->comparison.nodes = &comparer->nodes;
    if (!time_nodes(comparer)) return false;
    close_runners(comparer);
    const SkippedRoundings *ignored =
        verdict_ignored_roundings(&comparer->comparison.verdict, &comparer->judge, &comparer->skipped);
    return node_errors_estimate(&comparer->nodes, &comparer->judge, job_all_samples(job), ignored) &&
           node_errors_trace(&comparer->nodes, job, job_all_samples(job));
}

bool compare_models(Job *job, const Model *reference, const Model *candidate, const Rewrite *rewrite,
                    const CompareOptions *options) {
    Comparer comparer = {.job = job, .skipped = {.arena = &job->arena}};
    Comparison *comparison = &comparer.comparison;
    const char *format = name_format(candidate, rewrite);
    *comparison = (Comparison){
        .model = reference->path,
        .against = rewrite ? arena_printf(&job->arena, "its %s rewrite", format) : candidate->path,
        .format = format,

        .options = options,
    };

    if (options->carry.pairs.count && (options->per_node || options->speed))
        return FAIL_USAGE(job->error, "nodes are ranked and timed on single runs, so not with --carry");

    bool ok = judge_open(&comparer.judge, job, reference, options->criteria) &&
              measure(&comparer, reference, candidate, rewrite);
    close_runners(&comparer);
    if (ok) {
        comparison->samples = samples_describe(&job->samples);
        comparison_write(comparison, job->report, &job->arena);
    }
    node_errors_close(&comparer.nodes);
    return ok;
}
