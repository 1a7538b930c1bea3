/* Needs: a model as read. Guarantees: every node with a record fits its schema, and calls are finite. */
#include "ops/infer.h"
#include "ops/schema.h"
#include "passes/passes.h"

typedef struct {
    Arena arena;
    Table functions, records;
    double *sizes; /* by the id of a function's sink: its nodes once all calls are inlined */
    Error *error;
} Resolver;

static const char *function_key(Resolver *resolver, const char *domain, const char *name, const char *overload) {
    return arena_printf(&resolver->arena, "%s\n%s\n%s", domain, name, overload);
}

static const OpDef *record_for(Resolver *resolver, const Schema *schema) {
    const void *key = schema;
    const OpDef *record = table_get_bytes(&resolver->records, &key, sizeof key);
    if (record) return record;
    record = op_find(schema->domain, schema->name);
    *table_slot_bytes(&resolver->records, &resolver->arena, arena_copy(&resolver->arena, &key, sizeof key),
                      sizeof key) = (void *)record;
    return record;
}

static bool check_attributes(const Node *node, const Schema *schema, Error *error) {
    for (int i = 0; i < node->attributes.count; i++) {
        const Attribute *attribute = &node->attributes.items[i];
        AttributeKind kind = schema_kind_of(schema, attribute->name);
        if (kind && kind != attribute->kind) return FAIL(error, "attribute \"%s\" has the wrong type", attribute->name);
        if (attribute->graph && !kind) return FAIL(error, "it takes no graph \"%s\"", attribute->name);
    }
    return true;
}

static bool resolve_node(Resolver *resolver, Node *node) {
    Error *error = resolver->error;
    if (resolver->functions.count)
        node->callee =
            table_get(&resolver->functions, function_key(resolver, node->domain, node->type, node->overload));
    if (node->callee) {
        const Graph *body = node->callee->body;
        return (node->input_count <= body->inputs.count && node->output_count <= body->sink->input_count) ||
               FAIL(error, "the function takes %d inputs and gives %d outputs", body->inputs.count,
                    body->sink->input_count);
    }

    int opset = graph_opset(node->graph);
    const Schema *schema = schema_find(node->domain, node->type, opset);
    if (!schema) return true;
    if (opset < 1 && !schema->foreign) return FAIL(error, "the model imports no valid opset of the standard domain");

    /* Outside the opsets that we know the op from, a misfit is no error: the node passes through as unknown. */
    if (!schema_check(schema, node, error) || !check_attributes(node, schema, error))
        return schema->foreign || opset > NEWEST_OPSET || opset < schema->since;
    if ((schema->foreign || opset > NEWEST_OPSET) && schema_unknown_attribute(schema, node)) return true;
    if (!schema->obsolete) node->op = record_for(resolver, schema);
    return true;
}

static bool measure(Resolver *resolver, const Graph *graph, int depth, double *size, int *height);

static bool measure_call(Resolver *resolver, const Node *call, int depth, double *size, int *height) {
    Function *callee = call->callee;
    double *inlined = &resolver->sizes[callee->body->sink->id];
    if (!callee->height && depth < MAX_NESTING) {
        int below = 0;
        if (!measure(resolver, callee->body, depth + 1, inlined, &below)) return false;
        callee->height = below + 1;
    }

    *size += *inlined;
    *height = MAX(*height, callee->height);
    if (!callee->height || depth + callee->height > MAX_NESTING)
        return FAIL_UNSUPPORTED(resolver->error, "the function calls itself, or calls nest deeper than the limit of %d",
                                MAX_NESTING) ||
               node_blame(call, resolver->error);
    if (*size > MAX_NODES)
        return FAIL_UNSUPPORTED(resolver->error, "calls expand to more than the limit of %d nodes", MAX_NODES) ||
               node_blame(call, resolver->error);
    return true;
}

/* Adds the graph's inlined size to `size`, and raises `height` to that of the functions it calls. */
static bool measure(Resolver *resolver, const Graph *graph, int depth, double *size, int *height) {
    EACH_NODE (node, graph) {
        *size += 1;
        EACH_BODY (body, node) {
            int inner = 0;
            if (!measure(resolver, body, depth + 1, size, &inner)) return false;
            *height = MAX(*height, inner + 1);
        }
        if (node->callee && !measure_call(resolver, node, depth, size, height)) return false;
    }
    return true;
}

bool model_resolve(Model *model, Error *error) {
    Resolver resolver = {.error = error};
    for (int i = 0; i < model->functions.count; i++) {
        Function *function = model->functions.items[i];
        *table_slot(&resolver.functions, &resolver.arena,
                    function_key(&resolver, function->domain, function->name, function->overload)) = function;
    }

    Nodes nodes = model_nodes(model, &resolver.arena);
    resolver.sizes = NEW_ARRAY(&resolver.arena, double, model->node_count);
    bool ok = true;
    for (int i = 0; ok && i < nodes.count; i++)
        ok = resolve_node(&resolver, nodes.items[i]) || node_blame(nodes.items[i], error);
    ok = ok && measure(&resolver, model->graph, 0, &(double){0}, &(int){0});

    /* A function that nothing calls has no height, but what it calls must be finite too. */
    for (int i = 0; ok && i < model->functions.count; i++)
        ok = measure(&resolver, model->functions.items[i]->body, 1, &(double){0}, &(int){0});
    arena_free(&resolver.arena);
    return ok;
}
