/* The bench command. */
#include "cli/cli.h"
#include "kernels/cpu.h"

static const char *const kind_names[] = {
    [STEP_KERNEL] = "kernels", [STEP_CAST] = "casts", [STEP_REORDER] = "reorders", [STEP_PLAIN_LOOPS] = "plain loops"};

typedef struct {
    StepInfos steps;
    double peak_fp32, peak_bf16; /* GFLOP/s */
    double bandwidth;            /* GB/s */
    double weight_bytes;
} Profile;

static double step_ms(const StepInfo *step) {
    return step->runs ? 1e3 * step->seconds / step->runs : 0;
}

static double step_gflops(const StepInfo *step) {
    return step->seconds ? 2e-6 * step->work / step_ms(step) : 0;
}

static double share_of_peak(const Profile *profile, const StepInfo *step) {
    double peak = step->type == TYPE_BF16 ? profile->peak_bf16 : profile->peak_fp32;
    return peak ? step_gflops(step) / peak : 0;
}

static void print_profile(const Profile *profile, Arena *arena) {
    double totals[COUNT_OF(kind_names)] = {0}, total = 0;
    int counts[COUNT_OF(kind_names)] = {0};
    say("%8s %8s %5s  %-4s  %-18s  %-30s  %s", "ms", "GFLOP/s", "peak", "type", "op", "implementation", "node");
    for (int i = 0; i < profile->steps.count; i++) {
        const StepInfo *step = profile->steps.items[i];
        const char *rate =
            step->work ? arena_printf(arena, "%8.1f %4.0f%%", step_gflops(step), 100 * share_of_peak(profile, step))
                       : "";
        say("%8.3f %14s  %-4s  %-18s  %-30s  %s %s%s", step_ms(step), rate, dtype_name(step->type),
            step_title(step, arena), step->implementation, step->label, shape_text(&step->shape).text,
            step->slow ? " (slow)" : "");
        totals[step->kind] += step_ms(step);
        total += step_ms(step);
        counts[step->kind]++;
    }
    for (int kind = 0; kind < COUNT_OF(kind_names); kind++)
        if (counts[kind])
            say("%8.3f ms, %4.1f%%, in %d %s", totals[kind], 100 * totals[kind] / total, counts[kind],
                kind_names[kind]);
    say("+ marks a fused epilogue. Measured peak: %.0f GFLOP/s in fp32, %.0f in bf16.", profile->peak_fp32,
        profile->peak_bf16);
    say("A run reads %s of packed weights, in %.3f ms at the measured %.1f GB/s.",
        text_from_bytes(profile->weight_bytes).text,
        profile->bandwidth ? 1e-6 * profile->weight_bytes / profile->bandwidth : 0, profile->bandwidth);
}

static void add_profile(json_t *root, const Profile *profile, Arena *arena) {
    json_t *steps = json_array();
    for (int i = 0; i < profile->steps.count; i++) {
        const StepInfo *step = profile->steps.items[i];
        json_array_append_new(
            steps, json_pack("{so ss ss ss ss sf sf sf sb sb}", "node", json_name(step->label, arena), "op", step->op,
                             "kind", kind_names[step->kind], "type", dtype_name(step->type), "implementation",
                             step->implementation, "ms", step_ms(step), "gflops", step_gflops(step), "share_of_peak",
                             share_of_peak(profile, step), "epilogue", step->fused_epilogue, "slow", step->slow));
    }
    json_object_set_new(root, "peak_gflops_fp32", json_real(profile->peak_fp32));
    json_object_set_new(root, "peak_gflops_bf16", json_real(profile->peak_bf16));
    json_object_set_new(root, "bandwidth_gbs", json_real(profile->bandwidth));
    json_object_set_new(root, "weight_bytes", json_real(profile->weight_bytes));
    json_object_set_new(root, "steps", steps);
}

static Profile take_profile(Job *job, int threads) {
    Profile profile = {
        .steps = context_steps(job->runners[0].context, &job->arena),
        .peak_fp32 = cpu_measure_peak(false, threads),
        .peak_bf16 = cpu_measure_peak(true, threads),
        .bandwidth = cpu_measure_bandwidth(threads),
    };
    for (int i = 0; i < profile.steps.count; i++) profile.weight_bytes += profile.steps.items[i]->weight_bytes;
    return profile;
}

typedef struct {
    LIST(double) seconds; /* of each run; with --carry, of each of its steps */
    int runs;
    double total;
} Times;

static bool time_run(Job *job, Times *times) {
    bool carries = job->options.carried.count;
    if (carries) stepper_rewind(&job->stepper);
    for (int step = 0; step < (carries ? steps_wanted(job) : 1); step++) {
        double seconds;
        if (carries ? !stepper_step(&job->stepper, &seconds, &job->error)
                    : !runner_time(&job->runners[0], &seconds, &job->error))
            return false;
        PUSH(&job->arena, times->seconds, seconds);
        times->total += seconds;
    }
    times->runs++;
    return true;
}

static bool wants_more(const Options *options, const Times *times) {
    enum { FEWEST_TIMES = 5, MOST_RUNS = 1000, SECONDS = 2 };
    if (options->runs) return times->runs < options->runs;
    return times->seconds.count < FEWEST_TIMES || (times->total < SECONDS && times->runs < MOST_RUNS);
}

static bool warm_up(Job *job) {
    Times ignored = {0};
    if (job->options.carried.count) return open_stepper(job, true) && time_run(job, &ignored);
    return run_first_sample(job, true) && time_run(job, &ignored) && time_run(job, &ignored);
}

/* In milliseconds. */
typedef struct {
    double median, mean, least, p99;
} Summary;

static Summary summarize(const Times *times) {
    double *sorted = times->seconds.items;
    int count = times->seconds.count;
    if (!count) return (Summary){0};
    double median = median_of(sorted, count);
    return (Summary){
        .median = 1e3 * median,
        .mean = 1e3 * times->total / count,
        .least = 1e3 * sorted[0],
        .p99 = 1e3 * sorted[divide_up(99 * (int64_t)count, 100) - 1],
    };
}

static void report(Job *job, const Times *times) {
    const Options *options = &job->options;
    Summary ms = summarize(times);
    int threads = context_counts(job->runners[0].context).threads;
    Profile profile = options->profile ? take_profile(job, threads) : (Profile){0};
    if (options->json) {
        json_t *root =
            json_pack("{sf sf sf sf si si si ss sb so}", "median_ms", ms.median, "mean_ms", ms.mean, "p99_ms", ms.p99,
                      "min_ms", ms.least, "runs", times->runs, "steps_per_run",
                      options->carried.count ? steps_wanted(job) : 1, "threads", threads, "cpu", cpu_isa_name(),
                      "native_bf16", cpu_has_bf16(), "inputs", json_name(describe_samples(job), &job->arena));
        if (options->profile) add_profile(root, &profile, &job->arena);
        say_json(root);
        return;
    }

    if (options->profile) print_profile(&profile, &job->arena);
    say("median %.3f ms, least %.3f ms, over %d runs on %d threads with %s", ms.median, ms.least, times->runs, threads,
        describe_samples(job));
    say("mean %.3f ms, 99th percentile %.3f ms%s", ms.mean, ms.p99,
        options->carried.count ? arena_printf(&job->arena, "; all for one of a run's %d steps", steps_wanted(job))
                               : "");
}

static bool bench(Job *job) {
    Times times = {0};
    if (!load_model(job->options.paths.items[0], &job->model, &job->error) || !warm_up(job)) return false;
    if (job->options.profile) context_profile(job->runners[0].context);
    while (wants_more(&job->options, &times))
        if (!time_run(job, &times)) return false;
    report(job, &times);
    print_run_notes(job, true);
    return true;
}

const Command bench_command = {
    "bench",
    1,
    1,
    TAKES_POLICY | TAKES_INPUTS,
    "runs profile json carry steps",
    "bf16rewrite bench MODEL [--amp] [policy] [inputs] [--runs N] [--profile] [--json]\n"
    "                  [--carry OUT=IN,.. [--steps N]]\n\n"
    "Times the model as it is written, or rewritten with --amp. Inputs are made up if absent.\n"
    "--profile lists each step with its time, rate, share of the peak and implementation.\n"
    "With --carry, a run is N steps from the start, as in `run`, and the times are of one step.\n\n"
    "Example: bf16rewrite bench bert.onnx --amp --shape input_ids=1x384 --profile\n",
    bench,
};
