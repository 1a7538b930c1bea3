/* Candidates and their order. The cost is a model, so that the result is the same on every CPU, with bf16 or without.
 */
#include "accuracy/candidates.h"
#include "ops/op.h"
#include "passes/amp/flow.h"

#include <stdlib.h>
#include <string.h>

/* Moving an element in fp32 instead of bf16, and casting it, takes about as long as this many multiply-adds. */
enum { ELEMENT_COST = 16 };

typedef struct {
    const NodeErrors *errors;
    const Rewrite *rewrite;
    const Tally *tally;
    Flood sizing; /* the values on whose contents some shape depends */
    bool *seen;   /* by node id: it is in a region */
    Arena *arena;
} Finder;

static void find_sizing(Flood *sizing, const Nodes *nodes) {
    sizing->takes_integers = true;
    for (int i = 0; i < nodes->count; i++) {
        const Node *node = nodes->items[i];
        if (!node->op) continue;
        for (int slot = 0; slot < node->input_count; slot++)
            if (slots_have(node->op->shape_operands, slot) ||
                (op_has(node, OP_COMPARES | OP_RANKS) && op_is_dynamic(node->op)))
                flood_add(sizing, node->inputs[slot], node);
    }
    flood_backward(sizing, flood_through_contents, NULL);
}

static void take(const Finder *finder, Candidate *candidate, const Node *node) {
    const Decision *decision = decision_of(finder->rewrite, node);
    if (!decision) return;
    NodeWork counted = tally_of(finder->tally, node);
    PUSH(finder->arena, candidate->labels, arena_strdup(finder->arena, decision->label));
    candidate->cost += 1 + counted.work + ELEMENT_COST * counted.elements;
    candidate->sets_sizes |= flood_has(&finder->sizing, node_output(node, 0));
}

static void add_gain(const Finder *finder, Candidate *candidate, const NodeError *entry) {
    candidate->gain += pow(node_errors_added(finder->errors, entry), 2);
    candidate->is_local |= !entry->has_gradient && entry->own.error_squares != 0;
}

static Candidate around_product(const Finder *finder, const NodeError *product) {
    Candidate candidate = {0};
    Nodes group = node_errors_group(finder->errors, product, finder->arena);
    for (int i = 0; i < group.count; i++) take(finder, &candidate, group.items[i]);
    add_gain(finder, &candidate, product);
    candidate.reason =
        arena_printf(finder->arena, "rounding at %s \"%s\" adds an error of %.2g to %s", product->node->type,
                     product->label, sqrt(candidate.gain), product->has_gradient ? "the outputs" : "its result");
    return candidate;
}

static void visit(const Finder *finder, const Node *node, Ranking *region) {
    const NodeError *entry = node ? finder->errors->by_rewritten[node->id] : NULL;
    if (!entry || !entry->demoted || op_has(node, OP_MATMUL_OR_CONV) || finder->seen[node->id]) return;
    finder->seen[node->id] = true;
    PUSH(finder->arena, *region, entry);
}

/* Pinning one node of a residual stream gains nothing, since the next rounds again; so such a region goes whole. */
static Candidate light_region(const Finder *finder, const NodeError *first) {
    Candidate candidate = {0};
    Ranking region = {0};
    visit(finder, first->rewritten, &region);
    for (int i = 0; i < region.count; i++) {
        const Node *node = region.items[i]->rewritten;
        take(finder, &candidate, node);
        add_gain(finder, &candidate, region.items[i]);
        for (int slot = 0; slot < node->input_count; slot++)
            if (node->inputs[slot]) visit(finder, node->inputs[slot]->producer, &region);
        EACH_USE (use, node->outputs[0]) visit(finder, use->node, &region);
    }

    candidate.reason =
        arena_printf(finder->arena, "rounding in the %d light nodes from \"%s\" on adds an error of %.2g", region.count,
                     first->label, sqrt(candidate.gain));
    return candidate;
}

Candidates candidates_find(const NodeErrors *errors, const Rewrite *rewrite, const Tally *tally, Arena *arena) {
    Nodes nodes = model_nodes(errors->candidate, arena);
    Flow flow = flow_create(errors->candidate, &nodes, arena);
    Finder finder = {
        .errors = errors,
        .rewrite = rewrite,
        .tally = tally,
        .sizing = flood_create(&flow),
        .seen = NEW_ARRAY(arena, bool, errors->candidate->node_count),
        .arena = arena,
    };
    find_sizing(&finder.sizing, &nodes);

    Candidates candidates = {0};
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Node *node = rewrite->decisions.items[i].node;
        const NodeError *entry = errors->by_rewritten[node->id];
        if (!decision_demotes(&rewrite->decisions.items[i]) || finder.seen[node->id]) continue;

        Candidate candidate = {.reason = "not measured by itself; pinned since the limits were not met without it"};
        if (!entry || !entry->demoted)
            take(&finder, &candidate, node);
        else if (op_has(node, OP_MATMUL_OR_CONV))
            candidate = around_product(&finder, entry);
        else
            candidate = light_region(&finder, entry);
        PUSH(arena, candidates, candidate);
    }
    return candidates;
}

double candidates_cost(const Candidates *candidates, int from, int to) {
    double cost = 0;
    for (int i = from; i < to; i++) cost += candidates->items[i].cost;
    return cost;
}

void candidates_put_sizes_first(Candidates *candidates, Arena *arena) {
    Candidate all = {.sets_sizes = true,
                     .is_urgent = true,
                     .reason = "the sizes of the outputs depend on it, and changed when it was rounded"};
    Candidates others = {0};
    for (int i = 0; i < candidates->count; i++) {
        Candidate *candidate = &candidates->items[i];
        candidate->is_urgent = candidate->sets_sizes;
        if (!candidate->sets_sizes) {
            PUSH(arena, others, *candidate);
            continue;
        }
        all.cost += candidate->cost;
        for (int j = 0; j < candidate->labels.count; j++) PUSH(arena, all.labels, candidate->labels.items[j]);
    }

    if (!all.labels.count || all.cost > candidates_cost(&others, 0, others.count)) return;
    PUSH(arena, others, all);
    *candidates = others;
}

static int compare_candidates(const void *left, const void *right) {
    const Candidate *a = left, *b = right;
    double first = a->gain / a->cost, second = b->gain / b->cost;
    if (a->is_urgent != b->is_urgent) return a->is_urgent ? -1 : 1;
    if (first != second) return first > second ? -1 : 1;
    return strcmp(a->labels.items[0], b->labels.items[0]);
}

void candidates_rank(Candidates *candidates) {
    if (candidates->count) qsort(candidates->items, (size_t)candidates->count, sizeof(Candidate), compare_candidates);
}
