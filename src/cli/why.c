/* --why: the chain of reasons for one node or tensor, back to what decided. */
#include "cli/cli.h"

static void say_chain(const Decision *decision, int depth) {
    enum { DEEPEST_INDENT = 8 };
    for (; decision; decision = decision->because, depth++) {
        const char *state = decision->precision ? precision_name(decision->precision) : "left as it is";
        say("%*s%s \"%s\" is %s: %s", 2 * MIN(depth, DEEPEST_INDENT), "", decision->node->type, decision->label, state,
            decision->reason);
        /* A protection names its anchor, whose own precision has nothing to do with it. */
        if (decision->rule != RULE_GRAY) return;
    }
}

static bool explain_tensor(Job *job, const char *name, const Values *values) {
    const Rewrite *rewrite = &job->rewrite;
    bool found = false;
    for (int i = 0; i < values->count; i++) {
        const Value *value = values->items[i];
        if (strcmp(value->name, name) != 0) continue;
        found = true;
        const Decision *maker = decision_of(rewrite, value->producer);
        say("tensor \"%s\" is %s, %s", name, value->type == TYPE_F32 ? "fp32" : dtype_name(value->type),
            value->is_input   ? "an input of its graph"
            : value->constant ? "a constant"
            : maker           ? "made by:"
                              : "made by a cast");
        if (!value->constant) say_chain(maker, 1);
    }
    for (int i = 0; i < rewrite->casts.count; i++) {
        const Cast *cast = &rewrite->casts.items[i];
        if (strcmp(cast->tensor, name) != 0 && strcmp(cast->result, name) != 0) continue;
        found = true;
        say_cast(cast, &job->arena);
        if (!strcmp(cast->result, name)) say_chain(cast->producer, 1);
        if (cast->readers.count) say_chain(cast->readers.items[0], 1);
    }
    return found;
}

bool print_why(Job *job, const char *name) {
    const Rewrite *rewrite = &job->rewrite;
    Values values = model_values(job->model, &job->arena);
    Nearest nearest = {.wanted = name};
    bool found = false;
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        /* A node without a name goes by its result's, which is explained below. */
        if (strcmp(decision->label, name) != 0 || (!*decision->node->name && decision->node->graph)) continue;
        found = true;
        say_chain(decision, 0);
    }
    if (explain_tensor(job, name, &values) || found) return true;
    for (int i = 0; i < rewrite->decisions.count; i++) nearest_offer(&nearest, rewrite->decisions.items[i].label);
    for (int i = 0; i < values.count; i++) nearest_offer(&nearest, values.items[i]->name);
    return FAIL_USAGE(&job->error, "--why: no node or tensor is named \"%s\"%s", name,
                      nearest_hint(&nearest, &job->arena));
}
