/* The bare form: rewrite, then write, explain, or execute beside fp32. */
#include "cli/cli.h"
#include "formats/model_file.h"
#include "kernels/cpu.h"

/* So that 99.96% is not shown as all of it. */
static double share_of(double part, double whole) {
    return whole ? floor(1000 * (part / whole) + 1e-9) / 10 : 0;
}

static void print_summary(const Job *job) {
    const Rewrite *rewrite = &job->rewrite;
    int counts[PRECISION_GRAY] = {0};
    for (int i = 0; i < rewrite->decisions.count; i++) counts[rewrite->decisions.items[i].precision]++;
    say("model    %s: %d nodes in bf16, %d in fp32", job->model->path, counts[PRECISION_BF16], counts[PRECISION_FP32]);
    say("bf16     %.1f%% of the multiply-adds", share_of(rewrite->bf16_work, rewrite->work));
    say("casts    %d, of %s%s; the follow rule gives %d, of %s", rewrite->placed.count,
        text_from_bytes(rewrite->placed.bytes).text, rewrite->sizes_guessed ? " at typical sizes" : "",
        rewrite->by_follow_rule.count, text_from_bytes(rewrite->by_follow_rule.bytes).text);
    say("weights  %s -> %s", text_from_bytes(rewrite->weight_bytes_before).text,
        text_from_bytes(rewrite->weight_bytes_after).text);
    if (rewrite->opset_after != rewrite->opset_before)
        say("opset    raised from %d to %d", rewrite->opset_before, rewrite->opset_after);
    if (rewrite->work_lost_to_opset)
        say("opset    held at %d, which keeps %.1f%% of the multiply-adds in fp32", rewrite->opset_after,
            share_of(rewrite->work_lost_to_opset, rewrite->work));
}

/* In turns, so that a noisy machine slows both alike. */
static bool measure_times(Job *job, double *medians) {
    enum { FEWEST_RUNS = 3, MOST_RUNS = 50 };
    double times[2][MOST_RUNS], spent = 0;
    int runs = 0;
    for (; runs < MOST_RUNS && (runs < FEWEST_RUNS || spent < 1); runs++)
        for (int side = 0; side < 2; side++) {
            if (!runner_time(&job->runners[side], &times[side][runs], &job->error)) return false;
            spent += times[side][runs];
        }
    for (int side = 0; side < 2; side++) medians[side] = median_of(times[side], runs);
    return true;
}

static bool execute_beside_fp32(Job *job) {
    enum { MOST_OUTPUTS_SHOWN = 8 };
    MetricsList metrics = {0};
    double seconds[2];
    if (!rewrite_copy(job, &job->options.policy)) return false;
    print_summary(job);
    if (!compare_outputs(job, &metrics) || !measure_times(job, seconds)) return false;
    say("inputs   %s", describe_samples(job));
    for (int i = 0; i < MIN(metrics.count, MOST_OUTPUTS_SHOWN); i++) {
        const Metrics *output = &metrics.items[i];
        const char *top1 = isnan(metrics_top1(output))
                               ? ""
                               : arena_printf(&job->arena, ", same top-1 in %.1f%%", 100 * metrics_top1(output));
        say("error    %s: %.2e (relative L2 against fp32)%s", output->name, metrics_error(output), top1);
    }
    if (metrics.count > MOST_OUTPUTS_SHOWN)
        say("error    at most %.2e over all %d outputs; `compare` lists them", worst_error(&metrics), metrics.count);
    say("time     fp32 %.3f ms, bf16 %.3f ms (%.2f times as fast)", 1e3 * seconds[0], 1e3 * seconds[1],
        seconds[0] / seconds[1]);
    say("cpu      %s: bf16 is %s", cpu_isa_name(), describe_bf16());
    print_run_notes(job, false);
    return true;
}

static bool rewrite(Job *job) {
    const Options *options = &job->options;
    bool explains = options->dump || options->why;
    if (options->simulate && !options->output) return FAIL_USAGE(&job->error, "--simulate needs -o");
    if (options->dump && options->why) return FAIL_USAGE(&job->error, "give --dump or --why, not both");
    if (options->dump && !is_dump_format(options->dump))
        return FAIL_USAGE(&job->error, "--dump is text, json or dot, not \"%s\"", options->dump);
    if (!load_model(options->paths.items[0], &job->model, &job->error)) return false;
    if (!explains && !options->output) return execute_beside_fp32(job);
    if ((options->output && !(model_check_destination(job->model, options->output, &job->error) &&
                              refuse_overwriting(job, options->output))) ||
        !rewrite_in_place(job, (RewriteOptions){.simulate = options->simulate}) ||
        (options->output && !save_rewritten(job, job->model)))
        return false;
    if (options->why) return print_why(job, options->why);
    if (options->dump)
        print_dump(job, options->dump);
    else
        print_summary(job);
    return true;
}

const Command rewrite_command = {
    "",
    1,
    1,
    TAKES_POLICY | TAKES_INPUTS,
    "output dump why simulate",
    "bf16rewrite: puts an fp32 model (ONNX or XML) in bf16, says why, and runs it.\n\n"
    "  bf16rewrite MODEL [policy] [inputs]            rewrite, run beside fp32, summarise\n"
    "  bf16rewrite MODEL [policy] --dump[=json|dot]   every cast and precision, with reasons\n"
    "  bf16rewrite MODEL [policy] --why NAME          the reasons for one node or tensor\n"
    "  bf16rewrite MODEL [policy] -o OUT.onnx|OUT.xml [--simulate]\n"
    "  bf16rewrite run|bench|compare|tune|grad|train|convert|info ... [--help]\n\n"
    "Example: bf16rewrite resnet.onnx --fp32-scope classifier -o resnet-bf16.onnx\n"
    "Exit status: 0 done, 1 a limit was missed, 2 wrong usage, 3 a bad or unsupported file.\n",
    rewrite,
};
