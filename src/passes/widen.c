/* The way back. Needs: an inferred model. Guarantees: the same interface, and within it fp32 where there was the given
 * 16-bit format, without the casts that this leaves idle. */
#include "ops/common.h"
#include "ops/schema.h"
#include "passes/passes.h"

typedef struct {
    Model *model;
    DType narrow;
    Arena scratch;
} Widener;

static bool is_interface(const Value *value) {
    const Graph *graph = value->graph->model->graph;
    if (value->graph != graph) return false;
    EACH_USE (use, value)
        if (use->node == graph->sink) return true;
    return value->is_input;
}

/* What we do not know may depend on its types, and so does what reads bits. */
static bool keeps_types(const Node *node) {
    return node && !node_is_sink(node) && !node->callee && (!schema_of(node) || node->op == &op_bit_cast);
}

static Node *add_cast(Graph *graph, Node *before, const Value *of, DType type) {
    Model *model = graph->model;
    Node *node = graph_add_node(graph, before, op_cast.name, 1, 1);
    node->op = &op_cast;
    node->name = model_fresh_name(model, arena_printf(&model->arena, "%s.cast_%s", of->name, format_name(type)));
    attribute_set_int(node, "to", type);
    return node;
}

static bool wants_narrow(const Node *reader) {
    return keeps_types(reader) || reader == reader->graph->model->graph->sink;
}

static void replace_input(const Graph *body, Value *input, Value *wide) {
    for (int i = 0; i < body->inputs.count; i++)
        if (body->inputs.items[i] == input) body->inputs.items[i] = wide;
    input->is_input = false;
    wide->is_input = true;
    if (!input->declared) return;
    wide->declared = arena_copy(&body->model->arena, input->declared, sizeof(Declaration));
    wide->declared->type = TYPE_F32;
    wide->declared->whole_type = (Bytes){0};
}

/* Splits a value that some party needs narrow in two, with a cast between them. The narrow one keeps the name. */
static void split(const Widener *widener, Value *value) {
    Graph *graph = value->graph;
    Node *producer = value->producer;
    bool made_narrow = producer ? keeps_types(producer) : graph == widener->model->graph || value->constant;
    bool is_read_wide = false;
    EACH_USE (use, value) is_read_wide |= !wants_narrow(use->node);
    if (made_narrow && !is_read_wide) return;

    Node *cast = add_cast(graph, producer ? producer->next : graph->first, value, made_narrow ? TYPE_F32 : value->type);
    Value *wide = graph_add_value(graph, model_fresh_name(graph->model, cast->name));
    EACH_USE (use, value)
        if (!wants_narrow(use->node)) node_set_input(use->node, use->slot, wide);
    if (made_narrow) {
        node_set_input(cast, 0, value);
        node_set_output(cast, 0, wide);
        return;
    }

    if (producer) {
        producer->name = node_label(producer);
        node_set_output(producer, value_slot(value), wide);
    } else {
        replace_input(graph, value, wide);
    }
    if (value->constant)
        value_set_constant(wide, constant_converted(&graph->model->arena, value->constant, TYPE_F32, ROUND_NEAREST));
    value->constant = NULL;
    node_set_input(cast, 0, wide);
    node_set_output(cast, 0, value);
}

static void widen_value(const Widener *widener, Value *value) {
    Declaration *declared = value->declared;
    if (declared && (declared->type == widener->narrow || declared->element == widener->narrow)) {
        *(declared->type == widener->narrow ? &declared->type : &declared->element) = TYPE_F32;
        declared->whole_type = (Bytes){0};
    }
    if (value->type == widener->narrow) value->type = TYPE_F32;
    if (value->constant && value->constant->type == widener->narrow)
        value_set_constant(value, constant_converted(&widener->model->arena, value->constant, TYPE_F32, ROUND_NEAREST));
    value->known = NULL;
}

static bool names_a_type(const Attribute *attribute) {
    static const char *const names[] = {"to",         "dtype",     "output_dtype",     "output_datatype",
                                        "stash_type", "precision", "softmax_precision"};
    for (int i = 0; i < COUNT_OF(names); i++)
        if (attribute->kind == ATTRIBUTE_INT && attribute->count && !strcmp(attribute->name, names[i])) return true;
    return false;
}

static void widen_attributes(const Widener *widener, Node *node) {
    for (int i = 0; i < node->attributes.count; i++) {
        Attribute *attribute = &node->attributes.items[i];
        if (attribute->tensor && attribute->tensor->type == widener->narrow)
            attribute->tensor = constant_converted(node_arena(node), attribute->tensor, TYPE_F32, ROUND_NEAREST);
        if (names_a_type(attribute) && attribute->ints[0] == widener->narrow)
            attribute_set_int(node, attribute->name, TYPE_F32);
    }
}

static bool is_given_out(const Value *value) {
    EACH_USE (use, value)
        if (node_is_sink(use->node)) return true;
    return false;
}

/* Before an output, the cast's operand takes over the output's name if it can. */
static void drop_cast(Node *cast) {
    Value *operand = cast->inputs[0], *result = cast->outputs[0];
    Node *maker = operand->producer;
    if (!is_given_out(result)) {
        value_replace_uses(result, operand);
        node_remove(cast);
    } else if (maker && maker->graph == cast->graph && !operand->constant && !is_given_out(operand)) {
        maker->name = node_label(maker);
        node_remove(cast);
        value_replace_uses(operand, result);
        node_set_output(maker, value_slot(operand), result);
    }
}

static bool check_value(const Widener *widener, const Value *value, Error *error) {
    if (value->type == TYPE_SEQUENCE && value->element == widener->narrow && is_interface(value))
        return FAIL_UNSUPPORTED(error, "%s: \"%s\" is a sequence of %s, which no cast converts", widener->model->path,
                                value->name, format_name(widener->narrow));
    return true;
}

static bool must_stay(const Value *value) {
    EACH_USE (use, value)
        if (keeps_types(use->node)) return true;
    return is_interface(value) || keeps_types(value->producer);
}

/* Returns the casts to and from the format. */
static Nodes widen_nodes(Widener *widener) {
    Nodes nodes = model_nodes(widener->model, &widener->scratch), casts = {0};
    for (int i = 0; i < nodes.count; i++) {
        Node *node = nodes.items[i];
        if (node->op == &op_cast &&
            (node->inputs[0]->type == widener->narrow || node->outputs[0]->type == widener->narrow))
            PUSH(&widener->scratch, casts, node);
        if (!keeps_types(node)) widen_attributes(widener, node);
    }
    return casts;
}

static bool widen(Widener *widener, int *count, Error *error) {
    Model *model = widener->model;
    Values values = model_values(model, &widener->scratch);
    Nodes casts = widen_nodes(widener);

    int found = 0;
    for (int i = 0; i < values.count; i++) {
        Value *value = values.items[i];
        if (!check_value(widener, value, error)) return false;
        if (value->type != widener->narrow && value->element != widener->narrow) continue;
        found++;
        if (value->type == widener->narrow && must_stay(value))
            split(widener, value);
        else
            widen_value(widener, value);
    }
    *count += found;
    if (!found) return true;

    if (!model_infer(model, error)) return false;
    for (int i = 0; i < casts.count; i++)
        if (casts.items[i]->inputs[0]->type == TYPE_F32 && casts.items[i]->outputs[0]->type == TYPE_F32)
            drop_cast(casts.items[i]);
    return model_infer(model, error);
}

bool model_widen(Model *model, DType narrow, int *count, Error *error) {
    Widener widener = {.model = model, .narrow = narrow};
    bool ok = widen(&widener, count, error);
    arena_free(&widener.scratch);
    return ok;
}
