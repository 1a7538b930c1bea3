/* The compare command. */
#include "accuracy/report.h"
#include "cli/cli.h"

/* Credits each step's time to the node that it is named after. */
static bool time_nodes(Job *job, Study *study) {
    enum { RUNS = 3 };
    Runner *runner = &job->runners[1];
    Table by_label = {0};
    double seconds;
    context_profile(runner->context);
    for (int i = 0; i < RUNS; i++)
        if (!runner_time(runner, &seconds, &job->error)) return false;
    for (int i = 0; i < study->nodes.count; i++)
        *table_slot(&by_label, &job->arena, node_label(study->nodes.items[i].twin)) = &study->nodes.items[i];
    StepInfos steps = context_steps(runner->context, &job->arena);
    for (int i = 0; i < steps.count; i++) {
        NodeStudy *node = table_get(&by_label, steps.items[i]->label);
        if (node) node->seconds += steps.items[i]->seconds / RUNS;
    }
    return true;
}

static bool study_nodes(Job *job, Study *study) {
    SampleSet all = {&job->samples, 0, job->samples.count};
    study_open(study, job->model, job->rewritten, job->options.paths.count == 1 ? &job->rewrite : NULL);
    show_progress("measuring every node");
    bool ok = time_nodes(job, study) && study_estimate(study, &all, job->options.run, &job->error) &&
              study_trace(study, &all, job->options.run, &job->error);
    show_progress(NULL);
    return ok;
}

static void print_nodes(Job *job, const Study *study) {
    enum { SHOWN = 15 };
    Ranking ranking = study_rank(study, &job->arena);
    const NodeStudy *loss = study_first_loss(study);
    bool local = false;
    say("%s", "");
    say("%4s  %9s  %12s  %s", "rank", "adds", "error so far", "node");
    for (int i = 0; i < MIN(ranking.count, SHOWN); i++) {
        const NodeStudy *node = ranking.items[i];
        local |= !node->has_gradient;
        say("%4d  %8.2e%c  %12.2e  %s (%s)", i + 1, study_added_error(study, node), node->has_gradient ? ' ' : '*',
            metrics_error(&node->total), node->label, node->node->type);
    }
    if (ranking.count > SHOWN) say("      and %d more, which --json and --report list", ranking.count - SHOWN);
    if (local) say("* no gradient reaches the node, so this is the error of its own result");
    if (loss)
        say("the first tensor that stops being finite is \"%s\", made by %s \"%s\"", loss->total.name, loss->node->type,
            loss->label);
    if (ranking.count) say("to keep the worst in fp32: %s", pin_suggestion(study, &job->arena));
}

static bool present(Job *job, const MetricsList *metrics, const Study *study) {
    const Options *options = &job->options;
    Comparison comparison = {
        job->model->path,      options->paths.count > 1 ? options->paths.items[1] : "its bf16 rewrite",
        describe_samples(job), metrics,
        &options->limits,      study};
    const char *missed = limits_missed(&options->limits, metrics, &job->arena);
    job->status = missed ? EXIT_LIMIT_MISSED : EXIT_DONE;
    if (options->report && !report_write(&comparison, options->report, &job->error)) return false;
    print_run_notes(job, false);
    if (options->json) {
        say_json(comparison_json(&comparison, &job->arena));
        return true;
    }
    say("%s against %s, on %s", comparison.model, comparison.against, comparison.samples);
    say_metrics(metrics);
    if (options->per_node) print_nodes(job, study);
    if (limits_given(&options->limits)) say("%s%s", missed ? "missed: " : "all limits are met", missed ? missed : "");
    return true;
}

static bool compare(Job *job) {
    const Options *options = &job->options;
    bool of_files = options->paths.count > 1, by_node = options->per_node || options->report;
    MetricsList metrics = {0};
    if (of_files && options->amp)
        return FAIL_USAGE(&job->error, "two files are compared as they are written, so no policy applies");
    if (!load_model(options->paths.items[0], &job->model, &job->error) || !refuse_overwriting(job, options->report) ||
        !(of_files ? load_model(options->paths.items[1], &job->rewritten, &job->error)
                   : rewrite_copy(job, &options->policy)) ||
        !compare_outputs(job, &metrics))
        return false;
    Study study = {0};
    bool ok = (!by_node || study_nodes(job, &study)) && present(job, &metrics, by_node ? &study : NULL);
    study_close(&study);
    return ok;
}

const Command compare_command = {
    "compare",
    1,
    2,
    TAKES_POLICY | TAKES_INPUTS | TAKES_LIMITS,
    "per-node report json",
    "bf16rewrite compare MODEL [OTHER] [policy] [inputs] [limits] [--per-node] [--report F.html] [--json]\n\n"
    "Runs the fp32 model and its rewrite, or a second file, on your samples. A missed limit\n"
    "gives exit status 1. --per-node ranks the nodes by the error that their rounding adds.\n\n"
    "Example: bf16rewrite compare model.onnx --inputs samples/ --max-error 0.01 --per-node\n",
    compare,
};
