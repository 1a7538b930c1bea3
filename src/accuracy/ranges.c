/* A copy of the model gets a Gauge after each tensor. */
#include "accuracy/ranges.h"

#include "ops/common.h"
#include "passes/amp.h"
#include "passes/passes.h"
#include "session/load.h"

/* A result's readers, the outputs among them, stay with the value, which the gauge now makes. */
static void add_gauge(Value *value, Meter *meter) {
    Graph *graph = value->graph;
    Node *producer = value->producer;
    Node *gauge = graph_add_node(graph, producer ? producer->next : graph->first, op_gauge.name, 1, 1);
    Value *twin = graph_add_value(graph, value->name);
    gauge->op = &op_gauge;
    gauge->annotations.meter = meter;
    twin->type = value->type;
    if (producer)
        node_set_output(producer, value_slot(value), twin);
    else
        EACH_USE (use, value)
            if (!node_is_sink(use->node)) node_set_input(use->node, use->slot, twin);
    node_set_input(gauge, 0, producer ? twin : value);
    node_set_output(gauge, 0, producer ? value : twin);
}

/* `wanted` is NULL, or by value id the only tensors to be measured. */
static void add_gauges(Model *copy, const Model *model, DType type, const Means *wanted, Arena *arena, Ranges *ranges) {
    Arena scratch = {0};
    Values originals = model_values(model, &scratch), values = model_values(copy, &scratch);
    *ranges = (Ranges){.items = NEW_ARRAY(arena, Gauged, values.count)};
    for (int i = 0; i < values.count; i++) {
        Value *value = values.items[i];
        if (value->type != type || !value->uses || value_source_weight(value)) continue;
        if (wanted && !wanted[originals.items[i]->id].count) continue;
        Gauged *gauged = &ranges->items[ranges->count++];
        gauged->value = originals.items[i];
        add_gauge(value, &gauged->meter);
    }
    arena_free(&scratch);
}

static bool go_on(void *argument, int sample, Arena *scratch) {
    (void)argument;
    (void)sample;
    (void)scratch;
    return true;
}

static Meter fresh_meter(const Means *wanted, Arena *arena) {
    if (!wanted) return (Meter){0};
    ChannelSums channels = {
        .axis = wanted->axis, .count = wanted->count, .sums = NEW_ARRAY(arena, double, wanted->count)};
    return (Meter){.channels = arena_copy(arena, &channels, sizeof channels)};
}

static bool measure(Job *job, const Model *model, DType type, const Means *wanted, SampleSet set,
                    const CarryOptions *carry, Ranges *ranges) {
    Model *copy;
    if (!model_copy(model, &copy, job->error)) return false;
    add_gauges(copy, model, type, wanted, &job->arena, ranges);

    RunOptions options = job->run;
    options.no_fuse = true;
    options.dump_pass = NULL;
    Runner runner;
    Sweep sweep = {.activity = wanted ? "measuring means" : "measuring ranges",
                   .runners = &runner,
                   .runner_count = 1,
                   .carry = carry,
                   .visit = go_on};
    bool ok = runner_open(&runner, copy, &options, job->error);
    /* Opening has folded some gauges, at guessed sizes. */
    for (int i = 0; i < ranges->count; i++)
        ranges->items[i].meter = fresh_meter(wanted ? &wanted[ranges->items[i].value->id] : NULL, &job->arena);
    ok = ok && job_sweep(job, set, &sweep);
    runner_close(&runner);
    model_free(copy);
    return ok;
}

bool ranges_measure(Job *job, const Model *model, DType type, SampleSet set, const CarryOptions *carry,
                    Ranges *ranges) {
    return measure(job, model, type, NULL, set, carry, ranges);
}

static bool add_peaks(Job *job, const Model *model, SampleSet set, const CarryOptions *carry, Policy *policy) {
    Ranges ranges;
    if (!ranges_measure(job, model, TYPE_F32, set, carry, &ranges)) return false;
    for (int i = 0; i < ranges.count; i++) {
        const Gauged *gauged = &ranges.items[i];
        if (gauged->meter.has_run)
            policy_add_peak(policy, (Peak){.tensor = gauged->value->name, .size = gauged->meter.peak});
    }
    return true;
}

/* A few rows lie nearer to their own mean than others will, and the share allows for that. */
static void add_means_of(const Gauged *gauged, Policy *policy, Arena *arena) {
    enum { FEWEST_ROWS = 4 };
    const ChannelSums *channels = gauged->meter.channels;
    if (!channels || channels->rows < FEWEST_ROWS || !isnormal(channels->squares)) return;
    const double rows = (double)channels->rows;
    float *values = NEW_ARRAY(arena, float, channels->count);
    double share = 0;
    for (int64_t i = 0; i < channels->count; i++) {
        values[i] = bf16_round((float)(channels->sums[i] / rows));
        share += channels->sums[i] * channels->sums[i] / rows / channels->squares;
        if (!isfinite(values[i])) return;
    }

    share -= (1 - share) / (rows - 1);
    policy_add_means(policy, (Means){.tensor = gauged->value->name,
                                     .axis = channels->axis,
                                     .share = round(1000 * fmin(fmax(share, 0), 1)) / 1000,
                                     .count = channels->count,
                                     .values = values});
}

static bool add_means(Job *job, const Model *model, SampleSet set, const CarryOptions *carry, Policy *policy) {
    Ranges ranges;
    if (!measure(job, model, TYPE_F32, amp_wanted_means(model, &job->arena), set, carry, &ranges)) return false;
    /* Inputs that were made up say nothing of real ones. */
    for (int i = 0; i < ranges.count && !job->samples.invented.count; i++)
        add_means_of(&ranges.items[i], policy, &job->arena);
    return true;
}

bool ranges_calibrate(Job *job, const Model *model, SampleSet set, const CarryOptions *carry, bool is_judged,
                      Policy *policy) {
    bool needs_peaks = amp_uses_peaks(policy) && !policy->peaks.count;
    bool needs_means = amp_uses_means(policy) && !policy->means.count && !is_judged;
    if (!needs_peaks && !needs_means) return true;
    Model *copy;
    bool ok = model_copy(model, &copy, job->error) && amp_prepare(copy, policy, &(int){0}, job->error) &&
              (needs_peaks ? add_peaks : add_means)(job, copy, set, carry, policy);
    model_free(copy);
    return ok;
}

static bool is_finite(const Meter *meter) {
    return !meter->has_infinity && !meter->has_nan;
}

static void note_infinities(void *found, Bytes piece) {
    Tensor halves = {.type = TYPE_F16, .data = (void *)piece.data};
    for (int64_t i = 0; i < (int64_t)piece.size / 2; i++) *(bool *)found |= isinf(tensor_get(&halves, i));
}

/* A mask of -inf is the author's own. Weights are too large to read, and hold none. */
static bool reads_infinite_constant(const Node *node) {
    bool found = false;
    for (int slot = 0; slot < node->input_count && !op_has(node, OP_MATMUL_OR_CONV | OP_LOOKS_UP); slot++) {
        const Value *weight = node->inputs[slot] ? value_source_weight(node->inputs[slot]) : NULL;
        if (weight && weight->type == TYPE_F16) constant_stream(weight->constant, note_infinities, &found);
    }
    return found;
}

const Gauged *ranges_first_overflow(const Ranges *ranges, Arena *scratch) {
    bool *is_infinite = NULL;
    for (int i = 0; i < ranges->count; i++) {
        const Gauged *gauged = &ranges->items[i];
        const Node *node = gauged->value->producer;
        if (is_finite(&gauged->meter)) continue;
        if (!is_infinite) is_infinite = NEW_ARRAY(scratch, bool, gauged->value->graph->model->value_count);
        is_infinite[gauged->value->id] = true;
        /* What comes out of a body has overflowed inside it. */
        if (!node || node->callee || node_next_body(node, NULL)) continue;

        bool inherits = reads_infinite_constant(node);
        for (int slot = 0; slot < node->input_count; slot++)
            inherits |= node->inputs[slot] && is_infinite[node->inputs[slot]->id];
        if (!inherits || gauged->meter.has_nan) return gauged;
    }
    return NULL;
}

double ranges_headroom(const Gauged *gauged) {
    return is_finite(&gauged->meter) ? format_of(gauged->value->type)->largest / gauged->meter.peak : 0;
}
