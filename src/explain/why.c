/* The chain of reasons for one node or tensor, back to what decided. */
#include "explain/explain.h"

static void print_chain(const Explainer *explainer, const Decision *decision, int depth) {
    FILE *out = explainer->out;
    enum { DEEPEST_INDENT = 8 };
    for (; decision; decision = decision->because, depth++) {
        const char *state =
            decision->precision ? precision_name(explainer->rewrite, decision->precision) : "left as it is";
        document_line(out, "%*s%s \"%s\" is %s: %s", 2 * MIN(depth, DEEPEST_INDENT), "", decision->node->type,
                      decision->label, state, decision->reason);
        /* A protection names its anchor, whose own precision has nothing to do with it. */
        if (decision->rule != RULE_GRAY) return;
    }
}

static const char *origin_of(const Value *value, const Decision *maker) {
    if (value->is_input) return "an input of its graph";
    if (value->constant) return "a constant";
    return maker ? "made by:" : "made by a cast";
}

static bool explain_tensor(const Explainer *explainer, const char *name, const Values *values) {
    const Rewrite *rewrite = explainer->rewrite;
    FILE *out = explainer->out;
    bool found = false;
    for (int i = 0; i < values->count; i++) {
        const Value *value = values->items[i];
        if (strcmp(value->name, name) != 0) continue;
        found = true;
        const Decision *maker = decision_of(rewrite, value->producer);
        document_line(out, "tensor \"%s\" is %s, %s", name, value->type == TYPE_F32 ? "fp32" : dtype_name(value->type),
                      origin_of(value, maker));
        if (!value->constant) print_chain(explainer, maker, 1);
    }

    for (int i = 0; i < rewrite->casts.count; i++) {
        const Cast *cast = &rewrite->casts.items[i];
        if (strcmp(cast->tensor, name) != 0 && strcmp(cast->result, name) != 0) continue;
        found = true;
        explain_cast(explainer, cast);
        if (!strcmp(cast->result, name)) print_chain(explainer, cast->producer, 1);
        if (cast->readers.count) print_chain(explainer, cast->readers.items[0], 1);
    }
    return found;
}

bool explain_why(const Explainer *explainer, const char *name) {
    const Rewrite *rewrite = explainer->rewrite;
    Values values = model_values(explainer->model, explainer->arena);
    Nearest nearest = {.wanted = name};
    bool found = false;

    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        /* A node without a name goes by its result's, which is explained below. */
        if (strcmp(decision->label, name) != 0 || (!*decision->node->name && decision->node->graph)) continue;
        found = true;
        print_chain(explainer, decision, 0);
    }

    if (explain_tensor(explainer, name, &values) || found) return true;
    for (int i = 0; i < rewrite->decisions.count; i++) nearest_offer(&nearest, rewrite->decisions.items[i].label);
    for (int i = 0; i < values.count; i++) nearest_offer(&nearest, values.items[i]->name);
    return FAIL_USAGE(explainer->error, "--why: no node or tensor is named \"%s\"%s", name,
                      nearest_hint(&nearest, explainer->arena));
}
