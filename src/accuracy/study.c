/* Pairing two models' nodes, tracing their results, and ranking them. */
#include "accuracy/study.h"

#include "ir/clone.h"

#include <math.h>
#include <stdlib.h>

bool sample_set_read(const SampleSet *set, int index, Arena *arena, Tensors *arrays, Error *error) {
    if (!samples_read(set->samples, set->first + index, arena, arrays, error)) return false;
    for (int i = 0; set->rows && i < arrays->count; i++) {
        Tensor *tensor = &arrays->items[i].tensor;
        if (!tensor->shape.rank || tensor->shape.dims[0] < set->first_row + set->rows) continue;
        tensor->data =
            (char *)tensor->data + tensor_bytes(tensor) / (size_t)tensor->shape.dims[0] * (size_t)set->first_row;
        tensor->shape.dims[0] = set->rows;
    }
    return true;
}

static bool touches_bf16(const Node *node) {
    return node->outputs[0]->type == TYPE_BF16 || (node_input(node, 0) && node->inputs[0]->type == TYPE_BF16);
}

void study_open(Study *study, const Model *reference, const Model *candidate, const Rewrite *rewrite) {
    *study = (Study){.reference = reference, .candidate = candidate};
    Arena *arena = &study->arena;
    Table makers = graph_producers(candidate->graph, arena);
    EACH_NODE (node, reference->graph) {
        Value *result = node_output(node, 0);
        const Node *twin =
            result && result->type == TYPE_F32 && !result->constant ? table_get(&makers, result->name) : NULL;
        /* An output's name has gone to the cast that follows the node. */
        if (twin && twin->op == &op_cast && node->op != &op_cast) twin = twin->inputs[0]->producer;
        if (!twin || !node_output(twin, 0) || twin->graph != candidate->graph) continue;
        const Decision *decision = rewrite ? decision_of(rewrite, twin) : NULL;
        PUSH(arena, study->nodes,
             (NodeStudy){node, twin, node_label(node), node_scope(node, arena),
                         decision ? decision->reason : "as written", touches_bf16(twin) && node->op != &op_cast,
                         .total = {result->name}});
    }
    study->by_twin = NEW_ARRAY(arena, NodeStudy *, candidate->node_count);
    for (int i = 0; i < study->nodes.count; i++)
        study->by_twin[study->nodes.items[i].twin->id] = &study->nodes.items[i];
}

void study_close(Study *study) {
    arena_free(&study->arena);
}

/* A copy whose outputs are the results of the studied nodes. */
static Model *tap(const Study *study, const Model *model) {
    Model *copy = model_clone(model);
    Arena scratch = {0};
    Table makers = graph_producers(copy->graph, &scratch);
    node_truncate_inputs(copy->graph->sink, 0);
    for (int i = 0; i < study->nodes.count; i++)
        graph_add_output(copy->graph, ((Node *)table_get(&makers, study->nodes.items[i].total.name))->outputs[0]);
    arena_free(&scratch);
    return copy;
}

bool study_trace(Study *study, const SampleSet *set, RunOptions options, Error *error) {
    Model *models[] = {tap(study, study->reference), tap(study, study->candidate)};
    Runner runners[2] = {0};
    options.no_fuse = true;
    bool ok =
        runner_open(&runners[0], models[0], &options, error) && runner_open(&runners[1], models[1], &options, error);
    for (int sample = 0; ok && sample < set->count; sample++) {
        Arena arena = {0};
        Tensors arrays;
        ok = sample_set_read(set, sample, &arena, &arrays, error);
        for (int side = 0; ok && side < 2; side++)
            ok = runner_feed(&runners[side], set->samples, set->first + sample, &arrays, &arena, error);
        for (int i = 0; ok && i < study->nodes.count; i++)
            metrics_add(&study->nodes.items[i].total, &runners[0].results.items[i], &runners[1].results.items[i],
                        &NO_LIMITS);
        arena_free(&arena);
    }
    for (int side = 0; side < 2; side++) {
        runner_close(&runners[side]);
        model_free(models[side]);
    }
    return ok;
}

double study_added_error(const Study *study, const NodeStudy *node) {
    double squared = node->has_gradient ? node->effect / study->samples
                                        : node->own_error / (node->own_size > 0 ? node->own_size : 1);
    return isfinite(squared) && isfinite(node->own_error) ? sqrt(squared) : INFINITY;
}

static int compare_nodes(const void *left, const void *right, void *study) {
    const NodeStudy *a = *(const NodeStudy *const *)left, *b = *(const NodeStudy *const *)right;
    double first = study_added_error(study, a), second = study_added_error(study, b);
    return first != second ? (first < second) - (first > second) : (a > b) - (a < b);
}

Ranking study_rank(const Study *study, Arena *arena) {
    Ranking ranking = {0};
    for (int i = 0; i < study->nodes.count; i++)
        if (study->nodes.items[i].lowered) PUSH(arena, ranking, &study->nodes.items[i]);
    if (ranking.count)
        qsort_r((void *)ranking.items, (size_t)ranking.count, sizeof(NodeStudy *), compare_nodes, (void *)study);
    return ranking;
}

static void add_light(const Study *study, Node *node, bool onward, Arena *arena, Nodes *group) {
    const NodeStudy *studied = node && node->graph == study->candidate->graph ? study->by_twin[node->id] : NULL;
    if (!studied || !studied->lowered || op_has(node, OP_HEAVY)) return;
    for (int i = 0; i < group->count; i++)
        if (group->items[i] == node) return;
    PUSH(arena, *group, node);
    if (op_has(node, OP_MOVES) && !onward) add_light(study, node->inputs[0]->producer, false, arena, group);
    if (op_has(node, OP_MOVES) && onward)
        EACH_USE (use, node->outputs[0]) add_light(study, use->node, true, arena, group);
}

Nodes study_group(const Study *study, const NodeStudy *node, Arena *arena) {
    Nodes group = {0};
    PUSH(arena, group, (Node *)node->twin);
    for (int slot = 0; slot < node->twin->input_count; slot++)
        if (node->twin->inputs[slot]) add_light(study, node->twin->inputs[slot]->producer, false, arena, &group);
    EACH_USE (use, node->twin->outputs[0]) add_light(study, use->node, true, arena, &group);
    return group;
}

const NodeStudy *study_first_loss(const Study *study) {
    for (int i = 0; i < study->nodes.count; i++) {
        const Metrics *total = &study->nodes.items[i].total;
        if (total->lost && total->nans + total->infinities) return &study->nodes.items[i];
    }
    return NULL;
}
