/* The names in a policy: which tensors, nodes, scopes and op types they stand for. */
#include "base/text.h"
#include "passes/amp/internal.h"

#include <fnmatch.h>

typedef struct {
    Pass *pass;
    Arena *scratch;
    Decision *decisions;
    int count;
    Requests *requests;
} Matcher;

static bool matches_nothing(const Matcher *matcher, const PolicyRule *rule, const char *what, const Nearest *nearest) {
    return FAIL_USAGE(matcher->pass->error, "%s matches no %s%s", policy_rule_text(rule, matcher->scratch), what,
                      nearest_hint(nearest, matcher->scratch));
}

static bool name_matches(const char *pattern, bool exact, const char *name) {
    return exact ? !strcmp(pattern, name) : !fnmatch(pattern, name, 0);
}

/* Marks the names that are the rule's value or, if none is, those that it matches as a glob. NULL if there are none. */
static const bool *match_names(const Matcher *matcher, const PolicyRule *rule, const Strings *names, const char *what) {
    bool *matched = NEW_ARRAY(matcher->scratch, bool, names->count), exact = strings_contain(names, rule->value),
         any = false;
    for (int i = 0; i < names->count; i++) {
        matched[i] = name_matches(rule->value, exact, names->items[i]);
        any |= matched[i];
    }

    if (any) return matched;
    Nearest nearest = {.wanted = rule->value};
    for (int i = 0; i < names->count; i++) nearest_offer(&nearest, names->items[i]);
    matches_nothing(matcher, rule, what, &nearest);
    return NULL;
}

static const bool *match_values(const Matcher *matcher, const PolicyRule *rule, const Values *values,
                                const char *what) {
    Strings names = {0};
    for (int i = 0; i < values->count; i++) PUSH(matcher->scratch, names, values->items[i]->name);
    return match_names(matcher, rule, &names, what);
}

static void pin(const Matcher *matcher, const Node *node, const PolicyRule *rule, const char *tensor) {
    Requests *requests = &matcher->requests[node->id];
    if (requests->pinned) return;
    requests->pinned = rule;
    requests->pinned_tensor = tensor;
}

static bool match_tensors(const Matcher *matcher, const PolicyRule *rule) {
    const Values *values = &matcher->pass->values;
    const bool *matched = match_values(matcher, rule, values, "tensor");
    if (!matched) return false;
    bool *named = NEW_ARRAY(matcher->scratch, bool, matcher->pass->model->value_count);
    for (int i = 0; i < values->count; i++) named[values->items[i]->id] = matched[i];

    /* A weight's name also stands for the Identities of it. */
    for (int i = 0; i < values->count; i++) {
        Value *value = values->items[i];
        const Value *match = matched[i] ? value : value_source_weight(value);
        if (!match || !named[match->id]) continue;
        if (value->producer) pin(matcher, value->producer, rule, match->name);
        EACH_USE (use, value) pin(matcher, use->node, rule, match->name);
    }
    return true;
}

static bool match_io(const Matcher *matcher, const PolicyRule *rule) {
    const Graph *graph = matcher->pass->model->graph;
    Values ends = node_operands(graph->sink, matcher->scratch);
    for (int i = 0; i < graph->inputs.count; i++) PUSH(matcher->scratch, ends, graph->inputs.items[i]);
    const bool *matched = match_values(matcher, rule, &ends, "input or output");
    if (!matched) return false;

    for (int i = 0; i < ends.count; i++) {
        Value *end = ends.items[i];
        if (matched[i] && end->type == TYPE_F32 && !end->constant && !value_source_weight(end))
            matcher->pass->rewrite->low_io[end->id] = true;
    }
    return true;
}

/* The labels are those of the nodes, and then those of the foreign nodes that they stand for. */
static bool match_nodes(const Matcher *matcher, const PolicyRule *rule, const Strings *labels) {
    const bool *matched = match_names(matcher, rule, labels, "node");
    if (!matched) return false;

    for (int i = 0; i < matcher->count; i++) {
        const Node *node = matcher->decisions[i].node;
        if (!matched[i] && !matched[matcher->count + i]) continue;
        if (rule->option == OPTION_FP32_NODES)
            pin(matcher, node, rule, NULL);
        else
            matcher->requests[node->id].listed = rule;
    }
    return true;
}

/* What a scope answers to: each run of its components, joined by slashes or, as PyTorch does, by dots. */
static Strings names_of_scope(const char *scope, Arena *arena) {
    Strings parts = {0}, names = {0};
    text_split(arena, scope, "/", &parts);
    parts.count = MIN(parts.count, MAX_SCOPE_DEPTH);
    for (int first = 0; first < parts.count; first++) {
        for (int count = 1; first + count <= parts.count; count++) {
            Strings run = {.items = parts.items + first, .count = count};
            PUSH(arena, names, text_join(arena, &run, "/"));
            PUSH(arena, names, text_join(arena, &run, "."));
        }
    }
    return names;
}

static bool scope_matches(const char *pattern, bool exact, const char *scope) {
    Arena arena = {0};
    Strings names = names_of_scope(scope, &arena);
    bool matches = false;
    for (int i = 0; i < names.count; i++) matches |= name_matches(pattern, exact, names.items[i]);
    arena_free(&arena);
    return matches;
}

/* False if no node lies in a matching scope. */
static bool mark_scopes(const Matcher *matcher, const PolicyRule *rule, const char *pattern, bool exact) {
    Table verdicts = {0};
    bool any = false;
    for (int i = 0; i < matcher->count; i++) {
        const Decision *decision = &matcher->decisions[i];
        bool **verdict = (bool **)table_slot(&verdicts, matcher->scratch, decision->scope);
        if (!*verdict) {
            *verdict = NEW(matcher->scratch, bool);
            **verdict = scope_matches(pattern, exact, decision->scope);
        }
        if (!**verdict) continue;

        any = true;
        if (rule->option == OPTION_GUARD)
            matcher->requests[decision->node->id].guarded = true;
        else
            pin(matcher, decision->node, rule, NULL);
    }
    return any;
}

static Nearest nearest_scope(const Matcher *matcher, const char *pattern) {
    Nearest nearest = {.wanted = pattern};
    Table seen = {0};
    for (int i = 0; i < matcher->count; i++) {
        void **slot = table_slot(&seen, matcher->scratch, matcher->decisions[i].scope);
        if (*slot) continue;
        *slot = &matcher->decisions[i];
        Strings names = names_of_scope(matcher->decisions[i].scope, matcher->scratch);
        for (int j = 0; j < names.count; j++) nearest_offer(&nearest, names.items[j]);
    }
    return nearest;
}

static bool match_scopes(const Matcher *matcher, const PolicyRule *rule) {
    Strings parts = {0};
    text_split(matcher->scratch, rule->value, "/", &parts);
    const char *pattern = text_join(matcher->scratch, &parts, "/");
    if (mark_scopes(matcher, rule, pattern, true) || mark_scopes(matcher, rule, pattern, false)) return true;

    Nearest nearest = nearest_scope(matcher, pattern);
    return matches_nothing(matcher, rule, nearest.best ? "scope" : "scope: the model has none", &nearest);
}

static bool match_op_types(const Matcher *matcher, const PolicyRule *rule, Table *lists) {
    Nearest nearest;
    Strings types = amp_op_types_named(matcher->pass, rule->value, &nearest);
    if (!types.count) return matches_nothing(matcher, rule, "standard op, and none in the model", &nearest);

    for (int i = 0; i < types.count; i++) {
        const PolicyRule **listed = (const PolicyRule **)table_slot(lists, matcher->scratch, types.items[i]);
        if (*listed && (*listed)->option != rule->option)
            return FAIL_USAGE(matcher->pass->error, "%s is on both lists: %s and %s", types.items[i],
                              policy_rule_text(*listed, matcher->scratch), policy_rule_text(rule, matcher->scratch));
        *listed = rule;
    }
    return true;
}

/* Hands a node's requests down to the nodes inside it. A function is guarded only if all its calls are. */
static void hand_down(const Matcher *matcher, const Graph *graph, Requests outer, bool *called_unguarded) {
    EACH_NODE (node, graph) {
        Requests *own = &matcher->requests[node->id];
        if (outer.pinned && !outer.pinned_tensor) pin(matcher, node, outer.pinned, NULL);
        Requests inherited = *own;
        inherited.guarded |= outer.guarded;
        called_unguarded[node->id] |= !inherited.guarded;
        EACH_BODY (body, node) hand_down(matcher, body, inherited, called_unguarded);
        if (node->callee) hand_down(matcher, node->callee->body, inherited, called_unguarded);
    }
}

static bool match_rule(const Matcher *matcher, const PolicyRule *rule, const Strings *labels, Table *lists) {
    switch (rule->option) {
    case OPTION_BF16_OPS:
    case OPTION_FP32_OPS: return match_op_types(matcher, rule, lists);
    case OPTION_FP32_VARS: return match_tensors(matcher, rule);
    case OPTION_FP32_NODES:
    case OPTION_BF16_NODES: return match_nodes(matcher, rule, labels);
    case OPTION_GUARD:
    case OPTION_FP32_SCOPE: return match_scopes(matcher, rule);
    case OPTION_BF16_IO: return match_io(matcher, rule);
    default: return true;
    }
}

static Strings list_labels(const Matcher *matcher) {
    Strings labels = {0};
    for (int i = 0; i < matcher->count; i++) PUSH(matcher->scratch, labels, matcher->decisions[i].label);
    for (int i = 0; i < matcher->count; i++) {
        const Replacement *replacement = matcher->decisions[i].node->replacement;
        PUSH(matcher->scratch, labels, replacement ? replacement->label : matcher->decisions[i].label);
    }
    return labels;
}

bool amp_match(Pass *pass, Requests **requests, bool *has_guards) {
    Rewrite *rewrite = pass->rewrite;
    Matcher matcher = {.pass = pass,
                       .scratch = &pass->scratch,
                       .decisions = rewrite->decisions.items,
                       .count = rewrite->decisions.count};
    *requests = matcher.requests = NEW_ARRAY(matcher.scratch, Requests, pass->model->node_count);
    *has_guards = policy_last(pass->policy, OPTION_GUARD);
    rewrite->low_io = NEW_ARRAY(pass->arena, bool, pass->model->value_count);
    bool own_guards = !policy_last(pass->policy, OPTION_IGNORE_GUARDS);
    Strings labels = list_labels(&matcher);
    Table lists = {0};

    for (int i = 0; i < matcher.count; i++) {
        const Node *node = matcher.decisions[i].node;

        if (!own_guards || !node->guard_levels) continue;
        matcher.requests[node->id].guarded = true;
        *has_guards = true;
    }

    for (int i = 0; i < pass->policy->rules.count; i++)
        if (!match_rule(&matcher, &pass->policy->rules.items[i], &labels, &lists)) return false;
    bool *unguarded = NEW_ARRAY(matcher.scratch, bool, pass->model->node_count);
    hand_down(&matcher, pass->model->graph, (Requests){0}, unguarded);
    for (int i = 0; i < matcher.count; i++) {
        const Node *node = matcher.decisions[i].node;
        Requests *own = &matcher.requests[node->id];
        own->guarded = !unguarded[node->id];
        if (!own->listed && node->replacement) own->listed = table_get(&lists, node->replacement->type);
        if (!own->listed) own->listed = table_get(&lists, node->type);
    }
    return true;
}
