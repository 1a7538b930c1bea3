/* The one loop over samples, and what every job remarks on. */
#include "session/job.h"

#include "base/clock.h"
#include "kernels/cpu.h"

static void dump_line(void *argument, const char *line) {
    const Job *job = argument;
    Arena arena = {0};
    if (job->listen) job->listen(job->argument, EVENT_PLAN, text_printable(&arena, line), UNKNOWN);
    arena_free(&arena);
}

/* Made-up data can ask for any amount of work, as a speaking rate near zero does. */
static bool bound_made_up_work(Job *job, const StepInfos *steps, Error *error) {
    const double most_work = 2e12, most_seconds = 60; /* the first is some tens of seconds on a laptop */
    for (int i = 0; i < steps->count; i++) job->nested_work += steps->items[i]->work;
    if (job->nested_work <= most_work && clock_seconds() - job->run_started <= most_seconds) return true;
    return FAIL(error, "%s: the data asks for more than %.0e multiply-adds or %.0f seconds", job->samples.model->path,
                most_work, most_seconds);
}

static bool observe_plan(void *observer, const Plan *plan, bool nested, Error *error) {
    Job *job = observer;
    if (!nested) {
        job->run_started = clock_seconds();
        job->nested_work = 0;
    }
    bool is_bounded = nested && job->samples.invented.count;
    if (!is_bounded && !job->tally) return true;

    Arena scratch = {0};
    StepInfos steps = plan_steps(plan, &scratch);
    if (job->tally) tally_add(job->tally, &steps);
    bool ok = !is_bounded || bound_made_up_work(job, &steps, error);
    arena_free(&scratch);
    return ok;
}

bool job_open(Job *job, const Model *model) {
    job->run.dump = dump_line;
    job->run.listener = job;
    job->run.observe = observe_plan;
    job->run.observer = job;
    job->run.seed = job->source.seed;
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

static bool run_step(Job *job, Stepper *stepper) {
    if (!stepper_step(stepper, &(double){0}, job->error)) return false;
    for (int i = 0; i < stepper->runner->results.count; i++)
        if (!context_fetch(stepper->runner->context, i, job->error)) return false;
    return true;
}

static bool step_together(Job *job, const Sweep *sweep, Stepper *steppers) {
    for (int i = 0; i < sweep->runner_count; i++)
        if (!stepper_open(&steppers[i], &sweep->runners[i], &job->samples, sweep->carry, job->error)) return false;

    for (int step = 0; step < steppers->steps; step++) {
        if (!job_notify(job, EVENT_STATUS, sweep->activity, step / (double)steppers->steps)) return false;
        for (int i = 0; i < sweep->runner_count; i++)
            if (!run_step(job, &steppers[i])) return false;
        arena_free(&job->sample_arena);
        if (!sweep->visit(sweep->argument, step, &job->sample_arena)) return false;
    }
    return true;
}

static bool sweep_steps(Job *job, const Sweep *sweep) {
    Stepper *steppers = NEW_ARRAY(&job->arena, Stepper, sweep->runner_count);
    bool ok = step_together(job, sweep, steppers);
    for (int i = 0; i < sweep->runner_count; i++) stepper_close(&steppers[i]);
    return ok;
}

bool job_sweep(Job *job, SampleSet set, const Sweep *sweep) {
    if (sweep->carry && sweep->carry->pairs.count) return sweep_steps(job, sweep);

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

bool job_count_work(Job *job, const Model *model, SampleSet set, Tally *tally) {
    RunOptions options = job->run;
    options.no_fuse = true;
    options.dump_pass = NULL;
    Runner runner;
    Sweep sweep = {.activity = "counting the work", .runners = &runner, .runner_count = 1};

    job->tally = tally;
    bool ok = runner_open(&runner, model, &options, job->error) && job_sweep(job, set, &sweep);
    job->tally = NULL;
    runner_close(&runner);
    return ok;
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
