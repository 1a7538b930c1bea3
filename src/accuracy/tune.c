/* The search: estimate, rank, then find by real runs the shortest top of the ranking that meets the limits. */
#include "accuracy/tune.h"

#include "accuracy/candidates.h"
#include "base/clock.h"
#include "session/load.h"

#include <math.h>

/* The error is tuned to this share of its limit, so that unseen samples meet the limit too. */
#define MARGIN 0.93

typedef struct {
    SampleSet set;
    Tensors *references; /* the fp32 outputs of each sample */
    Limits limits;
} EvalSet;

typedef struct {
    Job *job;
    const Model *model;
    const TuneOptions *options;
    Tuning tuning;
    Candidates candidates;
    EvalSet tuning_set, held_out;
    double deadline;
} Tuner;

static Policy policy_with(const Tuner *tuner, int pins) {
    Policy policy = {0};
    Table pinned = {0};
    policy_append(&policy, tuner->options->policy);
    for (int i = 0; i < pins; i++) {
        const Candidate *candidate = &tuner->candidates.items[i];
        for (int j = 0; j < candidate->labels.count; j++) {
            PolicyRule rule = {
                .option = POLICY_FP32_NODES, .value = candidate->labels.items[j], .reason = candidate->reason};
            void **seen = table_slot(&pinned, &policy.arena, rule.value);
            if (!*seen) policy_add(&policy, rule, tuner->job->error);
            *seen = &policy;
        }
    }
    return policy;
}

/* One pass of one model over a set. */
typedef struct {
    Job *job;
    const EvalSet *samples;
    Runner runner;
    MetricsList *metrics; /* NULL if the outputs are the references */
} Evaluation;

static bool take_outputs(void *argument, int sample, Arena *scratch) {
    const Evaluation *evaluation = argument;
    Job *job = evaluation->job;
    Tensors *references = &evaluation->samples->references[sample];
    if (!evaluation->metrics) {
        *references = runner_named_results(&evaluation->runner, &job->arena);
        return tensors_own(references, &job->arena, job->error);
    }
    Tensors outputs = runner_named_results(&evaluation->runner, scratch);
    return metrics_add_all(evaluation->metrics, references, &outputs, &evaluation->samples->limits, &job->arena,
                           job->error);
}

static bool evaluate(Tuner *tuner, const Model *model, const RunOptions *options, const EvalSet *samples,
                     MetricsList *metrics) {
    Job *job = tuner->job;
    Evaluation evaluation = {.job = job, .samples = samples, .metrics = metrics};
    Sweep sweep = {
        .activity = arena_printf(&job->arena, "tuning, pass %d", ++tuner->tuning.passes),
        .runners = &evaluation.runner,
        .runner_count = 1,
        .visit = take_outputs,
        .argument = &evaluation,
    };
    bool ok = runner_open(&evaluation.runner, model, options, job->error) && job_sweep(job, samples->set, &sweep);
    runner_close(&evaluation.runner);
    return ok;
}

static bool record_references(Tuner *tuner, const EvalSet *samples) {
    return evaluate(tuner, tuner->model, &tuner->job->run, samples, NULL);
}

/* The model under one policy. */
typedef struct {
    Policy policy;
    Model *model;
    Rewrite rewrite;
} Variant;

/* It is to be freed either way. */
static bool variant_make(Variant *variant, const Tuner *tuner, int pins) {
    *variant = (Variant){.policy = policy_with(tuner, pins)};
    return model_copy(tuner->model, &variant->model, tuner->job->error) &&
           amp_rewrite(variant->model, &variant->policy, (RewriteOptions){0}, &variant->rewrite, tuner->job->error);
}

static void variant_free(Variant *variant) {
    rewrite_free(&variant->rewrite);
    model_free(variant->model);
    policy_free(&variant->policy);
}

static void count_products(Trial *trial, const Rewrite *rewrite) {
    trial->bf16_share = rewrite->work ? rewrite->bf16_work / rewrite->work : 0;
    trial->all_fp32 = true;
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        if (decision_demotes(decision)) trial->all_fp32 = false;
        if (!op_has(decision->node, OP_MATMUL_OR_CONV)) continue;
        trial->products++;
        if (decision->precision == PRECISION_BF16) trial->bf16_products++;
    }
}

/* `trial` has its pins, and is otherwise zero. */
static bool run_trial(Tuner *tuner, const Variant *variant, const RunOptions *options, const EvalSet *samples,
                      Trial *trial) {
    Job *job = tuner->job;
    if (!evaluate(tuner, variant->model, options, samples, &trial->metrics)) return false;
    trial->missed = limits_missed(&samples->limits, &trial->metrics, &job->arena);
    count_products(trial, &variant->rewrite);

    const char *outcome =
        arena_printf(&job->arena, "%d candidates pinned, %.1f%% in bf16: error %.3g%s, limits %s", trial->pins,
                     100 * trial->bf16_share, metrics_worst_error(&trial->metrics),
                     samples == &tuner->held_out ? " on the held-out samples" : "", trial->missed ? "missed" : "met");
    return job_notify(job, EVENT_STATUS, outcome, UNKNOWN);
}

static bool try_pins(Tuner *tuner, const EvalSet *samples, int pins, Trial *trial) {
    Variant variant;
    *trial = (Trial){.pins = pins};
    bool ok = variant_make(&variant, tuner, pins) && run_trial(tuner, &variant, &tuner->job->run, samples, trial);
    variant_free(&variant);
    return ok;
}

static bool rank_candidates(Tuner *tuner, const Variant *start, const SkippedRoundings *skipped) {
    Job *job = tuner->job;
    NodeErrors errors;
    node_errors_open(&errors, tuner->model, start->model, &start->rewrite);
    bool ok = node_errors_estimate(&errors, job, tuner->tuning_set.set, skipped);
    if (ok) tuner->candidates = candidates_rank(&errors, &start->rewrite, &job->arena);
    tuner->tuning.passes += SENSITIVITY_PASSES;
    node_errors_close(&errors);
    return ok;
}

/* Tries the given policy, which also shows the roundings that fusion skips, and ranks what might be pinned. */
static bool start(Tuner *tuner) {
    Job *job = tuner->job;
    SkippedRoundings skipped = {.arena = &job->arena};
    RunOptions observed = job->run;
    observed.skipped = &skipped;

    Variant variant;
    bool ok = variant_make(&variant, tuner, 0) &&
              run_trial(tuner, &variant, &observed, &tuner->tuning_set, &tuner->tuning.start) &&
              rank_candidates(tuner, &variant, &skipped);
    variant_free(&variant);
    return ok;
}

static double cost_between(const Tuner *tuner, int from, int to) {
    double cost = 0;
    for (int i = from; i < to; i++) cost += tuner->candidates.items[i].cost;
    return cost;
}

/* The pins that the estimate, scaled to the error that a trial really had, says will do. UNKNOWN if it cannot say. */
static int predict(const Tuner *tuner, const Trial *trial) {
    const Candidates *candidates = &tuner->candidates;
    double left = 0;
    for (int i = trial->pins; i < candidates->count; i++) left += candidates->items[i].gain;
    double allowed = left * pow(tuner->tuning_set.limits.max_error / metrics_worst_error(&trial->metrics), 2);
    if (!(allowed > 0 && isfinite(allowed))) return UNKNOWN;

    double unpinned = 0;
    int pins = candidates->count;
    for (; pins > 0; pins--) {
        unpinned += candidates->items[pins - 1].gain;
        if (!(unpinned <= allowed)) break;
    }
    return pins;
}

static bool has_time(Tuner *tuner) {
    if (clock_seconds() > tuner->deadline) tuner->tuning.out_of_time = true;
    return !tuner->tuning.out_of_time;
}

/* The most pins that are known to miss the limits, and the fewest that are known to meet them. */
typedef struct {
    int missing, meeting;
    bool found; /* else `meeting` is one more than there are candidates */
    int trials;
} Bracket;

static bool is_narrow_enough(const Tuner *tuner, const Bracket *bracket) {
    /* Each trial is a pass over all samples; and nobody would notice half a percent of the time. */
    enum { MOST_TRIALS = 6 };
    const double negligible = 0.005 * cost_between(tuner, 0, tuner->candidates.count);
    if (bracket->meeting - bracket->missing <= 1) return true;
    return bracket->found &&
           (bracket->trials >= MOST_TRIALS || cost_between(tuner, bracket->missing + 1, bracket->meeting) < negligible);
}

static int choose_pins(const Tuner *tuner, const Bracket *bracket, const Trial *last) {
    /* An estimate that has been wrong three times is no better than halving. A sixteenth reaches all in five trials. */
    enum { GUIDED_TRIALS = 3, FIRST_SHARE = 16 };
    int pins = bracket->trials < GUIDED_TRIALS ? predict(tuner, last) : UNKNOWN;
    if (pins == UNKNOWN && bracket->found) pins = (bracket->missing + bracket->meeting) / 2;
    /* Few pins are far likelier than many, so without a guide the search gallops up from below. */
    if (pins == UNKNOWN) pins = MAX(2 * bracket->missing, tuner->candidates.count / FIRST_SHARE);
    return MAX(MIN(pins, bracket->meeting - 1), bracket->missing + 1);
}

/* Bisects. `best` stays a miss if no trial meets the limits. */
static bool search(Tuner *tuner, Trial *best) {
    Bracket bracket = {.meeting = tuner->candidates.count + 1};
    Trial last = *best;
    for (; !is_narrow_enough(tuner, &bracket) && has_time(tuner); bracket.trials++) {
        if (!try_pins(tuner, &tuner->tuning_set, choose_pins(tuner, &bracket, &last), &last)) return false;
        if (!last.missed || !bracket.found) *best = last;
        if (last.missed) {
            bracket.missing = last.pins;
        } else {
            bracket.meeting = last.pins;
            bracket.found = true;
        }
    }
    return true;
}

/* If the held-out samples miss the limits, more is pinned until they meet them; the result says how often they ran. */
static bool confirm(Tuner *tuner, Trial *best) {
    /* The result was near, so the steps start smaller than the search's. */
    enum { FIRST_SHARE = 32 };
    if (!record_references(tuner, &tuner->held_out)) return false;

    int count = tuner->candidates.count;
    int pins = best->pins;
    for (int step = MAX(count / FIRST_SHARE, 1);; step *= 2) {
        if (!try_pins(tuner, &tuner->held_out, pins, best)) return false;
        tuner->tuning.held_out_runs++;
        if (!best->missed || pins == count || !has_time(tuner)) return true;

        int predicted = predict(tuner, best);
        pins = MIN(MAX(pins + step, predicted), count);
    }
}

/* The rows of a single batch are samples too, if every input's first axis is open and has the same size. Else 0. */
static int64_t count_rows(const Values *inputs, const Tensors *arrays, Arena *arena) {
    Table by_name = tensors_index(arrays, arena);
    int64_t rows = 0;
    for (int i = 0; i < inputs->count; i++) {
        const Declaration *declared = inputs->items[i]->declared;
        const Tensor *given = table_get(&by_name, inputs->items[i]->name);
        bool is_open = declared && declared->shape.rank > 1 && declared->shape.dims[0] == UNKNOWN;
        if (!is_open || !given || given->shape.rank < 2 || (i && given->shape.dims[0] != rows)) return 0;
        rows = given->shape.dims[0];
    }
    return rows;
}

/* `part` counts rows or samples. */
static EvalSet make_set(const Tuner *tuner, Range part) {
    SampleSet set = {.samples = part};
    if (tuner->tuning.by_rows) set = (SampleSet){.samples = {0, 1}, .rows = part};
    return (EvalSet){
        .set = set,
        .references = NEW_ARRAY(&tuner->job->arena, Tensors, set.samples.count),
        .limits = tuner->options->limits,
    };
}

/* A third is held out. */
static bool divide_samples(Tuner *tuner) {
    Job *job = tuner->job;
    Tuning *tuning = &tuner->tuning;
    int total = job->samples.count;
    if (total == 1) {
        Tensors arrays;
        if (!samples_read(&job->samples, 0, &job->sample_arena, &arrays, job->error)) return false;
        total = (int)MAX(count_rows(&tuner->model->graph->inputs, &arrays, &job->sample_arena), 1);
        tuning->by_rows = total > 1;
    }

    tuning->held_out = (total + 1) / 3;
    tuning->tuned_on = total - tuning->held_out;
    tuner->tuning_set = make_set(tuner, (Range){0, tuning->tuned_on});
    tuner->held_out = make_set(tuner, (Range){tuning->tuned_on, tuning->held_out});
    if (tuning->held_out) tuner->tuning_set.limits.max_error *= MARGIN;
    return true;
}

bool tune_policy(Job *job, const Model *model, const TuneOptions *options, Policy *tuned) {
    Tuner tuner = {
        .job = job,
        .model = model,
        .options = options,
        .deadline = options->time_limit ? clock_seconds() + options->time_limit : INFINITY,
    };
    Tuning *tuning = &tuner.tuning;
    if (!limits_given(&options->limits)) return FAIL_USAGE(job->error, "tune needs a limit, such as --max-error 0.01");
    if (!samples_require_given(&job->samples, job->error) || !divide_samples(&tuner) ||
        !record_references(&tuner, &tuner.tuning_set) || !start(&tuner))
        return false;

    /* A policy that meets the limits as it is needs no margin. */
    tuning->start.missed = limits_missed(&options->limits, &tuning->start.metrics, &job->arena);
    tuning->best = tuning->start;
    if (tuning->start.missed && !search(&tuner, &tuning->best)) return false;
    bool is_promising = !tuning->best.missed || tuning->best.all_fp32;
    if (tuning->held_out && is_promising && !confirm(&tuner, &tuning->best)) return false;

    *tuned = policy_with(&tuner, tuning->best.pins);
    tuning->pinned_nodes = tuned->rules.count - options->policy->rules.count;
    tuning_write(tuning, job);
    return true;
}
