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
    PUSH(arena, candidate->labels, arena_strdup(arena, decision->label));
    candidate->cost += cost_of(decision);
}

static Candidate around_product(const NodeErrors *errors, const Rewrite *rewrite, const NodeError *product,
                                Arena *arena) {
    double added = node_errors_added(errors, product);
    Candidate candidate = {.gain = added * added};
    Nodes group = node_errors_group(errors, product, arena);
    for (int i = 0; i < group.count; i++) take(&candidate, decision_of(rewrite, group.items[i]), arena);
    candidate.reason = arena_printf(arena, "rounding at %s \"%s\" adds an error of %.2g to %s", product->node->type,
                                    product->label, added, product->has_gradient ? "the outputs" : "its result");
    return candidate;
}

static void visit(const NodeErrors *errors, const Node *node, bool *seen, Arena *arena, Ranking *region) {
    const NodeError *entry = node && node->graph == errors->candidate->graph ? errors->by_rewritten[node->id] : NULL;
    if (!entry || !entry->demoted || op_has(node, OP_MATMUL_OR_CONV) || seen[node->id]) return;
    seen[node->id] = true;
    PUSH(arena, *region, entry);
}

/* Pinning one node of a residual stream gains nothing, since the next rounds again; so such a region goes whole. */
static Candidate light_region(const NodeErrors *errors, const Rewrite *rewrite, const NodeError *first, bool *seen,
                              Arena *arena) {
    Candidate candidate = {0};
    Ranking region = {0};
    visit(errors, first->rewritten, seen, arena, &region);
    for (int i = 0; i < region.count; i++) {
        const Node *node = region.items[i]->rewritten;
        take(&candidate, decision_of(rewrite, node), arena);
        candidate.gain += pow(node_errors_added(errors, region.items[i]), 2);
        for (int slot = 0; slot < node->input_count; slot++)
            if (node->inputs[slot]) visit(errors, node->inputs[slot]->producer, seen, arena, &region);
        EACH_USE (use, node->outputs[0]) visit(errors, use->node, seen, arena, &region);
    }
    candidate.reason = arena_printf(arena, "rounding in the %d light nodes from \"%s\" on adds an error of %.2g",
                                    region.count, first->label, sqrt(candidate.gain));
    return candidate;
}

static int compare_candidates(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    double first = a->gain / a->cost, second = b->gain / b->cost;
    if (first != second) return first > second ? -1 : 1;
    return strcmp(a->labels.items[0], b->labels.items[0]);
}

Candidates candidates_rank(const NodeErrors *errors, const Rewrite *rewrite, Arena *arena) {
    Candidates candidates = {0};
    bool *seen = NEW_ARRAY(arena, bool, errors->candidate->node_count);
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        const NodeError *entry = errors->by_rewritten[decision->node->id];
        if (!decision_demotes(decision) || seen[decision->node->id]) continue;
        Candidate candidate = {.reason = "not measured by itself; pinned since the limits were not met without it"};
        if (!entry || !entry->demoted)
            take(&candidate, decision, arena);
        else
            candidate = op_has(entry->rewritten, OP_MATMUL_OR_CONV) ? around_product(errors, rewrite, entry, arena)
                                                                    : light_region(errors, rewrite, entry, seen, arena);
        PUSH(arena, candidates, candidate);
    }
    if (candidates.count) qsort(candidates.items, (size_t)candidates.count, sizeof(Candidate), compare_candidates);
    return candidates;
}
