/* Where the gray nodes go: by a minimum cut, or by Paddle's rule of following the producers.
 *
 * A tensor costs one cast exactly when its producer and its readers are not all in one precision. So it is a hyperedge
 * over them, and the cheapest placement is the minimum cut between the nodes fixed in bf16 and those fixed in fp32. */
#include "passes/amp/mincut.h"
#include "passes/amp/parties.h"

static bool has_party_in(const Parties *parties, Precision precision) {
    for (int i = 0; i < parties->count; i++)
        if (parties->items[i].precision == precision) return true;
    return false;
}

static bool is_mixed(const Parties *parties) {
    return has_party_in(parties, PRECISION_FP32) && has_party_in(parties, PRECISION_LOW);
}

static CastTotal total_casts(Pass *pass, const double *sizes) {
    CastTotal total = {0};
    Parties parties = {0};
    for (int i = 0; i < pass->values.count; i++) {
        Value *value = pass->values.items[i];
        if (!value_may_need_cast(value)) continue;
        parties_list(pass, value, &parties);
        if (is_mixed(&parties)) total = (CastTotal){total.count + 1, total.bytes + sizes[value->id]};
    }
    return total;
}

/* Inputs, weights and gray nodes that nothing voted for do not vote. */
static void follow_producers(Pass *pass, Decision *decision, bool explain) {
    const Node *node = decision->node;
    Precision verdict = PRECISION_OTHER;
    for (int slot = 0; slot < node->input_count; slot++) {
        Value *operand = node->inputs[slot];
        if (!operand || !value_may_need_cast(operand) || !decision_covers_input(decision, slot)) continue;
        const Decision *voter = decision_of(pass->rewrite, operand->producer);
        if (!voter || (voter->rule == RULE_GRAY && !voter->because)) continue;
        if (amp_made_in(pass->rewrite, operand) == verdict) continue;
        verdict = amp_made_in(pass->rewrite, operand);
        decision->because = voter;
        if (verdict == PRECISION_FP32) break;
    }

    decision->precision = verdict ? verdict : PRECISION_FP32;
    if (explain)
        decision->reason =
            verdict ? arena_printf(pass->arena, "gray op, follows %s", decision_title(decision->because, pass->arena))
                    : "gray op, with no producer to follow";
}

/* The network's vertices are the source, which is bf16, the sink, which is fp32, and then the nodes. */
static int vertex_of(const Rewrite *rewrite, const Decision *decision) {
    return FIRST_FREE_VERTEX + (int)(decision - rewrite->decisions.items);
}

/* Any party in bf16 puts `from` with the source, and any in fp32 puts `to` with the sink. */
static void add_hyperedge(Network *network, const Rewrite *rewrite, const Parties *parties, double size) {
    int from = has_party_in(parties, PRECISION_LOW) ? SOURCE : network_add_vertex(network);
    int to = has_party_in(parties, PRECISION_FP32) ? SINK : network_add_vertex(network);
    network_add_edge(network, from, to, (int64_t)MAX(size, 1));

    for (int i = 0; i < parties->count; i++) {
        if (parties->items[i].precision != PRECISION_GRAY) continue;
        int vertex = vertex_of(rewrite, parties->items[i].decision);
        if (from != SOURCE) network_add_edge(network, vertex, from, UNCUTTABLE);
        if (to != SINK) network_add_edge(network, to, vertex, UNCUTTABLE);
    }
}

static void cut(Pass *pass, const double *sizes) {
    const Rewrite *rewrite = pass->rewrite;
    Network network = {.arena = &pass->scratch};
    for (int vertex = 0; vertex < FIRST_FREE_VERTEX + rewrite->decisions.count; vertex++) network_add_vertex(&network);

    Parties parties = {0};
    for (int i = 0; i < pass->values.count; i++) {
        Value *value = pass->values.items[i];
        if (!value_may_need_cast(value)) continue;
        parties_list(pass, value, &parties);
        if (!is_mixed(&parties) && has_party_in(&parties, PRECISION_GRAY))
            add_hyperedge(&network, rewrite, &parties, sizes[value->id]);
    }

    const bool *is_low = network_cut(&network);
    for (int i = 0; i < rewrite->decisions.count; i++) {
        Decision *decision = &rewrite->decisions.items[i];
        if (decision->rule == RULE_GRAY)
            decision->precision = is_low[vertex_of(rewrite, decision)] ? PRECISION_LOW : PRECISION_FP32;
    }
}

void amp_place_gray(Pass *pass) {
    Rewrite *rewrite = pass->rewrite;
    const double *sizes = amp_sizes(pass);
    bool follow = policy_last(pass->policy, OPTION_GRAY) ? policy_chooses(pass->policy, OPTION_GRAY, "follow")
                                                         : policy_chooses(pass->policy, OPTION_PRESET, "paddle");
    for (int i = 0; i < rewrite->decisions.count; i++)
        if (rewrite->decisions.items[i].rule == RULE_GRAY) follow_producers(pass, &rewrite->decisions.items[i], follow);
    rewrite->placed = rewrite->by_follow_rule = total_casts(pass, sizes);
    if (follow) return;

    for (int i = 0; i < rewrite->decisions.count; i++) {
        Decision *decision = &rewrite->decisions.items[i];
        if (decision->rule != RULE_GRAY) continue;
        decision->precision = PRECISION_GRAY;
        decision->because = NULL;
    }
    cut(pass, sizes);
    amp_explain_cut(pass);
    rewrite->placed = total_casts(pass, sizes);
}
