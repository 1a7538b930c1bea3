/* Carries out the decisions. Guarantees: at most one cast for each tensor and type, and the same interface. */
#include "passes/amp/internal.h"

#include <stdlib.h>

typedef LIST(Use *) Uses;

typedef struct {
    Value *value;
    int cast; /* its place in the list of casts */
} LowWeight;

typedef struct {
    Pass *pass;
    Rewrite *rewrite;
    DType low;
    Rounding rounding;
    const double *sizes;
    LowWeight *low_weights; /* by the id of an fp32 weight */
    Values converted;       /* those weights, and the Identities of them that were read */
    Node *last_at_start;
    Uses crossing; /* the uses of the value at hand that want the other precision */
} Applier;

const char *amp_cast_name(Model *model, const char *name, DType type) {
    return model_fresh_name(model, arena_printf(&model->arena, "%s.cast_%s", name, format_name(type)));
}

static void set_type(Value *value, DType type) {
    value->type = type;
    if (value->declared && value->declared->type) value->declared->type = type;
}

static void add_readers(Applier *applier, Cast *cast) {
    for (int i = 0; i < applier->crossing.count; i++) {
        const Decision *reader = decision_of(applier->rewrite, applier->crossing.items[i]->node);
        cast->for_output |= !reader;
        if (reader) PUSH(applier->pass->arena, cast->readers, reader);
    }
}

static void redirect_crossing(const Applier *applier, Value *value) {
    for (int i = 0; i < applier->crossing.count; i++)
        node_set_input(applier->crossing.items[i]->node, applier->crossing.items[i]->slot, value);
}

static void convert_weight(Applier *applier, const Value *weight) {
    Model *model = applier->pass->model;
    LowWeight *low_weight = &applier->low_weights[weight->id];
    if (!low_weight->value) {
        low_weight->value =
            graph_add_initializer(weight->graph, amp_cast_name(model, weight->name, applier->low),
                                  constant_converted(&model->arena, weight->constant, applier->low, applier->rounding));
        low_weight->cast = PUSH(applier->pass->arena, applier->rewrite->casts,
                                (Cast){.tensor = weight->name,
                                       .result = low_weight->value->name,
                                       .from = TYPE_F32,
                                       .to = applier->low,
                                       .offline = true,
                                       .bytes = applier->sizes[weight->id]});
    }
    add_readers(applier, &applier->rewrite->casts.items[low_weight->cast]);
    redirect_crossing(applier, low_weight->value);
}

/* Right after the value is made, where it serves every reader, those inside subgraphs too. */
static Node *place_after(const Applier *applier, const Value *value) {
    if (value->producer) return value->producer->next;
    return applier->last_at_start && applier->last_at_start->graph == value->graph ? applier->last_at_start->next
                                                                                   : value->graph->first;
}

/* The model's own cast of the value to the low format, moved up so that it can serve all readers; or NULL. */
static Value *reuse_cast(const Applier *applier, const Value *value) {
    EACH_USE (use, value) {
        if (use->node->op != &op_cast || use->node->graph != value->graph || !use_ignores_precision(use) ||
            use->node->outputs[0]->type != applier->low)
            continue;
        node_move(use->node, place_after(applier, value));
        return use->node->outputs[0];
    }
    return NULL;
}

static void insert_cast(Applier *applier, Value *value, DType from, DType to) {
    Model *model = applier->pass->model;
    Node *producer = value->producer;
    Cast cast = {
        .tensor = value->name,
        .from = from,
        .to = to,
        .bytes = applier->sizes[value->id],
        .producer = decision_of(applier->rewrite, producer),
    };
    add_readers(applier, &cast);
    bool keeps_name = false;
    for (int i = 0; i < applier->crossing.count; i++)
        keeps_name |= producer && applier->crossing.items[i]->node == value->graph->sink;
    Value *result = to == applier->low && !keeps_name ? reuse_cast(applier, value) : NULL;
    if (result) {
        redirect_crossing(applier, result);
        return;
    }

    Node *node = graph_add_node(value->graph, place_after(applier, value), op_cast.name, 1, 1);
    node->op = &op_cast;
    node->name = amp_cast_name(model, value->name, to);
    attribute_set_int(node, "to", to);
    if (producer) {
        node->scope = producer->scope;
        node->guard_levels = producer->guard_levels;
    } else {
        applier->last_at_start = node;
    }

    result = graph_add_value(value->graph, node->name);
    result->type = to;
    result->shape = value->shape;
    result->guessed = value->guessed;
    if (value->declared && cast.for_output)
        result->declared = arena_copy(&model->arena, value->declared, sizeof *value->declared);
    if (keeps_name) {
        /* An output's name belongs to the cast's result, so the producer's gets a new one. */
        result->name = value->name;
        value->name = amp_cast_name(model, value->name, from);
        value->declared = NULL;
    }

    set_type(result, to);
    redirect_crossing(applier, result);
    node_set_input(node, 0, value);
    node_set_output(node, 0, result);
    cast.result = result->name;
    PUSH(applier->pass->arena, applier->rewrite->casts, cast);
}

static int compare_places(const void *a, const void *b) {
    const Decision *left = *(const Decision *const *)a, *right = *(const Decision *const *)b;
    return COMPARE(left, right);
}

static void explain(Cast *cast, Arena *arena) {
    if (cast->readers.count)
        qsort(cast->readers.items, (size_t)cast->readers.count, sizeof(Decision *), compare_places);
    int unique = 0;
    for (int i = 0; i < cast->readers.count; i++)
        if (!i || cast->readers.items[i] != cast->readers.items[i - 1])
            cast->readers.items[unique++] = cast->readers.items[i];

    cast->readers.count = unique;
    const Decision *reader = unique ? cast->readers.items[0] : NULL;
    Precision wanted = cast->to == TYPE_F32 ? PRECISION_FP32 : PRECISION_LOW;
    if (!reader)
        cast->reason = wanted == PRECISION_LOW ? "--bf16-io names the output" : "an output keeps its type";
    else if (wanted == PRECISION_FP32 && reader->precision == PRECISION_LOW)
        cast->reason = arena_printf(arena, "%s takes this operand in fp32", decision_title(reader, arena));
    else
        cast->reason =
            arena_printf(arena, "%s is %s: %s", decision_title(reader, arena), format_name(cast->to), reader->reason);
}

/* Lists the uses that want the other precision, and returns the one that the value is made in. */
static Precision find_crossing(Applier *applier, const Value *value) {
    Precision made = amp_made_in(applier->rewrite, value);
    applier->crossing = (Uses){0};
    EACH_USE (use, value) {
        Precision wanted = amp_wanted_in(applier->rewrite, value, use);
        if (wanted && wanted != made) PUSH(&applier->pass->scratch, applier->crossing, use);
    }
    return made;
}

static void convert_value(Applier *applier, Value *value, bool master_weights) {
    bool made_low = find_crossing(applier, value) == PRECISION_LOW;
    Value *weight = master_weights ? NULL : value_source_weight(value);
    if (applier->crossing.count && weight) {
        convert_weight(applier, weight);
        PUSH(&applier->pass->scratch, applier->converted, value);
    } else if (applier->crossing.count && made_low) {
        insert_cast(applier, value, applier->low, TYPE_F32);
    } else if (applier->crossing.count) {
        insert_cast(applier, value, TYPE_F32, applier->low);
    }
    if (!made_low) return;

    set_type(value, applier->low);
    Node *producer = value->producer;
    if (producer && producer->op && producer->op->retype) producer->op->retype(producer, applier->low);
}

Rounding amp_rounding(const Pass *pass) {
    return policy_chooses(pass->policy, OPTION_ROUNDING, "truncate") ? ROUND_TRUNCATE : ROUND_NEAREST;
}

void amp_apply(Pass *pass, bool master_weights) {
    Model *model = pass->model;
    Rewrite *rewrite = pass->rewrite;
    int ids = model->value_count;
    Applier applier = {
        .pass = pass,
        .rewrite = rewrite,
        .low = rewrite->format->type,
        .rounding = amp_rounding(pass),
        .sizes = amp_sizes(pass),
        .low_weights = NEW_ARRAY(&pass->scratch, LowWeight, ids),
    };

    /* In graph order, so a reader's own results still have their old types when it is asked what it wants. */
    for (int i = 0; i < pass->values.count; i++)
        if (pass->values.items[i]->type == TYPE_F32) convert_value(&applier, pass->values.items[i], master_weights);
    amp_drop_unread(pass, &applier.converted);

    /* Counted again, since the model's own casts may have served. */
    rewrite->placed = (CastTotal){0};
    for (int i = 0; i < rewrite->casts.count; i++) {
        Cast *cast = &rewrite->casts.items[i];
        explain(cast, pass->arena);
        if (cast->offline) continue;
        rewrite->placed.count++;
        rewrite->placed.bytes += cast->bytes;
    }
    if (rewrite->casts.count) model_require_ir_for(model, graph_opset(model->graph));
}
