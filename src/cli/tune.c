/* The tune command. */
#include "accuracy/tune.h"

#include "accuracy/report.h"
#include "cli/cli.h"
#include "formats/model_file.h"
#include "formats/xml.h"

static void on_progress(void *argument, const char *what) {
    (void)argument;
    show_progress(what);
}

static int count_pins(const Job *job, const Tuning *tuning) {
    return tuning->policy.rules.count - job->options.policy.rules.count;
}

static void print_result(Job *job, const Tuning *tuning) {
    const Trial *best = &tuning->best;
    const char *unit = tuning->by_rows ? "rows" : "samples";
    say("start    error %.2e, %.1f%% of the multiply-adds in bf16", worst_error(&tuning->start.metrics),
        100 * tuning->start.bf16_share);
    say("result   %d nodes pinned; %d of %d products and %.1f%% of the multiply-adds stay in bf16",
        count_pins(job, tuning), best->bf16_products, best->products, 100 * best->bf16_share);
    say("runs     %d forward or backward passes%s", tuning->passes,
        tuning->out_of_time ? ", until the time limit" : "");
    if (tuning->held_out_runs)
        say("samples  tuned on %d %s; the figures below are from %d held out%s", tuning->tuned_on, unit,
            tuning->held_out, tuning->held_out_runs > 1 ? ", which asked for more pins" : "");
    else
        say("samples  the figures below are from what was tuned on: %s", describe_samples(job));
    say_metrics(&best->metrics);
    if (best->missed)
        say("missed: %s", best->missed);
    else
        say("%s", best->all_fp32 && best->pins ? "only all-fp32 meets the limits" : "all limits are met");
}

static bool deliver(Job *job, const Tuning *tuning) {
    const Options *options = &job->options;
    const Trial *best = &tuning->best;
    job->status = best->missed ? EXIT_LIMIT_MISSED : EXIT_DONE;
    if (options->json)
        say_json(json_pack("{sb so sb si si si sf si si si sb so}", "passed", !best->missed, "missed",
                           json_name(best->missed, &job->arena), "all_fp32", best->all_fp32, "pinned_nodes",
                           count_pins(job, tuning), "products", best->products, "bf16_products", best->bf16_products,
                           "bf16_share", best->bf16_share, "passes", tuning->passes, "held_out", tuning->held_out,
                           "held_out_runs", tuning->held_out_runs, "out_of_time", tuning->out_of_time, "outputs",
                           metrics_json(&best->metrics, &job->arena)));
    else
        print_result(job, tuning);
    print_run_notes(job, false);
    if (best->missed && (options->save_policy || options->output))
        remark("warning", "nothing is saved, since the limits are missed");
    if (best->missed) return true;
    return (!options->save_policy || policy_write_file(&tuning->policy, options->save_policy, &job->error)) &&
           (!options->output || (rewrite_copy(job, &tuning->policy) && save_rewritten(job, job->rewritten)));
}

static bool run_tuner(Job *job) {
    const Options *options = &job->options;
    if (!limits_given(&options->limits)) return FAIL_USAGE(&job->error, "tune needs a limit, such as --max-error 0.01");
    if (!load_model(options->paths.items[0], &job->model, &job->error) || !open_samples(job, false) ||
        !refuse_overwriting(job, options->save_policy) ||
        (options->output && !model_check_destination(job->model, options->output, &job->error)))
        return false;
    Tuning tuning;
    bool ok = tune(job->model, &job->samples,
                   &(TuneOptions){&options->policy, options->limits, options->run, options->time_limit, on_progress},
                   &tuning, &job->error);
    show_progress(NULL);
    ok = ok && deliver(job, &tuning);
    tuning_free(&tuning);
    return ok;
}

const Command tune_command = {
    "tune",
    1,
    1,
    TAKES_POLICY | TAKES_INPUTS | TAKES_LIMITS,
    "time-limit save-policy output json",
    "bf16rewrite tune MODEL [policy] inputs limits [--time-limit S] [--save-policy F.xml] [-o OUT] [--json]\n\n"
    "Finds the nodes to keep in fp32 so that the limits are met at the least cost in speed.\n"
    "A third of the samples is held out, and the result is reported on those.\n\n"
    "Example: bf16rewrite tune model.onnx --inputs samples/ --max-error 0.003 --save-policy p.xml\n",
    run_tuner,
};
