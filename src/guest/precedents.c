/* Carrying decisions from the user's file over to the graph that the host has made of it.
 *
 * The host fuses and renames nodes, but most tensors keep their names. A node stands for what the file computes between
 * the nearest such tensor after it and those before that. */
#include "guest/guest.h"
#include "passes/execution.h"

/* The file's nodes that lead to one surviving tensor, and to no other on the way. */
typedef struct {
    LIST(const Node *) products;
    const Decision *other; /* NULL, or a further node whose precision was asked for; an fp32 one if there is any */
} Cone;

typedef struct {
    const Rewrite *decided;
    Table originals, survivors; /* values by name, in the file and in the host's graph */
    Table cones;                /* by the name of their tensor */
    const Cone **visited_for;   /* by the id of a node of the file */
    Arena arena;
} Lineage;

static Table values_by_name(const Model *model, Arena *arena) {
    Table table = {0};
    Values values = model_values(model, arena);
    for (int i = 0; i < values.count; i++) *table_slot(&table, arena, values.items[i]->name) = values.items[i];
    return table;
}

/* A node that came from a function has the decision of the one that it is a copy of. */
static const Decision *decision_for(const Lineage *lineage, const Node *node) {
    const Decision *own = decision_of(lineage->decided, node);
    return own || !node->origin ? own : decision_of(lineage->decided, node->origin);
}

static void add_to_cone(Lineage *lineage, Cone *cone, const Node *node) {
    const Decision *decision = decision_for(lineage, node);
    if (!decision || (decision->precision != PRECISION_FP32 && !decision_demotes(decision))) return;
    bool was_asked_for = decision->rule > RULE_LEGALITY && decision->rule < RULE_DEFAULT_LIST && !decision->is_spared;
    if (op_has(node, OP_MATMUL_OR_CONV))
        PUSH(&lineage->arena, cone->products, node);
    else if (was_asked_for && (!cone->other || decision->precision == PRECISION_FP32))
        cone->other = decision;
}

/* The names inside a function are its own. */
static bool survives(const Lineage *lineage, const Value *value) {
    return table_get(&lineage->originals, value->name) == value && table_get(&lineage->survivors, value->name);
}

/* The host may have put a branch in the place of its If. */
static void push_lost_operands(Lineage *lineage, const Node *node, Nodes *stack) {
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *operand = node->inputs[slot];
        if (operand && operand->producer && !survives(lineage, operand))
            PUSH(&lineage->arena, *stack, operand->producer);
    }
    EACH_BODY (body, node) push_lost_operands(lineage, body->sink, stack);
}

static const Cone *cone_of(Lineage *lineage, const Value *tensor) {
    Cone **entry = (Cone **)table_slot(&lineage->cones, &lineage->arena, tensor->name);
    if (*entry) return *entry;
    Cone *cone = *entry = NEW(&lineage->arena, Cone);
    Nodes stack = {0};
    if (tensor->producer) PUSH(&lineage->arena, stack, tensor->producer);

    while (stack.count) {
        const Node *node = stack.items[--stack.count];
        if (lineage->visited_for[node->id] == cone) continue;
        lineage->visited_for[node->id] = cone;
        add_to_cone(lineage, cone, node);
        push_lost_operands(lineage, node, &stack);
    }
    return cone;
}

/* `cones` has those of the later nodes, by id. */
static const Cone *find_cone(Lineage *lineage, const Node *node, const Cone *const *cones) {
    for (int slot = 0; slot < node->output_count; slot++) {
        const Value *own = node->outputs[slot] ? table_get(&lineage->originals, node->outputs[slot]->name) : NULL;
        if (own) return cone_of(lineage, own);
    }
    for (int slot = 0; slot < node->output_count; slot++) {
        if (!node->outputs[slot]) continue;
        EACH_USE (use, node->outputs[slot])
            if (cones[use->node->id]) return cones[use->node->id];
    }
    return NULL;
}

static bool is_same_product(const Node *node, const Node *original) {
    if (*node->name && !strcmp(node->name, original->name)) return true;
    const Value *weight = node_input(node, 1) ? value_source_weight(node->inputs[1]) : NULL;
    const Value *own = node_input(original, 1) ? value_source_weight(original->inputs[1]) : NULL;
    return weight && own && !strcmp(weight->name, own->name);
}

/* Where several could be the one, fp32 wins. */
static const Decision *find_product(const Lineage *lineage, const Cone *cone, const Node *node) {
    const Decision *same = NULL, *any = NULL;
    for (int i = 0; i < cone->products.count; i++) {
        const Decision *decision = decision_for(lineage, cone->products.items[i]);
        bool is_wide = decision->precision == PRECISION_FP32;
        if (!any || is_wide) any = decision;
        if ((!same || is_wide) && is_same_product(node, cone->products.items[i])) same = decision;
    }
    return same ? same : any;
}

void precedents_follow(Model *model, Model *original, const Rewrite *decided) {
    Lineage lineage = {.decided = decided};
    Arena *arena = &lineage.arena;
    lineage.originals = values_by_name(original, arena);
    lineage.survivors = values_by_name(model, arena);
    model_inline_calls(original);
    lineage.visited_for = NEW_ARRAY(arena, const Cone *, original->node_count);
    const Cone **cones = NEW_ARRAY(arena, const Cone *, model->node_count);
    Nodes nodes = model_nodes(model, arena);

    for (int i = nodes.count - 1; i >= 0; i--) {
        Node *node = nodes.items[i];
        const Cone *cone = cones[node->id] = find_cone(&lineage, node, cones);
        if (!cone || node->ruling) continue;
        const Decision *precedent = op_has(node, OP_MATMUL_OR_CONV) ? find_product(&lineage, cone, node) : cone->other;
        if (!precedent || precedent->is_spared) continue;
        Ruling ruling = {.precision = precedent->precision, .reason = arena_strdup(&model->arena, precedent->reason)};
        node->ruling = arena_copy(&model->arena, &ruling, sizeof ruling);
    }
    arena_free(arena);
}
