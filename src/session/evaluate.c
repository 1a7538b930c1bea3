/* One run, or a series of steps. */
#include "session/evaluate.h"

static bool run_steps(Job *job, Stepper *stepper) {
    Runner *runner = stepper->runner;
    for (int step = 0; step < stepper->steps; step++) {
        if (!job_notify(job, EVENT_STATUS, "running", step / (double)stepper->steps) ||
            !stepper_step(stepper, &(double){0}, job->error))
            return false;
    }
    for (int i = 0; i < runner->results.count; i++)
        if (!context_fetch(runner->context, i, job->error)) return false;
    return true;
}

static bool run(Job *job, Runner *runner, Stepper *stepper, const CarryOptions *carry) {
    if (!samples_require_given(&job->samples, job->error)) return false;
    if (!carry->pairs.count) return samples_require_one(&job->samples, job->error) && job_run_first(job, runner);
    return stepper_open(stepper, runner, &job->samples, carry, job->error) && run_steps(job, stepper);
}

bool evaluate_model(Job *job, const Model *model, const CarryOptions *carry, Arena *arena, Tensors *outputs) {
    Runner runner;
    Stepper stepper = {0};
    bool ok = runner_open(&runner, model, &job->run, job->error) && run(job, &runner, &stepper, carry);
    if (ok) {
        job_remark_on_run(job, &runner);
        *outputs = runner_named_results(&runner, arena);
        ok = tensors_own(outputs, arena, job->error);
    }
    stepper_close(&stepper);
    runner_close(&runner);
    return ok;
}
