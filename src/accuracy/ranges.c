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

static void add_gauges(Model *copy, const Model *model, DType type, Arena *arena, Ranges *ranges) {
    Arena scratch = {0};
    Values originals = model_values(model, &scratch), values = model_values(copy, &scratch);
    *ranges = (Ranges){.items = NEW_ARRAY(arena, Gauged, values.count)};
    for (int i = 0; i < values.count; i++) {
        Value *value = values.items[i];
        if (value->type != type || !value->uses || value_source_weight(value)) continue;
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

bool ranges_measure(Job *job, const Model *model, DType type, SampleSet set, const CarryOptions *carry,
                    Ranges *ranges) {
    Model *copy;
    if (!model_copy(model, &copy, job->error)) return false;
    add_gauges(copy, model, type, &job->arena, ranges);

    RunOptions options = job->run;
    options.no_fuse = true;
    options.dump_pass = NULL;
    Runner runner;
    Sweep sweep = {
        .activity = "measuring ranges", .runners = &runner, .runner_count = 1, .carry = carry, .visit = go_on};
    bool ok = runner_open(&runner, copy, &options, job->error);
    /* Opening has folded some gauges, at guessed sizes. */
    for (int i = 0; i < ranges->count; i++) ranges->items[i].meter = (Meter){0};
    ok = ok && job_sweep(job, set, &sweep);
    runner_close(&runner);
    model_free(copy);
    return ok;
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

bool ranges_calibrate(Job *job, const Model *model, SampleSet set, const CarryOptions *carry, Policy *policy) {
    if (!amp_uses_peaks(policy) || policy->peaks.count) return true;
    Model *copy;
    bool ok = model_copy(model, &copy, job->error) && amp_prepare(copy, policy, &(int){0}, job->error) &&
              add_peaks(job, copy, set, carry, policy);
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
