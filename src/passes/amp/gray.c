/* Where the gray nodes go: by a minimum cut, or by Paddle's rule of following the producers.
 *
 * A tensor costs one cast exactly when its producer and its readers are not all in one precision. So it is a hyperedge
 * over them, and the cheapest placement is the minimum cut between the nodes fixed in bf16 and those fixed in fp32. */
#include "passes/amp/internal.h"
#include "passes/amp/mincut.h"

Precision made_in(const Rewrite *rewrite, const Value *value) {
    const Node *node = value->producer;
    if (!node) return rewrite->bf16_io[value->id] ? PRECISION_BF16 : PRECISION_FP32;
    int slot = 0;
    while (node->outputs[slot] != value) slot++;
    const Decision *decision = decision_of(rewrite, node);
    return decision_covers_output(decision, slot) ? decision->precision : PRECISION_FP32;
}

Precision wanted_in(const Rewrite *rewrite, const Value *value, const Use *use) {
    if (use->node == value->graph->model->graph->sink)
        return rewrite->bf16_io[value->id] ? PRECISION_BF16 : PRECISION_FP32;
    if (use_is_indifferent(use)) return PRECISION_OTHER;
    const Decision *decision = decision_of(rewrite, use->node);
    return decision_covers_input(decision, use->slot) ? decision->precision : PRECISION_FP32;
}

double *amp_sizes(Pass *pass) {
    double *sizes = NEW_ARRAY(&pass->scratch, double, pass->model->value_count);
    for (int i = 0; i < pass->values.count; i++) {
        const Value *value = pass->values.items[i];
        double *size = &sizes[value->id];
        *size = sizeof(float) * (shape_is_known(&value->shape) ? (double)shape_count(&value->shape) : 1);
        for (int slot = 0; !shape_is_known(&value->shape) && value->producer && slot < value->producer->input_count;
             slot++) {
            Value *operand = value->producer->inputs[slot];
            if (operand && !weight_behind(operand)) *size = MAX(*size, sizes[operand->id]);
        }
    }
    return sizes;
}

/* Constants are converted offline, and cost nothing. */
static bool may_need_cast(Value *value) {
    return value->type == TYPE_F32 && !weight_behind(value);
}

/* One party to a tensor: its producer or a reader. The decision is NULL for an input or an output. */
typedef struct {
    Decision *decision;
    Precision precision;
} Party;
typedef LIST(Party) Parties;

static void list_parties(Pass *pass, const Value *value, Parties *parties) {
    const Rewrite *rewrite = pass->rewrite;
    parties->count = 0;
    PUSH(&pass->scratch, *parties, (Party){decision_of(rewrite, value->producer), made_in(rewrite, value)});
    EACH_USE (use, value)
        if (!use_is_indifferent(use))
            PUSH(&pass->scratch, *parties, (Party){decision_of(rewrite, use->node), wanted_in(rewrite, value, use)});
}

/* Bit p: some party is in Precision p. */
static unsigned precisions_of(const Parties *parties) {
    unsigned present = 0;
    for (int i = 0; i < parties->count; i++) present |= 1U << parties->items[i].precision;
    return present;
}

static bool is_mixed(unsigned present) {
    return present >> PRECISION_FP32 & present >> PRECISION_BF16 & 1;
}

static CastTotal total_casts(Pass *pass, const double *sizes) {
    CastTotal total = {0};
    Parties parties = {0};
    for (int i = 0; i < pass->values.count; i++) {
        Value *value = pass->values.items[i];
        if (!may_need_cast(value)) continue;
        list_parties(pass, value, &parties);
        if (is_mixed(precisions_of(&parties))) total = (CastTotal){total.count + 1, total.bytes + sizes[value->id]};
    }
    return total;
}

/* Inputs, weights and gray nodes that nothing voted for do not vote. */
static void follow_producers(Pass *pass, Decision *decision, bool explain) {
    const Node *node = decision->node;
    Precision verdict = PRECISION_OTHER;
    for (int slot = 0; slot < node->input_count && verdict != PRECISION_FP32; slot++) {
        Value *operand = node->inputs[slot];
        if (!operand || !may_need_cast(operand) || !decision_covers_input(decision, slot)) continue;
        const Decision *voter = decision_of(pass->rewrite, operand->producer);
        if (!voter || (voter->rule == RULE_GRAY && !voter->because)) continue;
        if (made_in(pass->rewrite, operand) == verdict) continue;
        verdict = made_in(pass->rewrite, operand);
        decision->because = voter;
    }
    decision->precision = verdict ? verdict : PRECISION_FP32;
    if (explain)
        decision->reason =
            verdict ? arena_printf(pass->arena, "gray op, follows %s", decision_title(decision->because, pass->arena))
                    : "gray op, with no producer to follow";
}

static void cut(Pass *pass, const double *sizes) {
    const Rewrite *rewrite = pass->rewrite;
    Network network = {.arena = &pass->scratch};
    for (int vertex = 0; vertex < 2 + rewrite->decisions.count; vertex++) network_add_vertex(&network);
    Parties parties = {0};
    for (int i = 0; i < pass->values.count; i++) {
        Value *value = pass->values.items[i];
        if (!may_need_cast(value)) continue;
        list_parties(pass, value, &parties);
        unsigned present = precisions_of(&parties);
        if (is_mixed(present) || !(present >> PRECISION_GRAY & 1)) continue;
        /* Any party in bf16 puts `from` with the source, and any in fp32 puts `to` with the sink. */
        int from = present >> PRECISION_BF16 & 1 ? SOURCE : network_add_vertex(&network);
        int to = present >> PRECISION_FP32 & 1 ? SINK : network_add_vertex(&network);
        network_add_edge(&network, from, to, (int64_t)MAX(sizes[value->id], 1));
        for (int j = 0; j < parties.count; j++) {
            if (parties.items[j].precision != PRECISION_GRAY) continue;
            int vertex = 2 + (int)(parties.items[j].decision - rewrite->decisions.items);
            if (from != SOURCE) network_add_edge(&network, vertex, from, UNCUTTABLE);
            if (to != SINK) network_add_edge(&network, to, vertex, UNCUTTABLE);
        }
    }
    const bool *in_bf16 = network_cut(&network);
    for (int i = 0; i < rewrite->decisions.count; i++) {
        Decision *decision = &rewrite->decisions.items[i];
        if (decision->rule == RULE_GRAY) decision->precision = in_bf16[2 + i] ? PRECISION_BF16 : PRECISION_FP32;
    }
}

typedef LIST(Decision *) Queue;

/* Lets each party that has its reason pass one on to the gray nodes that share the tensor and its precision. */
static void explain_around(Pass *pass, Value *value, Parties *parties, Queue *explained) {
    if (!value || !may_need_cast(value)) return;
    list_parties(pass, value, parties);
    const Party *leaders[PRECISION_GRAY] = {0};
    for (int i = parties->count - 1; i >= 0; i--)
        if (!parties->items[i].decision || parties->items[i].decision->reason)
            leaders[parties->items[i].precision] = &parties->items[i];
    for (int i = 0; i < parties->count; i++) {
        Decision *decision = parties->items[i].decision;
        const Party *leader = decision && !decision->reason ? leaders[decision->precision] : NULL;
        if (!leader || parties->items[i].precision != decision->precision) continue;
        decision->because = leader->decision;
        decision->reason =
            arena_printf(pass->arena, "gray op, fewest casts beside %s",
                         leader->decision ? decision_title(leader->decision, pass->arena)
                                          : arena_printf(pass->arena, "%s \"%s\"",
                                                         leader == parties->items ? "input" : "output", value->name));
        PUSH(&pass->scratch, *explained, decision);
    }
}

static void explain_cut(Pass *pass) {
    Queue explained = {0};
    Parties parties = {0};
    /* Bit p: the value has been looked at on behalf of a gray node in Precision p. */
    uint8_t *seen = NEW_ARRAY(&pass->scratch, uint8_t, pass->model->value_count);
    for (int i = 0; i < pass->values.count; i++) explain_around(pass, pass->values.items[i], &parties, &explained);
    for (int i = 0; i < explained.count; i++) {
        const Node *node = explained.items[i]->node;
        unsigned mark = 1U << explained.items[i]->precision;
        for (int slot = 0; slot < node->input_count + node->output_count; slot++) {
            Value *value = slot < node->input_count ? node->inputs[slot] : node->outputs[slot - node->input_count];
            if (!value || seen[value->id] & mark) continue;
            seen[value->id] |= mark;
            explain_around(pass, value, &parties, &explained);
        }
    }
    for (int i = 0; i < pass->rewrite->decisions.count; i++)
        if (!pass->rewrite->decisions.items[i].reason)
            pass->rewrite->decisions.items[i].reason = "gray op, and bf16 would save no cast";
}

void amp_place_gray(Pass *pass) {
    Rewrite *rewrite = pass->rewrite;
    const double *sizes = amp_sizes(pass);
    bool follow = policy_last(pass->policy, POLICY_GRAY) ? policy_chooses(pass->policy, POLICY_GRAY, "follow")
                                                         : policy_chooses(pass->policy, POLICY_PRESET, "paddle");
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
    explain_cut(pass);
    rewrite->placed = total_casts(pass, sizes);
}
