/* The one loop over samples, and what every job remarks on. */
#include "session/job.h"

#include "kernels/cpu.h"

static void dump_line(void *argument, const char *line) {
    const Job *job = argument;
    Arena arena = {0};
    if (job->listen) job->listen(job->argument, EVENT_PLAN, text_printable(&arena, line), UNKNOWN);
    arena_free(&arena);
}

bool job_open(Job *job, const Model *model) {
    job->run.dump = dump_line;
    job->run.listener = job;
    return samples_open(&job->samples, model, &job->source, job->error);
}

void job_close(Job *job) {
    samples_close(&job->samples);
    arena_free(&job->sample_arena);
    arena_free(&job->arena);
}

bool job_notify(const Job *job, Event event, const char *text, double done) {
    return !job->listen || job->listen(job->argument, event, text, done) || FAIL_CANCELLED(job->error);
}

SampleSet job_all_samples(const Job *job) {
    return (SampleSet){.samples = {0, job->samples.count}};
}

static void keep_rows(Tensor *tensor, Range rows) {
    if (!rows.count || !tensor->shape.rank || tensor->shape.dims[0] < range_end(rows)) return;
    size_t row_size = tensor_bytes(tensor) / (size_t)tensor->shape.dims[0];
    tensor->data = (char *)tensor->data + row_size * (size_t)rows.first;
    tensor->shape.dims[0] = rows.count;
}

static bool run_sample(Job *job, int index, Range rows, const Sweep *sweep) {
    Arena *arena = &job->sample_arena;
    Tensors arrays;
    arena_free(arena);
    if (!samples_read(&job->samples, index, arena, &arrays, job->error)) return false;

    for (int i = 0; i < arrays.count; i++) keep_rows(&arrays.items[i].tensor, rows);
    for (int i = 0; i < sweep->runner_count; i++)
        if (!runner_feed(&sweep->runners[i], &job->samples, index, &arrays, arena, job->error)) return false;
    return true;
}

bool job_sweep(Job *job, SampleSet set, const Sweep *sweep) {
    for (int sample = 0; sample < set.samples.count; sample++) {
        if (!job_notify(job, EVENT_STATUS, sweep->activity, sample / (double)set.samples.count) ||
            !run_sample(job, (int)set.samples.first + sample, set.rows, sweep))
            return false;
        if (sweep->visit && !sweep->visit(sweep->argument, sample, &job->sample_arena)) return false;
    }
    return true;
}

bool job_run_first(Job *job, Runner *runner) {
    Sweep sweep = {.activity = "running", .runners = runner, .runner_count = 1};
    return job_sweep(job, (SampleSet){.samples = {0, 1}}, &sweep);
}

void job_remark_on_samples(Job *job) {
    report_remark_all(job->report, REMARK_NOTE, &job->samples.notes);
}

void job_remark_on_speed(Job *job, const Runner *runner) {
    report_remark_all(job->report, REMARK_WARNING, context_warnings(runner->context));
}

void job_remark_on_emulation(Job *job, const Runner *runner) {
    if (!context_counts(runner->context).emulates_bf16 || cpu_has_bf16()) return;
    report_remark(job->report, REMARK_NOTE,
                  arena_printf(&job->arena, "on this CPU (%s), bf16 is %s", cpu_isa_name(), cpu_describe_bf16()));
}

void job_remark_on_run(Job *job, const Runner *runner) {
    job_remark_on_samples(job);
    job_remark_on_speed(job, runner);
    if (job->samples.made_up && job->samples.model->graph->inputs.count)
        report_remark(job->report, REMARK_NOTE,
                      arena_printf(&job->arena, "ran on %s", samples_describe(&job->samples)));
    job_remark_on_emulation(job, runner);
}
