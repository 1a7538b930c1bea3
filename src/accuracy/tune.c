/* The search: estimate, rank, then find by real runs the shortest top of the ranking that meets the limits. */
#include "accuracy/tune.h"

#include "accuracy/candidates.h"
#include "base/clock.h"
#include "driver/files.h"

#include <math.h>

/* The error is tuned to this share of its limit, so that unseen samples meet the limit too. */
#define MARGIN 0.93

typedef struct {
    SampleSet set;
    Tensors *references; /* the fp32 outputs of each sample */
    Limits limits;
} Bench;

typedef struct {
    const Model *model;
    const TuneOptions *options;
    Tuning *tuning;
    Arena *arena;
    Candidates candidates;
    Bench tuning_set, held_out;
    double deadline;
    Error *error;
} Tuner;

static void report(const Tuner *tuner, const char *what) {
    if (tuner->options->progress) tuner->options->progress(tuner->options->argument, what);
}

static Policy policy_with(const Tuner *tuner, int pins) {
    Policy policy = {0};
    Table pinned = {0};
    policy_append(&policy, tuner->options->policy);
    for (int i = 0; i < pins; i++) {
        const Candidate *candidate = &tuner->candidates.items[i];
        for (int j = 0; j < candidate->labels.count; j++) {
            void **seen = table_slot(&pinned, &policy.arena, candidate->labels.items[j]);
            if (!*seen)
                policy_add(&policy,
                           (PolicyRule){POLICY_FP32_NODES, candidate->labels.items[j], .reason = candidate->reason},
                           tuner->error);
            *seen = &policy;
        }
    }
    return policy;
}

/* Runs a model on a set: to compare it with the references or, without `metrics`, to record them. */
static bool run_on(Tuner *tuner, const Model *model, const Bench *bench, MetricsList *metrics) {
    Runner runner;
    bool ok = runner_open(&runner, model, &tuner->options->run, tuner->error);
    for (int sample = 0; ok && sample < bench->set.count; sample++) {
        Arena arena = {0};
        Tensors arrays;
        ok = sample_set_read(&bench->set, sample, &arena, &arrays, tuner->error) &&
             runner_feed(&runner, bench->set.samples, bench->set.first + sample, &arrays, &arena, tuner->error);
        Tensors outputs = ok ? runner_named_results(&runner, metrics ? &arena : tuner->arena) : (Tensors){0};
        if (ok && metrics)
            ok = metrics_add_all(metrics, &bench->references[sample], &outputs, &bench->limits, tuner->arena,
                                 tuner->error);
        for (int i = 0; ok && !metrics && i < outputs.count; i++)
            ok = tensor_clone(&outputs.items[i].tensor, &outputs.items[i].tensor, outputs.items[i].tensor.type,
                              tuner->arena, tuner->error);
        if (!metrics) bench->references[sample] = outputs;
        arena_free(&arena);
    }
    runner_close(&runner);
    tuner->tuning->passes++;
    return ok;
}

static bool try_pins(Tuner *tuner, const Bench *bench, int pins, Trial *trial) {
    Policy policy = policy_with(tuner, pins);
    Model *model = NULL;
    Rewrite rewrite = {0};
    *trial = (Trial){.pins = pins, .all_fp32 = true};
    bool ok = copy_model(tuner->model, &model, tuner->error) &&
              amp_rewrite(model, &policy, (RewriteOptions){0}, &rewrite, tuner->error) &&
              run_on(tuner, model, bench, &trial->metrics);
    trial->missed = limits_missed(&bench->limits, &trial->metrics, tuner->arena);
    trial->bf16_share = rewrite.work ? rewrite.bf16_work / rewrite.work : 0;
    for (int i = 0; ok && i < rewrite.decisions.count; i++) {
        const Decision *decision = &rewrite.decisions.items[i];
        trial->all_fp32 &= !decision_lowers(decision);
        trial->products += op_has(decision->node, OP_HEAVY);
        trial->bf16_products += op_has(decision->node, OP_HEAVY) && decision->precision == PRECISION_BF16;
    }
    if (ok)
        report(tuner, arena_printf(tuner->arena, "%d of %d candidates pinned, %.1f%% in bf16: error %.3g%s, limits %s",
                                   pins, tuner->candidates.count, 100 * trial->bf16_share, worst_error(&trial->metrics),
                                   bench == &tuner->held_out ? " on the held-out samples" : "",
                                   trial->missed ? "missed" : "met"));
    rewrite_free(&rewrite);
    model_free(model);
    policy_free(&policy);
    return ok;
}

static bool estimate(Tuner *tuner) {
    Model *model = NULL;
    Rewrite rewrite = {0};
    Study study = {0};
    report(tuner, "estimating every node's effect");
    bool ok = copy_model(tuner->model, &model, tuner->error) &&
              amp_rewrite(model, tuner->options->policy, (RewriteOptions){0}, &rewrite, tuner->error);
    if (ok) study_open(&study, tuner->model, model, &rewrite);
    ok = ok && study_estimate(&study, &tuner->tuning_set.set, tuner->options->run, tuner->error);
    if (ok) tuner->candidates = rank_candidates(&study, &rewrite, tuner->arena);
    for (int i = 0; i < tuner->candidates.count; i++) {
        Strings *labels = &tuner->candidates.items[i].labels;
        for (int j = 0; j < labels->count; j++) labels->items[j] = arena_strdup(tuner->arena, labels->items[j]);
    }
    tuner->tuning->passes += PROBE_PASSES;
    study_close(&study);
    rewrite_free(&rewrite);
    model_free(model);
    return ok;
}

static double sum_between(const Tuner *tuner, int from, int to, bool of_cost) {
    double sum = 0;
    for (int i = from; i < to; i++) sum += of_cost ? tuner->candidates.items[i].cost : tuner->candidates.items[i].gain;
    return sum;
}

/* The pins that the estimate, scaled to the error that a trial really had, says will do. UNKNOWN if it cannot say. */
static int predict(const Tuner *tuner, const Trial *trial, double target) {
    double left = sum_between(tuner, trial->pins, tuner->candidates.count, false),
           allowed = left * pow(target / worst_error(&trial->metrics), 2);
    if (!(allowed > 0 && isfinite(allowed))) return UNKNOWN;
    int pins = tuner->candidates.count;
    for (double sum = 0; pins && (sum += tuner->candidates.items[pins - 1].gain) <= allowed;) pins--;
    return pins;
}

static bool has_time(const Tuner *tuner) {
    tuner->tuning->out_of_time |= clock_seconds() > tuner->deadline;
    return !tuner->tuning->out_of_time;
}

/* Bisects, with the estimate choosing where to cut for the first few trials. `best` stays a miss if none is met. */
static bool search(Tuner *tuner, Trial *best) {
    enum { GUIDED_TRIALS = 3, MOST_TRIALS = 6 };
    int count = tuner->candidates.count, missing = 0, meeting = count + 1;
    Trial last = *best;
    for (int trials = 0; meeting - missing > 1 && has_time(tuner); trials++) {
        bool found = meeting <= count;
        if (found && (trials >= MOST_TRIALS ||
                      sum_between(tuner, missing + 1, meeting, true) < 0.005 * sum_between(tuner, 0, count, true)))
            break;
        int pins = trials < GUIDED_TRIALS ? predict(tuner, &last, tuner->tuning_set.limits.max_error) : UNKNOWN;
        /* Few pins are far likelier than many, so without a guide the search gallops up from below. */
        if (pins == UNKNOWN) pins = found ? (missing + meeting) / 2 : MAX(2 * missing, MAX(count / 16, 1));
        if (!try_pins(tuner, &tuner->tuning_set, MAX(MIN(pins, meeting - 1), missing + 1), &last)) return false;
        *(last.missed ? &missing : &meeting) = last.pins;
        if (!last.missed || !found) *best = last;
    }
    return true;
}

/* If the held-out samples miss the limits, more is pinned until they meet them; the result says how often they ran. */
static bool confirm(Tuner *tuner, Trial *best) {
    int count = tuner->candidates.count;
    if (!run_on(tuner, tuner->model, &tuner->held_out, NULL)) return false;
    for (int pins = best->pins, step = MAX(count / 32, 1);; step *= 2) {
        if (!try_pins(tuner, &tuner->held_out, pins, best)) return false;
        tuner->tuning->held_out_runs++;
        if (!best->missed || pins == count || !has_time(tuner)) return true;
        pins = MIN(MAX(pins + step, predict(tuner, best, tuner->tuning_set.limits.max_error)), count);
    }
}

/* The rows of a single batch are samples too, if every input's first axis is open and has the same size. */
static bool count_rows(const Tuner *tuner, Samples *samples, int64_t *rows) {
    Arena arena = {0};
    Tensors arrays;
    const Values *inputs = &tuner->model->graph->inputs;
    bool ok = samples_read(samples, 0, &arena, &arrays, tuner->error);
    Table by_name = tensors_index(&arrays, &arena);
    for (int i = 0; ok && i < inputs->count; i++) {
        const Declaration *declared = inputs->items[i]->declared;
        const Tensor *given = table_get(&by_name, inputs->items[i]->name);
        bool open = given && given->shape.rank > 1 && declared && declared->shape.rank > 1 &&
                    declared->shape.dims[0] == UNKNOWN;
        *rows = open && (!i || *rows == given->shape.dims[0]) ? given->shape.dims[0] : 0;
    }
    arena_free(&arena);
    return ok;
}

/* A third is held out. */
static bool divide_samples(Tuner *tuner, Samples *samples) {
    Tuning *tuning = tuner->tuning;
    int64_t rows = 0;
    if (samples->count == 1 && !count_rows(tuner, samples, &rows)) return false;
    tuning->by_rows = rows > 1;
    int total = tuning->by_rows ? (int)rows : samples->count;
    tuning->held_out = (total + 1) / 3;
    tuning->tuned_on = total - tuning->held_out;
    SampleSet first = {samples, 0, tuning->tuned_on}, second = {samples, tuning->tuned_on, tuning->held_out};
    if (tuning->by_rows)
        first = (SampleSet){samples, 0, 1, 0, tuning->tuned_on},
        second = (SampleSet){samples, 0, 1, tuning->tuned_on, tuning->held_out};
    tuner->tuning_set = (Bench){first, NEW_ARRAY(tuner->arena, Tensors, first.count), tuner->options->limits};
    tuner->held_out = (Bench){second, NEW_ARRAY(tuner->arena, Tensors, second.count), tuner->options->limits};
    if (tuning->held_out) tuner->tuning_set.limits.max_error *= MARGIN;
    return true;
}

bool tune(const Model *model, Samples *samples, const TuneOptions *options, Tuning *tuning, Error *error) {
    *tuning = (Tuning){0};
    Tuner tuner = {model,
                   options,
                   tuning,
                   &tuning->arena,
                   .deadline = options->time_limit ? clock_seconds() + options->time_limit : INFINITY,
                   .error = error};
    if (!divide_samples(&tuner, samples) || !run_on(&tuner, model, &tuner.tuning_set, NULL) || !estimate(&tuner) ||
        !try_pins(&tuner, &tuner.tuning_set, 0, &tuning->start))
        return false;
    /* A policy that meets the limits as it is needs no margin. */
    tuning->start.missed = limits_missed(&options->limits, &tuning->start.metrics, tuner.arena);
    tuning->best = tuning->start;
    if (tuning->start.missed && !search(&tuner, &tuning->best)) return false;
    if (tuning->held_out && (!tuning->best.missed || tuning->best.all_fp32) && !confirm(&tuner, &tuning->best))
        return false;
    tuning->policy = policy_with(&tuner, tuning->best.pins);
    return true;
}

void tuning_free(Tuning *tuning) {
    policy_free(&tuning->policy);
    arena_free(&tuning->arena);
}
