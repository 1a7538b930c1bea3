/* Summing up the readings, and taking the worse. */
#include "accuracy/verdict.h"
#include "passes/execution.h"

bool judge_open(Judge *judge, Job *job, const Model *model, const Criteria *criteria) {
    *judge = (Judge){.job = job, .criteria = criteria};
    if (!isnan(criteria->max_drop) && !criteria->score) return FAIL_USAGE(job->error, "max-drop needs a metric");
    return criteria_find_subjects(criteria, model, &job->arena, &judge->subjects, job->error);
}

static bool take_results(const Judge *judge, const Runner *runner, int sample, Arena *arena, Tensor **parts,
                         double *score) {
    const Criteria *criteria = judge->criteria;
    Error *error = judge->job->error;
    Tensors outputs = runner_named_results(runner, arena);
    Table by_name = tensors_index(&outputs, arena);
    *parts = NEW_ARRAY(arena, Tensor, judge->subjects.count);
    for (int i = 0; i < judge->subjects.count; i++)
        if (!subject_select(&judge->subjects.items[i], &by_name, arena, &(*parts)[i], error)) return false;

    *score = NAN;
    return !criteria->score || criteria->score(criteria->argument, sample, &outputs, score, error);
}

bool judge_expect(const Judge *judge, const Runner *runner, const char *sample, int index, Arena *arena,
                  Expectation *expectation) {
    *expectation = (Expectation){.sample = sample, .index = index};
    if (!take_results(judge, runner, index, arena, &expectation->parts, &expectation->score)) return false;
    for (int i = 0; i < judge->subjects.count; i++) {
        Tensor *part = &expectation->parts[i];
        if (!tensor_clone(part, part, part->type, arena, judge->job->error)) return false;
    }
    return true;
}

bool verdict_add(Verdict *verdict, const Judge *judge, Reading reading, const Expectation *expectation,
                 const Runner *runner, Arena *scratch) {
    Arena *arena = &judge->job->arena;
    Tensor *parts;
    double score;
    if (!take_results(judge, runner, expectation->index, scratch, &parts, &score)) return false;

    MetricsList *list = &verdict->readings[reading];
    for (int i = 0; i < judge->subjects.count; i++) {
        const Subject *subject = &judge->subjects.items[i];
        if (i == list->count) PUSH(arena, *list, (Metrics){.name = subject->name, .classes = subject->classes});
        metrics_add_sample(&list->items[i], expectation->sample, &expectation->parts[i], &parts[i], &subject->limits,
                           arena);
    }

    verdict->score_sums[reading] += score;
    if (reading != AS_EXECUTED) return true;
    verdict->reference_score_sum += expectation->score;
    verdict->samples++;
    return true;
}

static bool counts_as_written(const Verdict *verdict, const Judge *judge) {
    return judge->criteria->deployment == DEPLOY_ANYWHERE && verdict->readings[AS_WRITTEN].count;
}

/* If the user asks for top-1 agreement, some output is a ranking, whatever it looks like; so is one named for it. */
static Limits limits_for(const Verdict *verdict, const Judge *judge, int subject) {
    const MetricsList *list = &verdict->readings[AS_EXECUTED];
    bool has_ranking = false;
    for (int i = 0; i < list->count; i++) has_ranking |= list->items[i].is_ranking && list->items[i].rows;

    Limits limits = judge->subjects.items[subject].limits;
    if (has_ranking && !list->items[subject].is_ranking && !judge->subjects.items[subject].must_be_ranked)
        limits.min_top1 = NAN;
    return limits;
}

static bool has_other_to_judge(const Verdict *verdict, const Judge *judge) {
    for (int i = 0; i < judge->subjects.count; i++)
        if (verdict->readings[AS_EXECUTED].items[i].compared && !judge->subjects.items[i].is_named) return true;
    return false;
}

/* An output that is empty beside others, such as a cache's placeholder, only earns a warning. */
static const char *why_unjudged(const Verdict *verdict, const Judge *judge, int subject, const Limits *limits) {
    const Metrics *metrics = &verdict->readings[AS_EXECUTED].items[subject];
    if (metrics->lost) return NULL;
    if (!metrics->elements) {
        const char *remark = arena_printf(&judge->job->arena, "output \"%s\" is empty in every sample", metrics->name);
        if (judge->subjects.items[subject].is_named || !has_other_to_judge(verdict, judge))
            return "is empty in every sample, so no limit can judge it";
        report_remark(judge->job->report, REMARK_WARNING, remark);
        return NULL;
    }
    if (!metrics->compared) return "has no finite element in fp32 either, so no limit can judge it";
    return !isnan(limits->min_top1) && !metrics->rows ? "has no row without NaN, so --min-top1 cannot judge it" : NULL;
}

/* By the worse of the readings up to `last`. */
static const char *why_subject_misses(const Verdict *verdict, const Judge *judge, int subject, Reading last,
                                      double margin) {
    const Metrics *executed = &verdict->readings[AS_EXECUTED].items[subject];
    const Metrics *other = &verdict->readings[last].items[subject];
    const char *mismatch = executed->mismatch ? executed->mismatch : other->mismatch;
    Limits limits = limits_for(verdict, judge, subject);
    if (!limits_given(&limits)) return judge->criteria->score ? NULL : mismatch;
    if (mismatch) return mismatch;

    limits.max_error *= margin;
    const char *unjudged = why_unjudged(verdict, judge, subject, &limits);
    Figures figures = figures_worse(metrics_figures(executed), metrics_figures(other));
    return unjudged ? unjudged : limits_missed(&limits, figures, &judge->job->arena);
}

static double excess_of(const Verdict *verdict, const Judge *judge, int subject) {
    return fmax(metrics_error(&verdict->outputs.items[subject]) / judge->subjects.items[subject].limits.max_error, 0);
}

/* Of the outputs that miss, the one that is furthest above its limit on the error. */
static const char *find_miss(const Verdict *verdict, const Judge *judge, Reading last, double margin) {
    Arena *arena = &judge->job->arena;
    const char *worst = NULL;
    double excess = 0;
    for (int i = 0; i < verdict->outputs.count; i++) {
        const char *miss = why_subject_misses(verdict, judge, i, last, margin);
        if (!miss || (worst && excess_of(verdict, judge, i) <= excess)) continue;
        worst = arena_printf(arena, "output \"%s\" %s", verdict->outputs.items[i].name, miss);
        excess = excess_of(verdict, judge, i);
    }
    if (worst) return worst;

    double score = last == AS_EXECUTED ? verdict->score_sums[AS_EXECUTED] / verdict->samples : verdict->score;
    double drop = verdict->reference_score - score;
    if (isnan(judge->criteria->max_drop) || drop <= judge->criteria->max_drop) return NULL;
    return arena_printf(arena, "the metric drops by %.3g, above max-drop %g", drop, judge->criteria->max_drop);
}

void verdict_close(Verdict *verdict, const Judge *judge, double margin) {
    Arena *arena = &judge->job->arena;
    bool as_written = counts_as_written(verdict, judge);
    verdict->outputs = (MetricsList){0};
    for (int i = 0; i < verdict->readings[AS_EXECUTED].count; i++) {
        const Metrics *executed = &verdict->readings[AS_EXECUTED].items[i];
        const Metrics *written = as_written ? &verdict->readings[AS_WRITTEN].items[i] : executed;
        PUSH(arena, verdict->outputs, metrics_error(written) > metrics_error(executed) ? *written : *executed);
    }

    double sum = verdict->score_sums[AS_EXECUTED];
    if (as_written && !isnan(sum) && !(verdict->score_sums[AS_WRITTEN] >= sum)) sum = verdict->score_sums[AS_WRITTEN];
    verdict->score = sum / verdict->samples;
    verdict->reference_score = verdict->reference_score_sum / verdict->samples;

    verdict->missed = find_miss(verdict, judge, as_written ? AS_WRITTEN : AS_EXECUTED, margin);
    if (verdict->missed && !find_miss(verdict, judge, AS_EXECUTED, margin))
        verdict->missed =
            arena_printf(arena, "as written, %s; our own execution meets the limits (--deploy here)", verdict->missed);
}

double verdict_excess(const Verdict *verdict, const Judge *judge) {
    double excess = 0;
    for (int i = 0; i < verdict->outputs.count; i++) excess = fmax(excess, excess_of(verdict, judge, i));
    return excess;
}

double judge_weight(const Judge *judge, int subject) {
    double strictest = NAN;
    bool any_limited = false;
    for (int i = 0; i < judge->subjects.count; i++) {
        strictest = fmin(strictest, judge->subjects.items[i].limits.max_error);
        any_limited |= limits_given(&judge->subjects.items[i].limits);
    }

    const Limits *own = &judge->subjects.items[subject].limits;
    if (any_limited && !limits_given(own)) return 0;
    return own->max_error > strictest ? strictest / own->max_error : 1;
}

static double weighted_error(const MetricsList *list, const Judge *judge) {
    double worst = 0;
    for (int i = 0; i < list->count; i++) worst = fmax(worst, judge_weight(judge, i) * metrics_error(&list->items[i]));
    return worst;
}

double verdict_error(const Verdict *verdict, const Judge *judge) {
    return weighted_error(&verdict->outputs, judge);
}

bool verdict_has_mismatch(const Verdict *verdict) {
    for (int i = 0; i < verdict->outputs.count; i++)
        if (verdict->outputs.items[i].mismatch) return true;
    return false;
}

const SkippedRoundings *verdict_ignored_roundings(const Verdict *verdict, const Judge *judge,
                                                  const SkippedRoundings *skipped) {
    static const SkippedRoundings none;
    if (!counts_as_written(verdict, judge)) return skipped;
    return weighted_error(&verdict->readings[AS_WRITTEN], judge) >
                   weighted_error(&verdict->readings[AS_EXECUTED], judge)
               ? &none
               : skipped;
}
