/* Steps are credited to the nodes that they come from. */
#include "session/tally.h"

void tally_add(Tally *tally, const StepInfos *steps) {
    for (int i = 0; i < steps->count; i++) {
        const StepInfo *step = steps->items[i];
        NodeWork *counted = table_get_bytes(&tally->by_origin, &step->origin, sizeof(Node *));
        if (!counted) {
            const void *key = arena_copy(&tally->arena, &step->origin, sizeof(Node *));
            counted = *table_slot_bytes(&tally->by_origin, &tally->arena, key, sizeof(Node *)) =
                NEW(&tally->arena, NodeWork);
        }
        counted->work += step->work;
        counted->elements += (double)shape_count(&step->shape);
    }
}

NodeWork tally_of(const Tally *tally, const Node *node) {
    const Node *origin = node_origin(node);
    const NodeWork *counted = table_get_bytes(&tally->by_origin, &origin, sizeof(Node *));
    return counted ? *counted : (NodeWork){0};
}

void tally_apply(const Tally *tally, int samples, Rewrite *rewrite) {
    for (int i = 0; i < rewrite->decisions.count; i++) {
        Decision *decision = &rewrite->decisions.items[i];
        if (decision->node->op && decision->node->op->work)
            decision->work = tally_of(tally, decision->node).work / samples;
    }
    rewrite->work_source = WORK_COUNTED;
    rewrite_total_work(rewrite);
}
