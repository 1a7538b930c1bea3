/* The bench command. */
#include "cli/cli.h"
#include "kernels/cpu.h"

static const char *const kind_names[] = {
    [STEP_KERNEL] = "kernels", [STEP_CAST] = "casts", [STEP_REORDER] = "reorders", [STEP_PLAIN_LOOPS] = "plain loops"};

typedef struct {
    StepInfos steps;
    int runs;
    double peak_fp32, peak_bf16;
} Profile;

static double step_ms(const Profile *profile, const StepInfo *step) {
    return 1e3 * step->seconds / profile->runs;
}

static double step_gflops(const Profile *profile, const StepInfo *step) {
    return step->seconds ? 2e-6 * step->work / step_ms(profile, step) : 0;
}

static double share_of_peak(const Profile *profile, const StepInfo *step) {
    double peak = step->type == TYPE_BF16 ? profile->peak_bf16 : profile->peak_fp32;
    return peak ? step_gflops(profile, step) / peak : 0;
}

static void print_profile(const Profile *profile, Arena *arena) {
    double totals[COUNT_OF(kind_names)] = {0}, total = 0;
    int counts[COUNT_OF(kind_names)] = {0};
    say("%8s %8s %5s  %-4s  %-18s  %-30s  %s", "ms", "GFLOP/s", "peak", "type", "op", "implementation", "node");
    for (int i = 0; i < profile->steps.count; i++) {
        const StepInfo *step = profile->steps.items[i];
        const char *op = step->kind == STEP_CAST ? "(cast)"
                         : step->kind == STEP_REORDER
                             ? "(reorder)"
                             : arena_printf(arena, "%s%s", step->op, step->fused_epilogue ? "+" : "");
        const char *rate = step->work ? arena_printf(arena, "%8.1f %4.0f%%", step_gflops(profile, step),
                                                     100 * share_of_peak(profile, step))
                                      : "";
        say("%8.3f %14s  %-4s  %-18s  %-30s  %s %s%s", step_ms(profile, step), rate, dtype_name(step->type), op,
            step->implementation, step->label, shape_text(&step->shape).text, step->slow ? " (slow)" : "");
        totals[step->kind] += step_ms(profile, step);
        total += step_ms(profile, step);
        counts[step->kind]++;
    }
    for (int kind = 0; kind < COUNT_OF(kind_names); kind++)
        if (counts[kind])
            say("%8.3f ms, %4.1f%%, in %d %s", totals[kind], 100 * totals[kind] / total, counts[kind],
                kind_names[kind]);
    say("+ marks a fused epilogue. Measured peak: %.0f GFLOP/s in fp32, %.0f in bf16.", profile->peak_fp32,
        profile->peak_bf16);
}

static void add_profile(json_t *root, const Profile *profile, Arena *arena) {
    json_t *steps = json_array();
    for (int i = 0; i < profile->steps.count; i++) {
        const StepInfo *step = profile->steps.items[i];
        json_array_append_new(steps,
                              json_pack("{so ss ss ss ss sf sf sf sb sb}", "node", json_name(step->label, arena), "op",
                                        step->op, "kind", kind_names[step->kind], "type", dtype_name(step->type),
                                        "implementation", step->implementation, "ms", step_ms(profile, step), "gflops",
                                        step_gflops(profile, step), "share_of_peak", share_of_peak(profile, step),
                                        "epilogue", step->fused_epilogue, "slow", step->slow));
    }
    json_object_set_new(root, "peak_gflops_fp32", json_real(profile->peak_fp32));
    json_object_set_new(root, "peak_gflops_bf16", json_real(profile->peak_bf16));
    json_object_set_new(root, "steps", steps);
}

static bool bench(Job *job) {
    enum { WARM_UP_RUNS = 2, FEWEST_RUNS = 5, MOST_RUNS = 1000, SECONDS = 2 };
    const Options *options = &job->options;
    Runner *runner = &job->runners[0];
    LIST(double) times = {0};
    double seconds, spent = 0;
    cpu_set_threads(options->run.threads);
    if (!load_model(options->paths.items[0], &job->model, &job->error) || !run_first_sample(job, true)) return false;
    for (int i = 0; i < WARM_UP_RUNS; i++)
        if (!runner_time(runner, &seconds, &job->error)) return false;
    if (options->profile) context_profile(runner->context);
    while (options->runs ? times.count < options->runs
                         : times.count < FEWEST_RUNS || (spent < SECONDS && times.count < MOST_RUNS)) {
        if (!runner_time(runner, &seconds, &job->error)) return false;
        PUSH(&job->arena, times, seconds);
        spent += seconds;
    }
    double median = 1e3 * median_of(times.items, times.count), least = times.items ? 1e3 * times.items[0] : 0;
    Profile profile = {context_steps(runner->context, &job->arena), times.count,
                       options->profile ? cpu_measure_peak(false) : 0, options->profile ? cpu_measure_peak(true) : 0};
    if (options->json) {
        json_t *root = json_pack("{sf sf si si ss sb so}", "median_ms", median, "min_ms", least, "runs", times.count,
                                 "threads", cpu_threads(), "cpu", cpu_isa_name(), "native_bf16", cpu_has_bf16(),
                                 "inputs", json_name(describe_samples(job), &job->arena));
        if (options->profile) add_profile(root, &profile, &job->arena);
        say_json(root);
    } else {
        if (options->profile) print_profile(&profile, &job->arena);
        say("median %.3f ms, least %.3f ms, over %d runs on %d threads with %s", median, least, times.count,
            cpu_threads(), describe_samples(job));
    }
    print_run_notes(job, true);
    return true;
}

const Command bench_command = {
    "bench",
    1,
    1,
    TAKES_POLICY | TAKES_INPUTS,
    "runs profile json",
    "bf16rewrite bench MODEL [--amp] [policy] [inputs] [--runs N] [--profile] [--json]\n\n"
    "Times the model as it is written, or rewritten with --amp. Inputs are made up if absent.\n"
    "--profile lists each step with its time, rate, share of the peak and implementation.\n\n"
    "Example: bf16rewrite bench bert.onnx --amp --shape input_ids=1x384 --profile\n",
    bench,
};
