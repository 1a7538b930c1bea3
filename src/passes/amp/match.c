/* The names in a policy: which tensors, nodes, scopes and op types they stand for. */
#include "base/text.h"
#include "passes/amp/internal.h"

#include <fnmatch.h>
#include <strings.h>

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

/* Marks the names that are the rule's value or, if none is, those that it matches as a glob. NULL if there are none. */
static const bool *match_names(const Matcher *matcher, const PolicyRule *rule, const Strings *names, const char *what) {
    bool *matched = NEW_ARRAY(matcher->scratch, bool, names->count), exact = strings_contain(names, rule->value),
         any = false;
    for (int i = 0; i < names->count; i++)
        any |= matched[i] = exact ? !strcmp(rule->value, names->items[i]) : !fnmatch(rule->value, names->items[i], 0);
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
    bool *named = NEW_ARRAY(matcher->scratch, bool, matcher->pass->model->value_count);
    for (int i = 0; matched && i < values->count; i++) named[values->items[i]->id] = matched[i];
    for (int i = 0; matched && i < values->count; i++) {
        Value *value = values->items[i], *weight = weight_behind(value);
        const Value *match = matched[i] ? value : weight && named[weight->id] ? weight : NULL;
        if (!match) continue;
        if (value->producer) pin(matcher, value->producer, rule, match->name);
        EACH_USE (use, value) pin(matcher, use->node, rule, match->name);
    }
    return matched;
}

static bool match_io(const Matcher *matcher, const PolicyRule *rule) {
    const Graph *graph = matcher->pass->model->graph;
    Values ends = node_operands(graph->sink, matcher->scratch);
    for (int i = 0; i < graph->inputs.count; i++) PUSH(matcher->scratch, ends, graph->inputs.items[i]);
    const bool *matched = match_values(matcher, rule, &ends, "input or output");
    for (int i = 0; matched && i < ends.count; i++)
        matcher->pass->rewrite->bf16_io[ends.items[i]->id] |=
            matched[i] && ends.items[i]->type == TYPE_F32 && !ends.items[i]->constant && !weight_behind(ends.items[i]);
    return matched;
}

static bool match_nodes(const Matcher *matcher, const PolicyRule *rule, const Strings *labels) {
    const bool *matched = match_names(matcher, rule, labels, "node");
    for (int i = 0; matched && i < matcher->count; i++) {
        const Node *node = matcher->decisions[i].node;
        if (matched[i] && rule->option == POLICY_FP32_NODES) pin(matcher, node, rule, NULL);
        if (matched[i] && rule->option == POLICY_BF16_NODES) matcher->requests[node->id].listed = rule;
    }
    return matched;
}

/* Whether the pattern matches any run of the path's components, joined by slashes or, as PyTorch does, by dots. */
static bool scope_matches(const char *pattern, bool exact, const char *scope, Nearest *nearest, Arena *arena) {
    Strings parts = {0};
    text_split(arena, scope, "/", &parts);
    parts.count = MIN(parts.count, MAX_SCOPE_DEPTH);
    for (int first = 0; first < parts.count; first++)
        for (int count = 1; first + count <= parts.count; count++)
            for (const char *const *joint = (const char *[]){"/", ".", NULL}; *joint; joint++) {
                const char *run = text_join(arena, &(Strings){parts.items + first, count, 0}, *joint);
                if (nearest)
                    nearest_offer(nearest, run);
                else if (exact ? !strcmp(pattern, run) : !fnmatch(pattern, run, 0))
                    return true;
            }
    return false;
}

/* Marks the nodes in matching scopes or, given `nearest`, looks for a suggestion. */
static bool mark_scopes(const Matcher *matcher, const PolicyRule *rule, const char *pattern, bool exact,
                        Nearest *nearest) {
    Table verdicts = {0};
    bool any = false;
    for (int i = 0; i < matcher->count; i++) {
        const Decision *decision = &matcher->decisions[i];
        void **verdict = table_slot(&verdicts, matcher->scratch, decision->scope);
        if (!*verdict)
            *verdict = arena_copy(matcher->scratch,
                                  &(bool){scope_matches(pattern, exact, decision->scope, nearest, matcher->scratch)},
                                  sizeof(bool));
        if (!*(bool *)*verdict) continue;
        any = true;
        if (rule->option == POLICY_GUARD)
            matcher->requests[decision->node->id].guarded = true;
        else
            pin(matcher, decision->node, rule, NULL);
    }
    return any;
}

static bool match_scopes(const Matcher *matcher, const PolicyRule *rule) {
    Strings parts = {0};
    text_split(matcher->scratch, rule->value, "/", &parts);
    const char *pattern = text_join(matcher->scratch, &parts, "/");
    Nearest nearest = {.wanted = pattern};
    return mark_scopes(matcher, rule, pattern, true, NULL) || mark_scopes(matcher, rule, pattern, false, NULL) ||
           mark_scopes(matcher, rule, pattern, true, &nearest) ||
           matches_nothing(matcher, rule, nearest.best ? "scope" : "scope: the model has none", &nearest);
}

/* Paddle's names that are also ONNX's for something else, or that cover a second op. NULL for any other. */
static const char *meaning_in_paddle(const char *name) {
    static const Property meanings[] = {
        {"mul", "MatMul Gemm"}, {"matmul", "MatMul Gemm"}, {"matmul_v2", "MatMul Gemm"},
        {"mean", "ReduceMean"}, {"max", "ReduceMax"},      {"min", "ReduceMin"},
    };
    for (int i = 0; i < COUNT_OF(meanings); i++)
        if (!strcmp(name, meanings[i].key)) return meanings[i].value;
    return NULL;
}

/* ONNX's names come before other frameworks', except under the paddle preset. */
static bool op_types_named(const Matcher *matcher, const PolicyRule *rule, Strings *types) {
    Arena *scratch = matcher->scratch;
    if (policy_chooses(matcher->pass->policy, POLICY_PRESET, "paddle") && meaning_in_paddle(rule->value)) {
        text_split(scratch, meaning_in_paddle(rule->value), " ", types);
        return true;
    }
    Strings known = {0};
    for (int i = 0; schema_at(i); i++)
        if (!i || strcmp(schema_at(i)->name, schema_at(i - 1)->name) != 0) PUSH(scratch, known, schema_at(i)->name);
    for (int i = 0; i < matcher->count; i++)
        if (!matcher->decisions[i].node->op) PUSH(scratch, known, matcher->decisions[i].node->type);
    for (int i = 0; i < known.count; i++)
        if (!strcasecmp(known.items[i], rule->value) && !strings_contain(types, known.items[i]))
            PUSH(scratch, *types, known.items[i]);
    const char *word = arena_printf(scratch, " %s ", rule->value);
    for (int i = 0, by_name = types->count; !by_name && op_at(i); i++)
        if (op_at(i)->aliases && strcasestr(arena_printf(scratch, " %s ", op_at(i)->aliases), word))
            PUSH(scratch, *types, op_at(i)->name);
    /* The other frameworks write reduce_mean and leaky_relu for ReduceMean and LeakyRelu. */
    Strings words = {0};
    text_split(scratch, rule->value, "_", &words);
    Nearest nearest = {.wanted = text_join(scratch, &words, "")};
    for (int i = 0; !types->count && i < known.count; i++) nearest_offer(&nearest, known.items[i]);
    if (nearest.best && !strcasecmp(nearest.best, nearest.wanted)) PUSH(scratch, *types, nearest.best);
    return types->count || matches_nothing(matcher, rule, "standard op, and none in the model", &nearest);
}

static bool match_op_types(const Matcher *matcher, const PolicyRule *rule, Table *lists) {
    Strings types = {0};
    if (!op_types_named(matcher, rule, &types)) return false;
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
    case POLICY_BF16_OPS:
    case POLICY_FP32_OPS: return match_op_types(matcher, rule, lists);
    case POLICY_FP32_VARS: return match_tensors(matcher, rule);
    case POLICY_FP32_NODES:
    case POLICY_BF16_NODES: return match_nodes(matcher, rule, labels);
    case POLICY_GUARD:
    case POLICY_FP32_SCOPE: return match_scopes(matcher, rule);
    case POLICY_BF16_IO: return match_io(matcher, rule);
    default: return true;
    }
}

bool amp_match(Pass *pass, Requests **requests, bool *has_guards) {
    Rewrite *rewrite = pass->rewrite;
    Matcher matcher = {pass, &pass->scratch, rewrite->decisions.items, rewrite->decisions.count};
    *requests = matcher.requests = NEW_ARRAY(matcher.scratch, Requests, pass->model->node_count);
    *has_guards = policy_last(pass->policy, POLICY_GUARD);
    rewrite->bf16_io = NEW_ARRAY(pass->arena, bool, pass->model->value_count);
    bool own_guards = !policy_last(pass->policy, POLICY_IGNORE_GUARDS);
    Strings labels = {0};
    Table lists = {0};
    for (int i = 0; i < matcher.count; i++) {
        const Node *node = matcher.decisions[i].node;
        PUSH(matcher.scratch, labels, matcher.decisions[i].label);
        *has_guards |= matcher.requests[node->id].guarded = own_guards && node->guard_levels;
    }
    for (int i = 0; i < pass->policy->rules.count; i++)
        if (!match_rule(&matcher, &pass->policy->rules.items[i], &labels, &lists)) return false;
    bool *unguarded = NEW_ARRAY(matcher.scratch, bool, pass->model->node_count);
    hand_down(&matcher, pass->model->graph, (Requests){0}, unguarded);
    for (int i = 0; i < matcher.count; i++) {
        const Node *node = matcher.decisions[i].node;
        Requests *own = &matcher.requests[node->id];
        own->guarded = !unguarded[node->id];
        if (!own->listed) own->listed = table_get(&lists, node->type);
    }
    return true;
}
