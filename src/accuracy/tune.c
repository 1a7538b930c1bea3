/* The search: estimate, rank, then find by real runs the shortest top of the ranking that meets the limits. */
#include "accuracy/tune.h"

#include "accuracy/candidates.h"
#include "accuracy/ranges.h"
#include "base/clock.h"
#include "session/load.h"

#include <math.h>

/* The error is tuned to this share of its limit, so that unseen samples meet the limit too. */
#define MARGIN 0.93

typedef struct {
    Job *job;
    const TuneOptions *options;
    Trials trials;
    Tuning tuning;
    Candidates candidates;
    double whole_cost; /* of all candidates, also of those that cannot be afforded */
    EvalSet tuning_set, held_out;
    Policy policy; /* the given one, with what is measured on the tuning set */
    double deadline;
} Tuner;

static bool has_time(Tuner *tuner) {
    if (clock_seconds() > tuner->deadline) tuner->tuning.out_of_time = true;
    return !tuner->tuning.out_of_time;
}

static bool try_pins(Tuner *tuner, const EvalSet *samples, int pins, Trial *trial) {
    tuner->tuning.policies_tried++;
    return trials_run(&tuner->trials, samples, tuner->candidates.items, pins, trial);
}

/* Runs with one group alone in bf16, and shares the error out among it, by the errors at its own results. */
static bool measure_group(Tuner *tuner, Candidate **group, int count) {
    const double unbounded = 1e3; /* stands for an error that is not finite */
    Arena scratch = {0};
    Candidates others = {0};
    double local = 0;
    for (int i = 0, next = 0; i < tuner->candidates.count; i++) {
        const Candidate *candidate = &tuner->candidates.items[i];
        if (next < count && candidate == group[next])
            local += group[next++]->gain;
        else
            PUSH(&scratch, others, *candidate);
    }

    Trial trial;
    bool ok = trials_run(&tuner->trials, &tuner->tuning_set, others.items, others.count, &trial);
    arena_free(&scratch);
    if (!ok) return false;
    double error = fmin(verdict_error(&trial.verdict, &tuner->trials.judge), unbounded);
    if (isfinite(local))
        for (int i = 0; i < count; i++) group[i]->gain *= error * error / local;
    return true;
}

/* Where no gradient tells what a rounding does to the outputs, real runs do, for neighbours together. */
static bool measure_local_candidates(Tuner *tuner) {
    enum { MOST_GROUPS = 8 }; /* as many passes as the search itself takes */
    LIST(Candidate *) local = {0};
    for (int i = 0; i < tuner->candidates.count; i++)
        if (tuner->candidates.items[i].is_local) PUSH(&tuner->job->arena, local, &tuner->candidates.items[i]);

    int groups = MIN(local.count, MOST_GROUPS);
    for (int i = 0; i < groups; i++) {
        Range group = range_part((Range){0, local.count}, groups, i);
        if (has_time(tuner) && !measure_group(tuner, local.items + group.first, (int)group.count)) return false;
    }
    return true;
}

/* A product takes twice as long in fp32, so pinning adds its cost once more. */
static double share_of_speed(const Tuner *tuner, double cost) {
    return cost ? cost / (tuner->whole_cost + cost) : 0;
}

/* Keeps, from the top of the ranking, each candidate that still fits. */
static void drop_unaffordable(Tuner *tuner) {
    Candidates *candidates = &tuner->candidates;
    double spent = 0;
    int kept = 0;
    for (int i = 0; i < candidates->count; i++) {
        if (share_of_speed(tuner, spent + candidates->items[i].cost) > tuner->options->max_cost) continue;
        spent += candidates->items[i].cost;
        candidates->items[kept++] = candidates->items[i];
    }
    candidates->count = kept;
}

/* Sizes change on few samples, so the held-out ones are asked too; they say no more than whether any did. */
static bool look_for_changed_sizes(Tuner *tuner, bool *changed) {
    bool any_sets_sizes = false;
    for (int i = 0; i < tuner->candidates.count; i++) any_sets_sizes |= tuner->candidates.items[i].sets_sizes;
    *changed = verdict_has_mismatch(&tuner->tuning.start.verdict);
    if (*changed || !any_sets_sizes || !tuner->tuning.held_out) return true;

    Trial trial;
    if (!trials_run(&tuner->trials, &tuner->held_out, NULL, 0, &trial)) return false;
    *changed = verdict_has_mismatch(&trial.verdict);
    return true;
}

static bool rank_candidates(Tuner *tuner, const Variant *start, const SkippedRoundings *skipped) {
    Arena *arena = &tuner->job->arena;
    Trials *trials = &tuner->trials;
    NodeErrors errors;
    node_errors_open(&errors, trials->model, start->model, &start->rewrite);
    bool ok = node_errors_estimate(&errors, &trials->judge, tuner->tuning_set.set,
                                   verdict_ignored_roundings(&tuner->tuning.start.verdict, &trials->judge, skipped));
    if (ok) tuner->candidates = candidates_find(&errors, &start->rewrite, &trials->tally, arena);
    trials->passes += SENSITIVITY_PASSES;
    node_errors_close(&errors);

    bool sizes_changed;
    if (!ok || !look_for_changed_sizes(tuner, &sizes_changed)) return false;
    if (sizes_changed) candidates_put_sizes_first(&tuner->candidates, arena);
    if (!measure_local_candidates(tuner)) return false;

    candidates_rank(&tuner->candidates);
    tuner->whole_cost = candidates_cost(&tuner->candidates, 0, tuner->candidates.count);
    drop_unaffordable(tuner);
    return true;
}

/* Tries the given policy, which also shows the roundings that fusion skips, and ranks what might be pinned. */
static bool start(Tuner *tuner) {
    SkippedRoundings skipped = {.arena = &tuner->job->arena};
    Variant variant;
    tuner->tuning.policies_tried++;
    bool ok = variant_make(&variant, &tuner->trials, NULL, 0) &&
              variant_try(&variant, &tuner->trials, &tuner->tuning_set, &skipped, &tuner->tuning.start) &&
              rank_candidates(tuner, &variant, &skipped);
    variant_free(&variant);
    return ok;
}

/* The pins that the estimate, scaled to the error that a trial really had, says will do. UNKNOWN if it cannot say. */
static int predict(const Tuner *tuner, const Trial *trial) {
    const Candidates *candidates = &tuner->candidates;
    double left = 0;
    for (int i = trial->pins; i < candidates->count; i++) left += candidates->items[i].gain;
    double allowed = left * pow(tuner->tuning_set.margin / verdict_excess(&trial->verdict, &tuner->trials.judge), 2);
    if (!(allowed > 0 && isfinite(allowed))) return UNKNOWN;

    double unpinned = 0;
    int pins = candidates->count;
    for (; pins > 0; pins--) {
        unpinned += candidates->items[pins - 1].gain;
        if (!(unpinned <= allowed)) break;
    }
    return pins;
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
    const double negligible = 0.005 * tuner->whole_cost;
    if (bracket->meeting - bracket->missing <= 1) return true;
    return bracket->found && (bracket->trials >= MOST_TRIALS ||
                              candidates_cost(&tuner->candidates, bracket->missing + 1, bracket->meeting) < negligible);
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
        if (!last.verdict.missed || !bracket.found) *best = last;
        if (last.verdict.missed) {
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

    int count = tuner->candidates.count;
    int pins = best->pins;
    for (int step = MAX(count / FIRST_SHARE, 1);; step *= 2) {
        if (!try_pins(tuner, &tuner->held_out, pins, best)) return false;
        tuner->tuning.held_out_runs++;
        if (!best->verdict.missed || pins == count || !has_time(tuner)) return true;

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
    return (EvalSet){.set = set, .margin = 1};
}

/* A third is held out. */
static bool divide_samples(Tuner *tuner) {
    Job *job = tuner->job;
    Tuning *tuning = &tuner->tuning;
    int total = job->samples.count;
    /* The user's metric knows whole samples only. */
    if (total == 1 && !tuner->options->criteria->score) {
        Tensors arrays;
        if (!samples_read(&job->samples, 0, &job->sample_arena, &arrays, job->error)) return false;
        total = (int)MAX(count_rows(&tuner->trials.model->graph->inputs, &arrays, &job->sample_arena), 1);
        tuning->by_rows = total > 1;
    }

    tuning->held_out = (total + 1) / 3;
    tuning->tuned_on = total - tuning->held_out;
    tuner->tuning_set = make_set(tuner, (Range){0, tuning->tuned_on});
    tuner->held_out = make_set(tuner, (Range){tuning->tuned_on, tuning->held_out});
    if (tuning->held_out) tuner->tuning_set.margin = MARGIN;
    return true;
}

/* Without limits, all that can be afforded is pinned, unless that turns out no better. */
static bool spend_all(Tuner *tuner, Trial *best) {
    const Judge *judge = &tuner->trials.judge;
    Trial trial;
    if (!try_pins(tuner, &tuner->tuning_set, tuner->candidates.count, &trial)) return false;
    if (verdict_error(&trial.verdict, judge) < verdict_error(&best->verdict, judge)) *best = trial;
    return true;
}

static bool find_best(Tuner *tuner) {
    Tuning *tuning = &tuner->tuning;
    Trials *trials = &tuner->trials;
    if (!job_count_work(tuner->job, trials->model, tuner->tuning_set.set, &trials->tally) ||
        !trials_record_references(trials, &tuner->tuning_set) ||
        (tuning->held_out && !trials_record_references(trials, &tuner->held_out)) || !start(tuner))
        return false;

    /* A policy that meets the limits as it is needs no margin. */
    verdict_close(&tuning->start.verdict, &trials->judge, 1);
    Trial *best = &tuning->best;
    *best = tuning->start;
    if (!criteria_have_limits(tuner->options->criteria)) {
        if (!spend_all(tuner, best)) return false;
    } else if (best->verdict.missed && !search(tuner, best)) {
        return false;
    }

    /* The margin is a means, and no reason to fail. */
    verdict_close(&best->verdict, &trials->judge, 1);
    return !tuning->held_out || (best->verdict.missed && !best->all_fp32) || confirm(tuner, best);
}

bool tune_policy(Job *job, const Model *model, const TuneOptions *options, Policy *tuned) {
    Tuner tuner = {
        .job = job,
        .options = options,
        .trials = {.model = model, .policy = &tuner.policy},
        .deadline = options->time_limit ? clock_seconds() + options->time_limit : INFINITY,
    };
    Tuning *tuning = &tuner.tuning;
    if (!criteria_have_limits(options->criteria) && isnan(options->max_cost))
        return FAIL_USAGE(job->error, "tune needs a limit, such as --max-error 0.01, or --max-cost");

    policy_append(&tuner.policy, options->policy);
    bool ok = judge_open(&tuner.trials.judge, job, model, options->criteria) &&
              samples_require_given(&job->samples, job->error) && divide_samples(&tuner) &&
              ranges_calibrate(job, model, tuner.tuning_set.set, NULL, !tuning->held_out, &tuner.policy) &&
              find_best(&tuner);
    arena_free(&tuner.trials.tally.arena);
    if (ok) *tuned = trials_policy_with(&tuner.trials, tuner.candidates.items, tuning->best.pins);
    policy_free(&tuner.policy);
    if (!ok) return false;

    tuning->pinned_nodes = tuned->rules.count - options->policy->rules.count;
    tuning->passes = tuner.trials.passes;
    tuning->cost = share_of_speed(&tuner, candidates_cost(&tuner.candidates, 0, tuning->best.pins));
    tuning_write(tuning, options, job);
    return true;
}
