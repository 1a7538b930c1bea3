/* Warming up, timing, and summing up the times. */
#include "session/benchmark.h"

#include "kernels/cpu.h"
#include "session/profile.h"

typedef struct {
    LIST(double) seconds; /* of each run; with carried pairs, of each of its steps */
    int runs;
    double total;
} Times;

typedef struct {
    Job *job;
    const BenchmarkOptions *options;
    Runner runner;
    Stepper stepper;
} Benchmark;

static bool carries(const Benchmark *benchmark) {
    return benchmark->options->carry.pairs.count;
}

static int steps_in_run(const Benchmark *benchmark) {
    return carries(benchmark) ? benchmark->stepper.steps : 1;
}

static bool time_run(Benchmark *benchmark, Times *times) {
    Job *job = benchmark->job;
    if (carries(benchmark)) stepper_rewind(&benchmark->stepper);
    for (int step = 0; step < steps_in_run(benchmark); step++) {
        double seconds;
        bool ok = carries(benchmark) ? stepper_step(&benchmark->stepper, &seconds, job->error)
                                     : runner_time(&benchmark->runner, &seconds, job->error);
        if (!ok) return false;
        PUSH(&job->arena, times->seconds, seconds);
        times->total += seconds;
    }
    times->runs++;
    return true;
}

/* The first run plans and packs, and the next ones fill the caches. */
static bool warm_up(Benchmark *benchmark) {
    Job *job = benchmark->job;
    Times ignored = {0};
    if (carries(benchmark))
        return stepper_open(&benchmark->stepper, &benchmark->runner, &job->samples, &benchmark->options->carry,
                            job->error) &&
               time_run(benchmark, &ignored);
    return job_run_first(job, &benchmark->runner) && time_run(benchmark, &ignored) && time_run(benchmark, &ignored);
}

/* 1 or more once there are enough times for a steady median. */
static double share_done(const BenchmarkOptions *options, const Times *times) {
    enum { FEWEST_TIMES = 5, MOST_RUNS = 1000, SECONDS = 2 };
    if (options->runs) return times->runs / (double)options->runs;
    double by_effort = fmax(times->total / SECONDS, times->runs / (double)MOST_RUNS);
    return fmin(by_effort, times->seconds.count / (double)FEWEST_TIMES);
}

static bool measure(Benchmark *benchmark, Times *times) {
    if (benchmark->options->profile) context_profile(benchmark->runner.context);
    while (share_done(benchmark->options, times) < 1) {
        if (!job_notify(benchmark->job, EVENT_STATUS, "timing", share_done(benchmark->options, times)) ||
            !time_run(benchmark, times))
            return false;
    }
    return true;
}

/* In milliseconds. */
typedef struct {
    double median, mean, least, p99;
} Summary;

static Summary summarize(const Times *times) {
    double *sorted = times->seconds.items;
    int count = times->seconds.count;
    if (!count) return (Summary){0};
    double median = times_median(sorted, count);
    return (Summary){
        .median = 1e3 * median,
        .mean = 1e3 * times->total / count,
        .least = 1e3 * sorted[0],
        .p99 = 1e3 * sorted[divide_up(99 * (int64_t)count, 100) - 1],
    };
}

static json_t *summary_json(const Benchmark *benchmark, const Times *times, Summary ms) {
    Job *job = benchmark->job;
    json_t *root = json_object();
    json_put(root, "median_ms", json_real(ms.median));
    json_put(root, "mean_ms", json_real(ms.mean));
    json_put(root, "p99_ms", json_real(ms.p99));
    json_put(root, "min_ms", json_real(ms.least));
    json_put(root, "runs", json_integer(times->runs));
    json_put(root, "steps_per_run", json_integer(steps_in_run(benchmark)));
    json_put(root, "threads", json_integer(context_counts(benchmark->runner.context).threads));
    json_put(root, "cpu", json_string(cpu_isa_name()));
    json_put(root, "native_bf16", json_boolean(cpu_has_bf16()));
    json_put(root, "inputs", json_name(samples_describe(&job->samples), &job->arena));
    return root;
}

static void print_summary(const Benchmark *benchmark, const Times *times, Summary ms, FILE *out) {
    Job *job = benchmark->job;
    document_line(out, "median %.3f ms, least %.3f ms, over %d runs on %d threads with %s", ms.median, ms.least,
                  times->runs, context_counts(benchmark->runner.context).threads, samples_describe(&job->samples));

    const char *unit = "";
    if (carries(benchmark))
        unit = arena_printf(&job->arena, "; all for one of a run's %d steps", steps_in_run(benchmark));
    document_line(out, "mean %.3f ms, 99th percentile %.3f ms%s", ms.mean, ms.p99, unit);
}

static void write_report(const Benchmark *benchmark, const Times *times) {
    Job *job = benchmark->job;
    Summary ms = summarize(times);
    FILE *text = report_open(job->report, REPORT_TEXT);
    json_t *json = summary_json(benchmark, times, ms);
    if (benchmark->options->profile) {
        Profile profile = profile_take(benchmark->runner.context, &job->arena);
        profile_print(&profile, text, &job->arena);
        profile_add_to_json(&profile, json, &job->arena);
    }

    print_summary(benchmark, times, ms, text);
    document_json(report_open(job->report, REPORT_JSON), json);
    job_remark_on_run(job, &benchmark->runner);
}

bool benchmark_model(Job *job, const Model *model, const BenchmarkOptions *options) {
    Benchmark benchmark = {.job = job, .options = options};
    Times times = {0};
    bool ok = runner_open(&benchmark.runner, model, &job->run, job->error) && warm_up(&benchmark) &&
              measure(&benchmark, &times);
    if (ok) write_report(&benchmark, &times);

    stepper_close(&benchmark.stepper);
    runner_close(&benchmark.runner);
    return ok;
}
