/* What cannot be executed, all of it at once, so that the user does not meet it one op at a time. */
#include "ops/schema.h"
#include "ops/upgrade.h"
#include "passes/execution.h"

static const char *unsupported_type(Value *const *values, int count, Arena *arena) {
    for (int slot = 0; slot < count; slot++) {
        const Value *value = values[slot];
        if (value && value->constant && value->constant->sparse) return "sparse weights";
        if (value && value->type && value->type != TYPE_SEQUENCE && !dtype_size(value->type))
            return arena_printf(arena, "type %s", dtype_name(value->type));
    }
    return NULL;
}

/* NULL if the node can run, and "" if its op is the cause. */
static const char *obstacle_in(Node *node, Arena *arena) {
    int opset = graph_opset(node->graph);
    Error error;
    if (op_has(node, OP_INTERNAL)) return NULL;
    if (node_upgrade_limit(node, opset, HIGHEST_RAISED_OPSET) < HIGHEST_RAISED_OPSET)
        return arena_printf(arena, "this form of opset %d", opset);

    const char *unknown = schema_of(node) ? schema_unknown_attribute(schema_of(node), node) : NULL;
    if (unknown) return arena_printf(arena, "the unknown attribute \"%s\"", unknown);
    bool renamed = node->op == &op_upsample; /* it runs as the Resize that it is raised to */
    if (!renamed && !op_is_executable(node->op)) return "";
    if (!schema_of(node) || attributes_have_references(node)) return "a missing operand or attribute";
    if (node->op == &op_constant && !node->outputs[0]->constant) return "a string or sparse value";

    const char *type = unsupported_type(node->inputs, node->input_count, arena);
    if (!type) type = unsupported_type(node->outputs, node->output_count, arena);
    if (type) return type;
    if (node_needs_upgrade(node, opset, NEWEST_OPSET) || node_infer(node, &error)) return NULL;
    return error.kind == ERROR_UNSUPPORTED ? arena_strdup(arena, error.message) : NULL;
}

/* "com.microsoft.Gelu", or "Relu: type string"; NULL if the node can run. */
static const char *describe_obstacle(Node *node, Arena *arena) {
    const char *cause = obstacle_in(node, arena);
    if (!cause) return NULL;
    const char *op = *node->domain ? arena_printf(arena, "%s.%s", node->domain, node->type) : node->type;
    return *cause ? arena_printf(arena, "%s: %s", op, cause) : arena_strdup(arena, op);
}

const char *obstacles_first(Node *node, Arena *arena) {
    const char *obstacle = describe_obstacle(node, arena);
    EACH_BODY (body, node)
        EACH_NODE (inner, body)
            if (!obstacle) obstacle = obstacles_first(inner, arena);
    return obstacle;
}

Strings obstacles_find(Model *model, Arena *arena) {
    typedef struct {
        const char *what, *first;
        int count;
    } Obstacle;
    LIST(Obstacle *) obstacles = {0};
    Table by_text = {0};
    Nodes nodes = model_nodes(model, arena);

    for (int i = 0; i < nodes.count; i++) {
        Node *node = nodes.items[i];
        const char *what = describe_obstacle(node, arena);
        if (!what) continue;
        Obstacle **entry = (Obstacle **)table_slot(&by_text, arena, what);
        if (!*entry) {
            *entry = arena_copy(arena, &(Obstacle){.what = what, .first = node_label(node)}, sizeof(Obstacle));
            PUSH(arena, obstacles, *entry);
        }
        (*entry)->count++;
    }

    Strings texts = {0};
    for (int i = 0; i < obstacles.count; i++) {
        const Obstacle *obstacle = obstacles.items[i];
        const char *more = obstacle->count > 1 ? arena_printf(arena, " and %d more", obstacle->count - 1) : "";
        PUSH(arena, texts, arena_printf(arena, "%s (\"%s\"%s)", obstacle->what, obstacle->first, more));
    }
    const char *type = unsupported_type(model->graph->sink->inputs, model->graph->sink->input_count, arena);
    if (type && !texts.count) PUSH(arena, texts, arena_printf(arena, "an output: %s", type));
    return texts;
}
