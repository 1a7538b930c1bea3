/* The order of precedence. Needs: an inferred model, which it does not change. Guarantees: a decision for every node.
 */
#include "passes/amp/facts.h"

/* Counts the nodes for which one rule of the policy earns one kind of warning. */
typedef struct {
    const Decision *first;
    const char *detail;
    int count;
} Complaint;

typedef struct {
    Pass *pass;
    Requests *requests;
    bool has_guards;
    const char *list_reasons[PRECISION_COUNT];
    Complaint *refused, *overriding; /* by the rule's place in the policy */
} Decider;

static void complain(const Decider *decider, Complaint *complaints, const PolicyRule *rule, const Decision *decision,
                     const char *detail) {
    Complaint *complaint = &complaints[rule - decider->pass->policy->rules.items];
    if (!complaint->count++) *complaint = (Complaint){decision, detail, 1};
}

static void warn(const Pass *pass, const Complaint *complaints, const char *verb) {
    for (int i = 0; i < pass->policy->rules.count; i++) {
        const Complaint *complaint = &complaints[i];
        if (!complaint->count) continue;
        const char *others =
            complaint->count > 1 ? arena_printf(pass->arena, " and %d more", complaint->count - 1) : "";
        PUSH(pass->arena, pass->rewrite->warnings,
             arena_printf(pass->arena, "%s %s %s%s: %s", policy_rule_text(&pass->policy->rules.items[i], pass->arena),
                          verb, decision_title(complaint->first, pass->arena), others, complaint->detail));
    }
}

static void set_decision(Decision *decision, Precision precision, Rule rule, const char *reason) {
    decision->precision = precision;
    decision->rule = rule;
    decision->reason = reason;
}

static void decide_by_default_list(const Decider *decider, Decision *decision) {
    const Policy *policy = decider->pass->policy;
    const OpDef *op = decision->node->op;
    AmpList list = AMP_FP32;
    if (op) list = policy_chooses(policy, OPTION_PRESET, "paddle") ? op->paddle : op->amp;
    if (policy_chooses(policy, OPTION_PRESET, "pure")) list = AMP_LOW;

    Precision precision = list == AMP_LOW ? PRECISION_LOW : PRECISION_FP32;
    if (list == AMP_GRAY)
        set_decision(decision, PRECISION_GRAY, RULE_GRAY, NULL);
    else
        set_decision(decision, precision, RULE_DEFAULT_LIST, decider->list_reasons[precision]);
}

static const char *name_list(const Pass *pass, Precision precision) {
    const PolicyRule *preset = policy_last(pass->policy, OPTION_PRESET);
    const char *name = precision_name(pass->rewrite, precision);
    if (!preset || !strcmp(preset->value, "default") || !strcmp(preset->value, "plain"))
        return arena_printf(pass->arena, "on the default %s list", name);
    return arena_printf(pass->arena, "on the %s preset's %s list", preset->value, name);
}

static const char *describe_pin(const Requests *requests, Arena *arena) {
    const char *rule = policy_rule_text(requests->pinned, arena);
    return requests->pinned_tensor ? arena_printf(arena, "tensor \"%s\" matches %s", requests->pinned_tensor, rule)
                                   : rule;
}

/* A list of ops is no wish for those of its nodes that hold no floats; a node's name is. */
static void complain_if_refused(const Decider *decider, const PolicyRule *listed, const Decision *decision) {
    if (!listed || listed->option == OPTION_FP32_OPS) return;
    bool named = listed->option == OPTION_BF16_NODES;
    if (decision->precision == PRECISION_FP32 || (named && decision->precision == PRECISION_OTHER))
        complain(decider, decider->refused, listed, decision, decision->reason);
}

static void decide_by_user_list(const Decider *decider, const PolicyRule *listed, Decision *decision) {
    Precision precision = listed->option == OPTION_FP32_OPS ? PRECISION_FP32 : PRECISION_LOW;
    set_decision(decision, precision, RULE_USER_LIST, policy_rule_text(listed, decider->pass->arena));
}

static void decide_node(const Decider *decider, Decision *decision) {
    const Pass *pass = decider->pass;
    const Requests *requests = &decider->requests[decision->node->id];
    amp_check_legality(pass, decision);
    if (!decision->schema) {
        complain_if_refused(decider, requests->listed, decision);
    } else if (pass->rewrite->to_fp32) {
        set_decision(decision, PRECISION_FP32, RULE_NAME, "--to fp32");
    } else if (decision->node->ruling) {
        set_decision(decision, decision->node->ruling->precision, RULE_NAME, decision->node->ruling->reason);
    } else if (requests->pinned) {
        set_decision(decision, PRECISION_FP32, RULE_NAME, describe_pin(requests, pass->arena));
    } else if (decider->has_guards && !requests->guarded) {
        set_decision(decision, PRECISION_FP32, RULE_GUARD, "outside every guard");
    } else if (requests->listed) {
        decide_by_user_list(decider, requests->listed, decision);
    } else {
        decide_by_default_list(decider, decision);
    }
}

/* A protection overrules the default lists, and yields to the user's. */
static void apply_protection(const Decider *decider, const Protection *protection, Decision *decision) {
    if (decision->rule == RULE_USER_LIST && decision->precision == PRECISION_LOW)
        complain(decider, decider->overriding, decider->requests[decision->node->id].listed, decision,
                 protection->reason);
    if (decision->rule != RULE_DEFAULT_LIST && decision->rule != RULE_GRAY) return;

    set_decision(decision, PRECISION_FP32, RULE_PROTECTION, protection->reason);
    decision->protection = protection->name;
    if (protection->anchor != decision->node)
        decision->because = decision_of(decider->pass->rewrite, protection->anchor);
}

/* Whether the node looks up rows of a weight so large that its bytes matter, and that could go wholly to the low
 * format. */
static bool looks_up_large_table(const Rewrite *rewrite, const Node *node) {
    enum { LEAST_ELEMENTS = 1 << 18, LEAST_WIDTH = 16 }; /* a megabyte; and embeddings, not coordinates or ids */
    const Value *table = op_has(node, OP_LOOKS_UP) ? value_source_weight(node->inputs[0]) : NULL;
    if (!table || table->shape.rank != 2 || table->shape.dims[1] < LEAST_WIDTH ||
        shape_count(&table->shape) < LEAST_ELEMENTS)
        return false;
    EACH_USE (use, table) {
        const Decision *reader = decision_of(rewrite, use->node);
        if (!use_ignores_precision(use) && (!reader || reader->precision == PRECISION_FP32)) return false;
    }
    return true;
}

static void demote_tables(Rewrite *rewrite) {
    bool has_product = false;
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        has_product |= decision_demotes(decision) && op_has(decision->node, OP_MATMUL_OR_CONV);
    }
    if (!has_product) return;

    for (int i = 0; i < rewrite->decisions.count; i++) {
        Decision *decision = &rewrite->decisions.items[i];
        decision->is_table = decision->rule == RULE_GRAY && looks_up_large_table(rewrite, decision->node);
        if (decision->is_table)
            set_decision(decision, PRECISION_LOW, RULE_DEFAULT_LIST,
                         arena_printf(&rewrite->arena, "a large table is stored in %s", rewrite->format->name));
    }
}

static void open_decisions(Pass *pass) {
    Rewrite *rewrite = pass->rewrite;
    Nodes nodes = model_nodes(pass->model, &pass->scratch);
    pass->values = model_values(pass->model, &pass->scratch);
    rewrite->warnings.count = 0;
    rewrite->node_ids = pass->model->node_count;
    rewrite->by_node = NEW_ARRAY(pass->arena, Decision *, rewrite->node_ids);
    rewrite->decisions.items = NEW_ARRAY(pass->arena, Decision, nodes.count);
    rewrite->decisions.count = nodes.count;

    for (int i = 0; i < nodes.count; i++) {
        Node *node = nodes.items[i];
        rewrite->decisions.items[i] = (Decision){node, node_label(node), node_scope(node, pass->arena)};
        rewrite->by_node[node->id] = &rewrite->decisions.items[i];
    }
    amp_estimate_work(pass);
}

static void explain_replacements(const Pass *pass) {
    for (int i = 0; i < pass->rewrite->decisions.count; i++) {
        Decision *decision = &pass->rewrite->decisions.items[i];
        const Replacement *replacement = decision->node->replacement;
        if (replacement)
            decision->reason = arena_printf(pass->arena, "%s; it %s", decision->reason, replacement->reason);
    }
}

bool amp_decide(Pass *pass) {
    Decider decider = {pass};
    decider.list_reasons[PRECISION_FP32] = name_list(pass, PRECISION_FP32);
    decider.list_reasons[PRECISION_LOW] = name_list(pass, PRECISION_LOW);
    open_decisions(pass);
    if (!amp_match(pass, &decider.requests, &decider.has_guards)) return false;

    decider.refused = NEW_ARRAY(&pass->scratch, Complaint, pass->policy->rules.count);
    decider.overriding = NEW_ARRAY(&pass->scratch, Complaint, pass->policy->rules.count);
    for (int i = 0; i < pass->rewrite->decisions.count; i++) decide_node(&decider, &pass->rewrite->decisions.items[i]);
    demote_tables(pass->rewrite);

    Facts *facts = NEW(&pass->scratch, Facts);
    facts_find(facts, pass, &pass->scratch);
    pass->facts = facts;
    const Protection *protections = amp_protect(pass, facts);
    for (int i = 0; i < pass->rewrite->decisions.count; i++) {
        Decision *decision = &pass->rewrite->decisions.items[i];
        if (protections[decision->node->id].name)
            apply_protection(&decider, &protections[decision->node->id], decision);
    }

    warn(pass, decider.refused, "cannot demote");
    warn(pass, decider.overriding, "overrides the protection of");
    amp_place_gray(pass);
    if (amp_refines(pass->policy)) amp_spare(pass);
    if (pass->rewrite->weights_only) amp_decide_weights_only(pass);
    explain_replacements(pass);
    return true;
}
