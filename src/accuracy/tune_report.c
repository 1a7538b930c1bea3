/* The tuner's result, as text and as JSON. */
#include "accuracy/tune.h"
#include "accuracy/verdict_report.h"

static void print_samples(FILE *out, const Tuning *tuning, Job *job) {
    if (!tuning->held_out_runs) {
        document_line(out, "samples  the figures below are from what was tuned on: %s",
                      samples_describe(&job->samples));
        return;
    }
    document_line(out, "samples  tuned on %d %s; the figures below are from %d held out%s", tuning->tuned_on,
                  tuning->by_rows ? "rows" : "samples", tuning->held_out,
                  tuning->held_out_runs > 1 ? ", which asked for more pins" : "");
}

static void print_text(FILE *out, const Tuning *tuning, const TuneOptions *options, Job *job) {
    const Trial *best = &tuning->best;
    const char *low = format_name(policy_target(options->policy));
    document_line(out, "start    error %.2e, %.1f%% of the multiply-adds in %s",
                  metrics_worst_error(&tuning->start.verdict.outputs), 100 * tuning->start.low_share, low);
    document_line(out, "result   %d nodes pinned; %d of %d products and %.1f%% of the multiply-adds stay in %s",
                  tuning->pinned_nodes, best->low_products, best->products, 100 * best->low_share, low);
    document_line(out, "cost     about %.0f%% of the speed", 100 * tuning->cost);
    document_line(out, "runs     %d forward or backward passes%s", tuning->passes,
                  tuning->out_of_time ? ", until the time limit" : "");
    print_samples(out, tuning, job);
    verdict_print(out, &best->verdict, &job->arena);

    if (best->verdict.missed)
        document_line(out, "missed: %s", best->verdict.missed);
    else if (best->all_fp32 && best->pins && criteria_have_limits(options->criteria))
        document_line(out, "of the %d policies tried, only all-fp32 meets the limits", tuning->policies_tried);
    else if (criteria_have_limits(options->criteria))
        document_line(out, "all limits are met");
}

static json_t *tuning_json(const Tuning *tuning, Arena *arena) {
    const Trial *best = &tuning->best;
    json_t *root = json_object();
    verdict_add_to_json(&best->verdict, root, arena);
    json_put(root, "all_fp32", json_boolean(best->all_fp32));
    json_put(root, "pinned_nodes", json_integer(tuning->pinned_nodes));
    json_put(root, "products", json_integer(best->products));
    json_put(root, "bf16_products", json_integer(best->low_products));
    json_put(root, "bf16_share", json_real(best->low_share));
    json_put(root, "low_products", json_integer(best->low_products));
    json_put(root, "low_share", json_real(best->low_share));
    json_put(root, "passes", json_integer(tuning->passes));
    json_put(root, "held_out", json_integer(tuning->held_out));
    json_put(root, "held_out_runs", json_integer(tuning->held_out_runs));
    json_put(root, "out_of_time", json_boolean(tuning->out_of_time));
    json_put(root, "cost", json_real(tuning->cost));
    return root;
}

void tuning_write(const Tuning *tuning, const TuneOptions *options, Job *job) {
    job->report->missed = tuning->best.verdict.missed;
    print_text(report_open(job->report, REPORT_TEXT), tuning, options, job);
    document_json(report_open(job->report, REPORT_JSON), tuning_json(tuning, &job->arena));
    job_remark_on_samples(job);
}
