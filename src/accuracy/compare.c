/* Running two models side by side. */
#include "accuracy/compare.h"

enum { REFERENCE, CANDIDATE, SIDES };

typedef struct {
    Job *job;
    Runner runners[SIDES];
    SkippedRoundings skipped; /* in the candidate */
    Comparison comparison;
    NodeErrors nodes;
} Comparer;

static bool add_errors(void *argument, int sample, Arena *scratch) {
    (void)sample;
    Comparer *comparer = argument;
    Comparison *comparison = &comparer->comparison;
    Tensors expected = runner_named_results(&comparer->runners[REFERENCE], scratch);
    Tensors actual = runner_named_results(&comparer->runners[CANDIDATE], scratch);
    return metrics_add_all(&comparison->outputs, &expected, &actual, &comparison->options->limits,
                           &comparer->job->arena, comparer->job->error);
}

static bool compare_outputs(Comparer *comparer, const Model *reference, const Model *candidate) {
    Job *job = comparer->job;
    RunOptions observed = job->run;
    if (comparer->comparison.options->per_node) observed.skipped = &comparer->skipped;
    Sweep sweep = {
        .activity = "comparing",
        .runners = comparer->runners,
        .runner_count = SIDES,
        .visit = add_errors,
        .argument = comparer,
    };
    return runner_open(&comparer->runners[REFERENCE], reference, &job->run, job->error) &&
           runner_open(&comparer->runners[CANDIDATE], candidate, &observed, job->error) &&
           job_sweep(job, job_all_samples(job), &sweep);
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
    for (int side = 0; side < SIDES; side++) {
        if (comparer->runners[side].context) job_remark_on_speed(comparer->job, &comparer->runners[side]);
        runner_close(&comparer->runners[side]);
    }
}

static bool measure(Comparer *comparer, const Model *reference, const Model *candidate, const Rewrite *rewrite) {
    Job *job = comparer->job;
    const CompareOptions *options = comparer->comparison.options;
    if (!compare_outputs(comparer, reference, candidate)) return false;
    job_remark_on_samples(job);
    if (options->speed && !time_models(comparer)) return false;
    if (!options->per_node) return true;

    node_errors_open(&comparer->nodes, reference, candidate, rewrite);
    comparer->comparison.nodes = &comparer->nodes;
    if (!time_nodes(comparer)) return false;
    close_runners(comparer);
    return node_errors_estimate(&comparer->nodes, job, job_all_samples(job), &comparer->skipped) &&
           node_errors_trace(&comparer->nodes, job, job_all_samples(job));
}

bool compare_models(Job *job, const Model *reference, const Model *candidate, const Rewrite *rewrite,
                    const CompareOptions *options) {
    Comparer comparer = {.job = job, .skipped = {.arena = &job->arena}};
    Comparison *comparison = &comparer.comparison;
    *comparison = (Comparison){
        .model = reference->path,
        .against = rewrite ? "its bf16 rewrite" : candidate->path,
        .samples = samples_describe(&job->samples),
        .options = options,
    };

    bool ok = measure(&comparer, reference, candidate, rewrite);
    close_runners(&comparer);
    if (ok) {
        comparison->missed = limits_missed(&options->limits, &comparison->outputs, &job->arena);
        comparison_write(comparison, job->report, &job->arena);
    }
    node_errors_close(&comparer.nodes);
    return ok;
}
