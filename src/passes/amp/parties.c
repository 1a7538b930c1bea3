/* Listing the parties to a tensor. */
#include "passes/amp/parties.h"

void parties_list(Pass *pass, const Value *value, Parties *parties) {
    const Rewrite *rewrite = pass->rewrite;
    parties->count = 0;
    PUSH(&pass->scratch, *parties, (Party){decision_of(rewrite, value->producer), amp_made_in(rewrite, value)});
    EACH_USE (use, value)
        if (!use_ignores_precision(use))
            PUSH(&pass->scratch, *parties,
                 (Party){decision_of(rewrite, use->node), amp_wanted_in(rewrite, value, use)});
}
