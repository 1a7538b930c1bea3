/* The public functions that work on samples. Each opens a job, hands it to its folder, and gives the report. */
#include "accuracy/compare.h"
#include "accuracy/tune.h"
#include "api/handles.h"
#include "api/options.h"
#include "formats/model_file.h"
#include "passes/passes.h"
#include "session/benchmark.h"
#include "session/evaluate.h"
#include "session/load.h"
#include "train/gradients.h"
#include "train/train.h"

typedef struct {
    Job job;
    const bf16r_options *options;
    bf16r_report *report;
    Error error;
} Invocation;

static bool tell_caller(void *argument, Event event, const char *text, double done) {
    static const bf16r_event events[] = {
        [EVENT_STATUS] = BF16R_STATUS,
        [EVENT_MILESTONE] = BF16R_MILESTONE,
        [EVENT_PLAN] = BF16R_PLAN,
    };
    const bf16r_options *options = ((const Invocation *)argument)->options;
    return !options->progress || !options->progress(options->argument, events[event], text, done);
}

/* It is to be finished either way. */
static bool begin(Invocation *invocation, JobKind kind, const bf16r_model *model, const bf16r_samples *samples,
                  const bf16r_options *given) {
    const bf16r_options *options = api_options(given);
    *invocation = (Invocation){.options = options, .report = api_allocate(sizeof(bf16r_report))};
    Job *job = &invocation->job;
    *job = (Job){
        .run = options_for_running(options),
        .source = samples ? samples->source : (SampleSource){.path = NULL},
        .listen = tell_caller,
        .argument = invocation,
        .report = &invocation->report->report,
        .error = &invocation->error,
    };
    job->source.has_seed = options_have(options, OPTION_SEED);
    if (job->source.has_seed) job->source.seed = (uint64_t)options_number(options, OPTION_SEED, 0);

    Strings ignored = options_ignored(options, kind, &job->arena);
    report_remark_all(job->report, REMARK_WARNING, &ignored);
    if (options->metric && kind != JOB_COMPARE && kind != JOB_TUNE)
        report_remark(job->report, REMARK_WARNING, "a metric applies only to compare and tune, and is ignored");
    if (options_have(options, OPTION_STEPS) && !options_have(options, OPTION_CARRY))
        return FAIL_USAGE(job->error, "--steps needs --carry OUT=IN, or every step would be the same");
    return job_open(job, model->model);
}

static bf16r_error *finish(Invocation *invocation, bool ok, bf16r_report **report) {
    job_close(&invocation->job);
    report_close(&invocation->report->report);
    if (!ok) bf16r_report_free(invocation->report);
    *report = ok ? invocation->report : NULL;
    return api_outcome(ok, &invocation->error);
}

/* Item i of a sequence becomes the array "NAME.i". */
static void hand_over_arrays(bool ok, bf16r_arrays *made, bf16r_arrays **arrays) {
    if (ok)
        made->tensors = tensors_flatten(&made->tensors, &made->arena);
    else
        bf16r_arrays_free(made);
    *arrays = ok ? made : NULL;
}

static CarryOptions carry_options(const bf16r_options *options) {
    return (CarryOptions){.pairs = options->settings[OPTION_CARRY].items,
                          .steps = (int)options_number(options, OPTION_STEPS, 0)};
}

static bool score_by_caller(void *argument, int sample, const Tensors *outputs, double *score, Error *error) {
    const bf16r_options *options = argument;
    bf16r_arrays lent = {0};
    lent.tensors = tensors_flatten(outputs, &lent.arena);
    int cancels = options->metric(options->metric_argument, (size_t)sample, &lent, score);
    arena_free(&lent.arena);
    return !cancels || FAIL_CANCELLED(error);
}

static Criteria criteria_of(const bf16r_options *options) {
    Criteria criteria = options_criteria(options);
    if (options->metric) criteria.score = score_by_caller;
    criteria.argument = (void *)options;
    return criteria;
}

bf16r_error *bf16r_count_work(bf16r_model *model, const bf16r_samples *samples, const bf16r_options *options) {
    Invocation invocation;
    Job *job = &invocation.job;
    Tally tally = {0};
    bool ok = begin(&invocation, JOB_SUMMARY, model, samples, options) &&
              job_count_work(job, model->model, job_all_samples(job), &tally);
    if (ok) tally_apply(&tally, job->samples.count, &model->rewrite);
    arena_free(&tally.arena);

    bf16r_report *report;
    bf16r_error *failure = finish(&invocation, ok, &report);
    bf16r_report_free(report);
    return failure;
}

bf16r_error *bf16r_calibrate(const bf16r_model *model, const bf16r_policy *policy, const bf16r_samples *samples,
                             const bf16r_options *options, bf16r_policy **calibrated, bf16r_report **report) {
    Invocation invocation;
    Job *job = &invocation.job;
    CarryOptions carry = carry_options(api_options(options));
    const bool is_judged = options_have(api_options(options), OPTION_JUDGED);
    bf16r_policy *made = bf16r_policy_new();
    if (policy) policy_append(&made->policy, &policy->policy);
    const int known = made->policy.peaks.count + made->policy.means.count;
    bool ok = begin(&invocation, JOB_COMPARE, model, samples, options) &&
              ranges_calibrate(job, model->model, job_all_samples(job), &carry, is_judged, &made->policy);
    if (ok && made->policy.peaks.count + made->policy.means.count > known)
        report_remark(job->report, REMARK_NOTE,
                      arena_printf(&job->arena, "the rewrite rests on the %s in %s; judge it on other samples",
                                   amp_uses_peaks(&made->policy) ? "ranges" : "means",
                                   samples_describe(&job->samples)));
    if (!ok) bf16r_policy_free(made);
    *calibrated = ok ? made : NULL;
    return finish(&invocation, ok, report);
}

bf16r_error *bf16r_evaluate(const bf16r_model *model, const bf16r_samples *samples, const bf16r_options *options,
                            bf16r_arrays **outputs, bf16r_report **report) {
    Invocation invocation;
    CarryOptions carry = carry_options(api_options(options));
    bf16r_arrays *made = bf16r_arrays_new();
    bool ok = begin(&invocation, JOB_RUN, model, samples, options) &&
              evaluate_model(&invocation.job, model->model, &carry, &made->arena, &made->tensors);
    hand_over_arrays(ok, made, outputs);
    return finish(&invocation, ok, report);
}

bf16r_error *bf16r_profile(const bf16r_model *model, const bf16r_samples *samples, const bf16r_options *options,
                           bf16r_report **report) {
    options = api_options(options);
    BenchmarkOptions settings = {.runs = (int)options_number(options, OPTION_RUNS, 0),
                                 .profile = options_have(options, OPTION_PROFILE),
                                 .carry = carry_options(options)};
    Invocation invocation;
    bool ok = begin(&invocation, JOB_BENCH, model, samples, options) &&
              benchmark_model(&invocation.job, model->model, &settings);
    return finish(&invocation, ok, report);
}

/* Blame and pins speak of the nodes that a rewrite decides on, so their reference must have those. */
static bool copy_standardized(const Model *model, Model **copy, Error *error) {
    return model_copy(model, copy, error) && model_standardize(*copy, error);
}

bf16r_error *bf16r_compare(const bf16r_model *reference, const bf16r_model *candidate, const bf16r_samples *samples,
                           const bf16r_options *options, bf16r_report **report) {
    options = api_options(options);
    Criteria criteria = criteria_of(options);
    CompareOptions settings = {
        .criteria = &criteria,
        .carry = carry_options(options),
        .per_node = options_have(options, OPTION_PER_NODE),
        .speed = options_have(options, OPTION_SPEED),
        .peer = options->peer,
    };
    const Rewrite *rewrite = candidate->is_rewritten && candidate->source == reference ? &candidate->rewrite : NULL;
    Invocation invocation;
    Model *copy = NULL;
    bool ok = begin(&invocation, JOB_COMPARE, reference, samples, options);
    bool is_as_read = !reference->source && !reference->is_rewritten;
    if (ok && is_as_read) settings.digest = model_digest(reference->model, &invocation.job.arena);
    if (ok && settings.per_node && rewrite && rewrite->is_standardized)
        ok = copy_standardized(reference->model, &copy, &invocation.error);
    ok = ok && compare_models(&invocation.job, copy ? copy : reference->model, candidate->model, rewrite, &settings);
    model_free(copy);
    return finish(&invocation, ok, report);
}

bf16r_error *bf16r_tune(const bf16r_model *model, const bf16r_policy *policy, const bf16r_samples *samples,
                        const bf16r_options *options, bf16r_policy **tuned, bf16r_report **report) {
    static const Policy usual;
    options = api_options(options);
    Criteria criteria = criteria_of(options);
    TuneOptions settings = {
        .policy = policy ? &policy->policy : &usual,
        .criteria = &criteria,
        .max_cost = options_number(options, OPTION_MAX_COST, NAN),
        .time_limit = options_number(options, OPTION_TIME_LIMIT, 0),
    };
    Invocation invocation;
    bf16r_policy *made = bf16r_policy_new();
    Model *copy = NULL;
    bool ok = begin(&invocation, JOB_TUNE, model, samples, options);
    if (ok && !policy_last(settings.policy, OPTION_KEEP_OPSET))
        ok = copy_standardized(model->model, &copy, &invocation.error);
    ok = ok && tune_policy(&invocation.job, copy ? copy : model->model, &settings, &made->policy);
    model_free(copy);

    bool found = ok && bf16r_report_passed(invocation.report);
    if (!found) bf16r_policy_free(made);
    *tuned = found ? made : NULL;
    return finish(&invocation, ok, report);
}

/* The weights stay fp32 and are cast by nodes, so that the gradients reach them. */
static bool demote_for_gradients(Job *job, bf16r_model *copy, const bf16r_policy *policy) {
    if (!policy) return true;
    if (!amp_rewrite(copy->model, &policy->policy, (RewriteOptions){.master_weights = true}, &copy->rewrite,
                     job->error))
        return false;
    report_remark_all(job->report, REMARK_WARNING, &copy->rewrite.warnings);
    return true;
}

bf16r_error *bf16r_gradients(const bf16r_model *model, const bf16r_policy *policy, const bf16r_samples *samples,
                             const bf16r_arrays *output_gradients, const bf16r_options *options,
                             bf16r_arrays **gradients, bf16r_report **report) {
    Invocation invocation;
    bf16r_model *copy = NULL;
    bf16r_arrays *made = bf16r_arrays_new();
    const Tensors *given = output_gradients ? &output_gradients->tensors : NULL;
    bool ok = begin(&invocation, JOB_GRAD, model, samples, options) &&
              api_copy_model(model, &copy, &invocation.error) && demote_for_gradients(&invocation.job, copy, policy) &&
              gradients_compute(&invocation.job, copy->model, given, &made->arena, &made->tensors);
    bf16r_model_free(copy);
    hand_over_arrays(ok, made, gradients);
    return finish(&invocation, ok, report);
}

static OptimizerOptions optimizer_options(const bf16r_options *options) {
    bool adam = !options_choose(options, OPTION_OPTIMIZER, "sgd");
    OptimizerOptions optimizer = {
        .adam = adam,
        .rate = (float)options_number(options, OPTION_LEARNING_RATE, adam ? 1e-3 : 1e-2),
        .momentum = (float)options_number(options, OPTION_MOMENTUM, 0.9),
        .weight_decay = (float)options_number(options, OPTION_WEIGHT_DECAY, 0),
        .clip_norm = (float)options_number(options, OPTION_CLIP_NORM, 0),
        .warmup_steps = (int64_t)options_number(options, OPTION_WARMUP, 0),
    };
    if (options_choose(options, OPTION_SCHEDULE, "linear")) optimizer.rate_decay = DECAY_LINEAR;
    if (options_choose(options, OPTION_SCHEDULE, "cosine")) optimizer.rate_decay = DECAY_COSINE;
    return optimizer;
}

static TrainOptions train_options(const bf16r_options *options, const bf16r_policy *policy) {
    TrainOptions settings = {
        .policy = policy ? &policy->policy : NULL,
        .labels = options->settings[OPTION_LABELS].text,
        .loss = LOSS_CROSS_ENTROPY,
        .optimizer = optimizer_options(options),
        .epochs = (int)options_number(options, OPTION_EPOCHS, 10),
        .batch = (int)options_number(options, OPTION_BATCH_SIZE, 32),
        .reinitialize = options_have(options, OPTION_REINITIALIZE),
        .frozen = options->settings[OPTION_FREEZE].items,
    };
    if (options_choose(options, OPTION_LOSS, "binary-cross-entropy")) settings.loss = LOSS_BINARY_CROSS_ENTROPY;
    if (options_choose(options, OPTION_LOSS, "mse")) settings.loss = LOSS_MEAN_SQUARED_ERROR;
    return settings;
}

bf16r_error *bf16r_train(const bf16r_model *model, const bf16r_policy *policy, const bf16r_samples *data,
                         const bf16r_samples *validation, const bf16r_options *options, bf16r_model **trained,
                         bf16r_report **report) {
    TrainOptions settings = train_options(api_options(options), policy);
    Invocation invocation;
    Samples held_out = {0};
    bf16r_model *copy = NULL;
    int epochs = 0;
    bool ok = begin(&invocation, JOB_TRAIN, model, data, options) && api_copy_model(model, &copy, &invocation.error) &&
              (!validation || samples_open(&held_out, model->model, &validation->source, &invocation.error)) &&
              train_model(&invocation.job, copy->model, validation ? &held_out : NULL, &settings, &epochs);
    samples_close(&held_out);

    bool has_weights = ok && epochs;
    if (!has_weights) bf16r_model_free(copy);
    *trained = has_weights ? copy : NULL;
    return finish(&invocation, ok, report);
}
