/* The pass from end to end: decide, raise the opset if the decisions need it, apply, verify. */
#include "ir/link.h"
#include "passes/amp/internal.h"

static void find_ceiling(Pass *pass) {
    const PolicyRule *keep = policy_last(pass->policy, OPTION_KEEP_OPSET);
    const Node *obstacle = NULL;
    pass->ceiling = keep ? 0 : model_upgrade_limit(pass->model, HIGHEST_RAISED_OPSET, &obstacle);
    if (keep) pass->why_ceiling = arena_printf(pass->arena, "%s holds it", policy_rule_text(keep, pass->arena));
    if (obstacle)
        pass->why_ceiling = arena_printf(pass->arena, "%s \"%s\" cannot be raised past %d", obstacle->type,
                                         node_label(obstacle), pass->ceiling);
}

/* 0 if every demoted node has the opset that it needs. */
static int opset_needed(const Pass *pass, bool simulate) {
    int needed = 0, first = pass->rewrite->format->first_opset;
    for (int i = 0; i < pass->rewrite->decisions.count; i++) {
        const Decision *decision = &pass->rewrite->decisions.items[i];
        int opset = simulate ? first : decision->opset;
        if (decision->precision == PRECISION_LOW && opset > graph_opset(decision->node->graph) &&
            opset <= pass->ceiling)
            needed = MAX(needed, opset);
    }

    if (!needed && policy_last(pass->policy, OPTION_BF16_IO) && graph_opset(pass->model->graph) < first &&
        pass->ceiling >= first)
        needed = first;
    return needed;
}

static const char *why_nothing_demoted(const Pass *pass) {
    const Decision *heaviest = NULL;
    for (int i = 0; i < pass->rewrite->decisions.count; i++) {
        const Decision *decision = &pass->rewrite->decisions.items[i];
        if (op_has(decision->node, OP_MATMUL_OR_CONV) && (!heaviest || decision->work > heaviest->work))
            heaviest = decision;
    }
    if (!heaviest) return "the model has no convolution or matrix product, and no other op was asked for";
    if (heaviest->precision == PRECISION_LOW)
        return arena_printf(pass->arena, "the model is in %s already", pass->rewrite->format->name);
    return arena_printf(pass->arena, "the heaviest node, %s, stays as it is: %s", decision_title(heaviest, pass->arena),
                        heaviest->reason);
}

static void tally(const Pass *pass) {
    Rewrite *rewrite = pass->rewrite;
    bool demoted = false;
    for (int i = 0; i < rewrite->decisions.count; i++) demoted |= decision_demotes(&rewrite->decisions.items[i]);
    rewrite_total_work(rewrite);

    if (rewrite->opset_before > NEWEST_OPSET)
        PUSH(pass->arena, rewrite->warnings,
             arena_printf(pass->arena, "opset %d is newer than this release; its ops are taken as they are in opset %d",
                          rewrite->opset_before, NEWEST_OPSET));
    if (!demoted)
        PUSH(pass->arena, rewrite->warnings,
             arena_printf(pass->arena, "nothing was demoted to %s: %s", rewrite->format->name,
                          why_nothing_demoted(pass)));
}

static bool run(Pass *pass, RewriteOptions options) {
    Model *model = pass->model;
    Rewrite *rewrite = pass->rewrite;
    rewrite->opset_before = graph_opset(model->graph);
    rewrite->weight_bytes_before = model_weight_bytes(model);
    rewrite->is_standardized = !policy_last(pass->policy, OPTION_KEEP_OPSET);
    if (rewrite->is_standardized && !model_standardize(model, pass->error)) return false;
    find_ceiling(pass);

    /* Raising the opset may add nodes, which need decisions too. */
    for (int raised_to = 0;;) {
        arena_free(&pass->scratch);
        if (!amp_decide(pass)) return false;
        int needed = opset_needed(pass, options.simulate);
        if (needed <= raised_to) break;
        if (!model_upgrade(model, needed, pass->error)) return false;
        raised_to = needed;
    }

    rewrite->opset_after = graph_opset(model->graph);
    tally(pass);
    if (options.decides_only) return true;
    amp_apply(pass, options.master_weights);
    if (options.simulate) model_simulate(model, rewrite->format->type);
    rewrite->weight_bytes_after = model_weight_bytes(model);
    return model_verify(model, pass->error) && model_infer(model, pass->error);
}

bool amp_rewrite(Model *model, const Policy *policy, RewriteOptions options, Rewrite *rewrite, Error *error) {
    *rewrite = (Rewrite){.format = format_of(TYPE_BF16)};
    Pass pass = {.model = model, .policy = policy, .rewrite = rewrite, .arena = &rewrite->arena, .error = error};
    bool ok = run(&pass, options);
    arena_free(&pass.scratch);
    return ok;
}

void rewrite_free(Rewrite *rewrite) {
    arena_free(&rewrite->arena);
    *rewrite = (Rewrite){0};
}
