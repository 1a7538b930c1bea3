/* A minimum cut gives no reasons. So each gray node is told of a neighbour in its precision, which has one. */
#include "passes/amp/parties.h"

typedef struct {
    Pass *pass;
    Parties parties; /* of the value at hand */
    LIST(Decision *) explained;
    uint8_t *seen; /* by value id; bit p: it has been looked at on behalf of a gray node in Precision p */
} Reasoner;

static const char *title_of(const Reasoner *reasoner, const Party *party, const Value *value) {
    Arena *arena = reasoner->pass->arena;
    if (party->decision) return decision_title(party->decision, arena);
    bool is_producer = party == reasoner->parties.items;
    return arena_printf(arena, "%s \"%s\"", is_producer ? "input" : "output", value->name);
}

/* Lets each party that has its reason pass one on to the gray nodes that share the tensor and its precision. */
static void explain_around(Reasoner *reasoner, Value *value) {
    Pass *pass = reasoner->pass;
    if (!value_may_need_cast(value)) return;
    parties_list(pass, value, &reasoner->parties);
    const Party *parties = reasoner->parties.items;

    const Party *leaders[PRECISION_COUNT] = {0};
    for (int i = reasoner->parties.count - 1; i >= 0; i--)
        if (!parties[i].decision || parties[i].decision->reason) leaders[parties[i].precision] = &parties[i];

    for (int i = 0; i < reasoner->parties.count; i++) {
        Decision *decision = parties[i].decision;
        if (!decision || decision->reason || parties[i].precision != decision->precision) continue;
        const Party *leader = leaders[decision->precision];
        if (!leader) continue;

        decision->because = leader->decision;
        decision->reason =
            arena_printf(pass->arena, "gray op, fewest casts beside %s", title_of(reasoner, leader, value));
        PUSH(&pass->scratch, reasoner->explained, decision);
    }
}

static void spread_over(Reasoner *reasoner, Value *const *values, int count, Precision precision) {
    unsigned mark = 1U << precision;
    for (int slot = 0; slot < count; slot++) {
        if (!values[slot] || reasoner->seen[values[slot]->id] & mark) continue;
        reasoner->seen[values[slot]->id] |= mark;
        explain_around(reasoner, values[slot]);
    }
}

void amp_explain_cut(Pass *pass) {
    Reasoner reasoner = {.pass = pass, .seen = NEW_ARRAY(&pass->scratch, uint8_t, pass->model->value_count)};
    for (int i = 0; i < pass->values.count; i++) explain_around(&reasoner, pass->values.items[i]);

    /* The list grows meanwhile, so reasons spread breadth first, and their chains are short. */
    for (int i = 0; i < reasoner.explained.count; i++) {
        const Decision *decision = reasoner.explained.items[i];
        spread_over(&reasoner, decision->node->inputs, decision->node->input_count, decision->precision);
        spread_over(&reasoner, decision->node->outputs, decision->node->output_count, decision->precision);
    }

    const char *usual = arena_printf(pass->arena, "gray op, and %s would save no cast", pass->rewrite->format->name);
    for (int i = 0; i < pass->rewrite->decisions.count; i++) {
        Decision *decision = &pass->rewrite->decisions.items[i];
        if (!decision->reason) decision->reason = usual;
    }
}
