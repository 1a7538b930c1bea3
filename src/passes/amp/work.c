/* The multiply-adds of each decision, and their totals. */
#include "passes/amp/internal.h"
#include "passes/estimate.h"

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

    for (int i = 0; i < graph->inputs.count; i++) rewrite->sizes_guessed |= graph->inputs.items[i]->guessed;
    rewrite->work_source = rewrite->sizes_guessed ? WORK_AT_TYPICAL_SIZES : WORK_FROM_SHAPES;
    if (is_guess) rewrite->work_source = WORK_GUESSED;
}

void rewrite_total_work(Rewrite *rewrite) {
    rewrite->work = rewrite->bf16_work = rewrite->work_lost_to_opset = 0;
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        rewrite->work += decision->work;
        if (decision->precision == PRECISION_BF16)
            rewrite->bf16_work += decision->work;
        else if (!decision->schema && decision->opset)
            rewrite->work_lost_to_opset += decision->work;
    }
}
