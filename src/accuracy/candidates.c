/* Candidates and their order. The cost is a model, so that the result is the same on every CPU, with bf16 or without.
 */
#include "accuracy/candidates.h"

#include <math.h>
#include <stdlib.h>

/* Moving an element in fp32 instead of bf16, and casting it, takes about as long as this many multiply-adds. */
enum { ELEMENT_COST = 16 };

static double cost_of(const Decision *decision) {
    const Value *result = decision->node->graph ? node_output(decision->node, 0) : NULL;
    bool computes = result && shape_is_known(&result->shape) && !(decision->node->op && decision->node->op->view);
    return 1 + decision->work + (computes ? ELEMENT_COST * (double)shape_count(&result->shape) : 0);
}

static void take(Candidate *candidate, const Decision *decision, Arena *arena) {
    if (!decision) return;
    PUSH(arena, candidate->labels, decision->label);
    candidate->cost += cost_of(decision);
}

static Candidate around_product(const Study *study, const Rewrite *rewrite, const NodeStudy *product, Arena *arena) {
    double added = study_added_error(study, product);
    Candidate candidate = {.gain = added * added};
    Nodes group = study_group(study, product, arena);
    for (int i = 0; i < group.count; i++) take(&candidate, decision_of(rewrite, group.items[i]), arena);
    candidate.reason = arena_printf(arena, "rounding at %s \"%s\" adds an error of %.2g to %s", product->node->type,
                                    product->label, added, product->has_gradient ? "the outputs" : "its result");
    return candidate;
}

static void visit(const Study *study, const Node *node, bool *seen, Arena *arena, Ranking *region) {
    const NodeStudy *studied = node && node->graph == study->candidate->graph ? study->by_twin[node->id] : NULL;
    if (!studied || !studied->lowered || op_has(node, OP_HEAVY) || seen[node->id]) return;
    seen[node->id] = true;
    PUSH(arena, *region, studied);
}

/* Pinning one node of a residual stream gains nothing, since the next rounds again; so such a region goes whole. */
static Candidate light_region(const Study *study, const Rewrite *rewrite, const NodeStudy *first, bool *seen,
                              Arena *arena) {
    Candidate candidate = {0};
    Ranking region = {0};
    visit(study, first->twin, seen, arena, &region);
    for (int i = 0; i < region.count; i++) {
        const Node *node = region.items[i]->twin;
        take(&candidate, decision_of(rewrite, node), arena);
        candidate.gain += pow(study_added_error(study, region.items[i]), 2);
        for (int slot = 0; slot < node->input_count; slot++)
            if (node->inputs[slot]) visit(study, node->inputs[slot]->producer, seen, arena, &region);
        EACH_USE (use, node->outputs[0]) visit(study, use->node, seen, arena, &region);
    }
    candidate.reason = arena_printf(arena, "rounding in the %d light nodes from \"%s\" on adds an error of %.2g",
                                    region.count, first->label, sqrt(candidate.gain));
    return candidate;
}

static int compare_candidates(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    double first = a->gain / a->cost, second = b->gain / b->cost;
    return first != second ? (first < second) - (first > second) : strcmp(a->labels.items[0], b->labels.items[0]);
}

Candidates rank_candidates(const Study *study, const Rewrite *rewrite, Arena *arena) {
    Candidates candidates = {0};
    bool *seen = NEW_ARRAY(arena, bool, study->candidate->node_count);
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        const NodeStudy *studied = study->by_twin[decision->node->id];
        if (!decision_lowers(decision) || seen[decision->node->id]) continue;
        Candidate candidate = {.reason = "not measured by itself; pinned since the limits were not met without it"};
        if (!studied || !studied->lowered)
            take(&candidate, decision, arena);
        else
            candidate = op_has(studied->twin, OP_HEAVY) ? around_product(study, rewrite, studied, arena)
                                                        : light_region(study, rewrite, studied, seen, arena);
        PUSH(arena, candidates, candidate);
    }
    if (candidates.count) qsort(candidates.items, (size_t)candidates.count, sizeof(Candidate), compare_candidates);
    return candidates;
}
