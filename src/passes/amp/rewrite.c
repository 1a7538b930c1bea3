/* The pass from end to end: decide, raise the opset if the decisions need it, apply, verify. */
#include "ir/link.h"
#include "passes/amp/internal.h"

static void find_ceiling(Pass *pass) {
    const PolicyRule *keep = policy_last(pass->policy, OPTION_KEEP_OPSET);
    const Node *obstacle = NULL;
    const FloatFormat *format = pass->rewrite->format;
    /* An old format has been in nearly all ops from the start, and the lower opset runs in more places. */
    if (format->first_opset < FIRST_RAISED_OPSET && graph_opset(pass->model->graph) >= format->first_opset) {
        pass->why_ceiling = arena_printf(pass->arena, "%s raises none", format->name);
        return;
    }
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
        int opset = simulate || pass->rewrite->weights_only ? first : MAX(decision->opset, first);
        if (decision->precision == PRECISION_LOW && opset > graph_opset(decision->node->graph) &&
            opset <= pass->ceiling)
            needed = MAX(needed, opset);
    }

    if (!needed && policy_last(pass->policy, OPTION_BF16_IO) && graph_opset(pass->model->graph) < first &&
        pass->ceiling >= first)
        needed = first;
    return needed ? MAX(needed, FIRST_RAISED_OPSET) : 0;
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

static void warn_of_unproven(const Pass *pass) {
    Rewrite *rewrite = pass->rewrite;
    const char *low = rewrite->format->name;
    const Decision *first = NULL;
    int products = 0, unproven = 0;
    for (int i = 0; i < rewrite->decisions.count; i++) {
        Decision *decision = &rewrite->decisions.items[i];
        decision->is_unproven &= decision_demotes(decision);
        products += decision_demotes(decision) && op_has(decision->node, OP_MATMUL_OR_CONV);
        if (!decision->is_unproven) continue;
        if (!unproven++) first = decision;
        decision->reason = arena_printf(pass->arena, "%s; nothing shows that it stays in range", decision->reason);
    }
    if (!first) return;
    const char *remedy =
        pass->policy->peaks.count ? "the samples did not reach them" : "--inputs measures their ranges";
    PUSH(pass->arena, rewrite->warnings,
         arena_printf(pass->arena,
                      "%d of the %d products in %s could not be shown not to overflow, the first being %s; "
                      "--dump marks each, and %s",
                      unproven, products, low, decision_title(first, pass->arena), remedy));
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
    warn_of_unproven(pass);
    if (rewrite->to_fp32 && !rewrite->widened)
        PUSH(pass->arena, rewrite->warnings, "the model has no 16-bit tensors to widen");
    if (!demoted && !rewrite->to_fp32)
        PUSH(pass->arena, rewrite->warnings,
             arena_printf(pass->arena, "nothing was demoted to %s: %s", rewrite->format->name,
                          why_nothing_demoted(pass)));
}

static bool standardizes(const Policy *policy) {
    return !policy_last(policy, OPTION_KEEP_OPSET) && policy_target(policy) != TYPE_F32;
}

/* Unless the policy names a format, a model keeps the 16-bit tensors that it has. */
bool amp_prepare(Model *model, const Policy *policy, int *widened, Error *error) {
    static const DType formats[] = {TYPE_BF16, TYPE_F16};
    bool weights_only = policy_last(policy, OPTION_WEIGHTS_ONLY);
    for (int i = 0; i < COUNT_OF(formats); i++) {
        bool is_other = policy_last(policy, OPTION_TO) && formats[i] != policy_target(policy);
        if ((is_other || weights_only) && !model_widen(model, formats[i], widened, error)) return false;
    }
    return !standardizes(policy) || model_standardize(model, error);
}

/* Where tensors share a name, as in two branches, the larger peak holds for both. */
static void index_peaks(Pass *pass) {
    for (int i = 0; i < pass->policy->peaks.count; i++) {
        Peak *peak = &pass->policy->peaks.items[i];
        void **size = table_slot(&pass->peaks, pass->arena, peak->tensor);
        if (!*size || *(double *)*size < peak->size) *size = &peak->size;
    }
}

/* Raising the opset may add nodes, which need decisions too. */
static bool decide(Pass *pass, bool simulate) {
    for (int raised_to = 0;;) {
        arena_free(&pass->scratch);
        if (!amp_decide(pass)) return false;
        int needed = opset_needed(pass, simulate);
        if (needed <= raised_to) return true;
        if (!model_upgrade(pass->model, needed, pass->error)) return false;
        raised_to = needed;
    }
}

/* The first decisions show which products are worth it. */
static bool rescale(Pass *pass, bool simulate) {
    pass->will_rescale = true;
    if (!decide(pass, simulate)) return false;
    pass->will_rescale = false;
    return !amp_rescale(pass) || model_infer(pass->model, pass->error);
}

static bool run(Pass *pass, RewriteOptions options) {
    Model *model = pass->model;
    Rewrite *rewrite = pass->rewrite;
    pass->is_for_gradients = options.master_weights;
    rewrite->opset_before = graph_opset(model->graph);
    rewrite->weight_bytes_before = model_weight_bytes(model);
    rewrite->is_standardized = standardizes(pass->policy);
    if (!amp_prepare(model, pass->policy, &rewrite->widened, pass->error)) return false;
    find_ceiling(pass);

    rewrite->is_calibrated = amp_uses_peaks(pass->policy) && pass->policy->peaks.count;
    if (rewrite->is_calibrated) index_peaks(pass);
    /* Trained weights must be those of the model, and decisions that others follow must be for its nodes. */
    bool may_rescale = rewrite->is_calibrated && !options.master_weights && !options.decides_only;
    if ((may_rescale && !rescale(pass, options.simulate)) || !decide(pass, options.simulate)) return false;
    rewrite->opset_after = graph_opset(model->graph);
    tally(pass);
    if (options.decides_only) return true;

    (rewrite->weights_only ? amp_apply_weights_only : amp_apply)(pass, options.master_weights);
    if (amp_uses_means(pass->policy) && !options.master_weights) amp_correct(pass);
    if (options.simulate) model_simulate(model, rewrite->format->type);
    rewrite->weight_bytes_after = model_weight_bytes(model);
    return model_verify(model, pass->error) && model_infer(model, pass->error);
}

bool amp_uses_peaks(const Policy *policy) {
    const FloatFormat *format = format_of(policy_target(policy));
    return format && format_has_short_range(format) && !policy_last(policy, OPTION_WEIGHTS_ONLY);
}

bool amp_uses_means(const Policy *policy) {
    return amp_refines(policy) && !policy_lifts(policy, "bias");
}

bool amp_rewrite(Model *model, const Policy *policy, RewriteOptions options, Rewrite *rewrite, Error *error) {
    DType target = policy_target(policy);
    *rewrite = (Rewrite){
        .format = format_of(target == TYPE_F32 ? TYPE_BF16 : target),
        .to_fp32 = target == TYPE_F32,
        .weights_only = policy_last(policy, OPTION_WEIGHTS_ONLY),
    };
    if (rewrite->weights_only && rewrite->to_fp32)
        return FAIL_USAGE(error, "--weights-only stores weights in a 16-bit format, so not with --to fp32");
    if ((rewrite->weights_only || rewrite->to_fp32) && policy_last(policy, OPTION_BF16_IO))
        return FAIL_USAGE(error,
                          "16-bit inputs and outputs need 16-bit arithmetic, so neither --weights-only nor --to fp32");

    Pass pass = {.model = model, .policy = policy, .rewrite = rewrite, .arena = &rewrite->arena, .error = error};
    bool ok = run(&pass, options);
    arena_free(&pass.scratch);
    return ok;
}

void rewrite_free(Rewrite *rewrite) {
    arena_free(&rewrite->arena);
    *rewrite = (Rewrite){0};
}
