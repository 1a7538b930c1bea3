/* The multiply-adds of each decision, and their totals. */
#include "ir/clone.h"
#include "passes/amp/internal.h"
#include "passes/estimate.h"

static bool terms_may_be_guessed(const Decision *decision) {
    const Value *left = node_input(decision->node, 0), *right = node_input(decision->node, 1);
    return decision->terms && left && left->guessed && (!right || right->guessed);
}

/* Rules rest on the terms of a sum, so those must be facts. Only a few terms matter enough for a second guess. */
static void forget_guessed_terms(Pass *pass) {
    const Rewrite *rewrite = pass->rewrite;
    Model *other = NULL;
    const NodeWork *by_node = NULL;
    Nodes nodes = {0};
    for (int i = 0; i < rewrite->decisions.count; i++) {
        Decision *decision = &rewrite->decisions.items[i];
        if (!terms_may_be_guessed(decision)) continue;
        if (decision->terms <= FEW_TERMS && !other) {
            other = model_clone(pass->model);
            if (model_infer_larger(other, 2, &(Error){0}))
                by_node = estimate_work(other, &pass->scratch, &(bool){false});
            nodes = model_nodes(other, &pass->scratch);
        }
        if (!by_node || by_node[nodes.items[i]->id].terms != decision->terms) decision->terms = 0;
    }
    model_free(other);
}

void amp_estimate_work(Pass *pass) {
    Rewrite *rewrite = pass->rewrite;
    const Graph *graph = pass->model->graph;
    bool is_guess;
    const NodeWork *by_node = estimate_work(pass->model, &pass->scratch, &is_guess);
    for (int i = 0; i < rewrite->decisions.count; i++) {
        Decision *decision = &rewrite->decisions.items[i];
        decision->work = by_node[decision->node->id].work;
        decision->terms = by_node[decision->node->id].terms;
    }

    forget_guessed_terms(pass);
    for (int i = 0; i < graph->inputs.count; i++) rewrite->sizes_guessed |= graph->inputs.items[i]->guessed;
    rewrite->work_source = rewrite->sizes_guessed ? WORK_AT_TYPICAL_SIZES : WORK_FROM_SHAPES;
    if (is_guess) rewrite->work_source = WORK_GUESSED;
}

void rewrite_total_work(Rewrite *rewrite) {
    rewrite->work = rewrite->low_work = rewrite->work_lost_to_opset = 0;
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        rewrite->work += decision->work;
        if (decision->precision == PRECISION_LOW)
            rewrite->low_work += decision->work;
        else if (!decision->schema && decision->opset)
            rewrite->work_lost_to_opset += decision->work;
    }
}
