/* Rewriting with pins, and running the result on a set of samples. */
#include "accuracy/trial.h"
#include "ops/op.h"
#include "session/load.h"

/* One pass over a set. */
typedef struct {
    Trials *trials;
    const EvalSet *samples;
    Runner runners[2]; /* by Reading */
    Verdict *verdict;  /* NULL if the outputs are the references */
} Evaluation;

static bool take_outputs(void *argument, int sample, Arena *scratch) {
    const Evaluation *evaluation = argument;
    const Judge *judge = &evaluation->trials->judge;
    const EvalSet *samples = evaluation->samples;
    Expectation *expectation = &samples->expectations[sample];
    if (!evaluation->verdict) {
        int index = (int)samples->set.samples.first + sample;
        return judge_expect(judge, evaluation->runners, samples_name(&judge->job->samples, index), index,
                            &judge->job->arena, expectation);
    }

    for (Reading reading = AS_EXECUTED; reading <= AS_WRITTEN; reading++) {
        const Runner *runner = &evaluation->runners[reading];
        if (runner->context && !verdict_add(evaluation->verdict, judge, reading, expectation, runner, scratch))
            return false;
    }
    return true;
}

static bool evaluate(Evaluation *evaluation, const Model *model, SkippedRoundings *skipped) {
    Job *job = evaluation->trials->judge.job;
    Runner *runners = evaluation->runners;
    RunOptions options = job->run;
    options.skipped = skipped;
    if (!runner_open(&runners[AS_EXECUTED], model, &options, job->error)) return false;

    bool as_written = evaluation->verdict && evaluation->trials->judge.criteria->deployment == DEPLOY_ANYWHERE;
    options.no_fuse = true;
    if (as_written) runner_open_beside(&runners[AS_WRITTEN], &runners[AS_EXECUTED], &options);

    Sweep sweep = {
        .activity = arena_printf(&job->arena, "tuning, pass %d", ++evaluation->trials->passes),
        .runners = runners,
        .runner_count = as_written ? 2 : 1,
        .visit = take_outputs,
        .argument = evaluation,
    };
    bool ok = job_sweep(job, evaluation->samples->set, &sweep);
    runner_close(&runners[AS_WRITTEN]);
    runner_close(&runners[AS_EXECUTED]);
    return ok;
}

bool trials_record_references(Trials *trials, EvalSet *samples) {
    samples->expectations = NEW_ARRAY(&trials->judge.job->arena, Expectation, samples->set.samples.count);
    return evaluate(&(Evaluation){.trials = trials, .samples = samples}, trials->model, NULL);
}

Policy trials_policy_with(const Trials *trials, const Candidate *pins, int count) {
    Policy policy = {0};
    Table pinned = {0};
    policy_append(&policy, trials->policy);
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < pins[i].labels.count; j++) {
            PolicyRule rule = {.option = OPTION_FP32_NODES, .value = pins[i].labels.items[j], .reason = pins[i].reason};
            void **seen = table_slot(&pinned, &policy.arena, rule.value);
            if (!*seen) policy_add(&policy, rule, trials->judge.job->error);
            *seen = &policy;
        }
    }
    return policy;
}

bool variant_make(Variant *variant, const Trials *trials, const Candidate *pins, int count) {
    Error *error = trials->judge.job->error;
    *variant = (Variant){.policy = trials_policy_with(trials, pins, count)};
    return model_copy(trials->model, &variant->model, error) &&
           amp_rewrite(variant->model, &variant->policy, (RewriteOptions){0}, &variant->rewrite, error);
}

void variant_free(Variant *variant) {
    rewrite_free(&variant->rewrite);
    model_free(variant->model);
    policy_free(&variant->policy);
}

static void count_products(Trial *trial, const Rewrite *rewrite) {
    trial->low_share = rewrite->work ? rewrite->low_work / rewrite->work : 0;
    trial->all_fp32 = true;
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        if (decision_demotes(decision)) trial->all_fp32 = false;
        if (!op_has(decision->node, OP_MATMUL_OR_CONV)) continue;
        trial->products++;
        if (decision->precision == PRECISION_LOW) trial->low_products++;
    }
}

bool variant_try(Variant *variant, Trials *trials, const EvalSet *samples, SkippedRoundings *skipped, Trial *trial) {
    Job *job = trials->judge.job;
    *trial = (Trial){0};
    if (!evaluate(&(Evaluation){.trials = trials, .samples = samples, .verdict = &trial->verdict}, variant->model,
                  skipped))
        return false;
    verdict_close(&trial->verdict, &trials->judge, samples->margin);
    tally_apply(&trials->tally, 1, &variant->rewrite);
    count_products(trial, &variant->rewrite);

    const char *outcome = arena_printf(&job->arena, "%.1f%% in %s: error %.3g, limits %s", 100 * trial->low_share,
                                       variant->rewrite.format->name, metrics_worst_error(&trial->verdict.outputs),
                                       trial->verdict.missed ? "missed" : "met");
    return job_notify(job, EVENT_STATUS, outcome, UNKNOWN);
}

bool trials_run(Trials *trials, const EvalSet *samples, const Candidate *pins, int count, Trial *trial) {
    Variant variant;
    bool ok = variant_make(&variant, trials, pins, count) && variant_try(&variant, trials, samples, NULL, trial);
    variant_free(&variant);
    trial->pins = count;
    return ok;
}
