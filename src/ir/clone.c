/* Copying nodes between graphs. */
#include "ir/clone.h"

#include "ir/attribute.h"

void cloner_bind(Cloner *cloner, const Value *value, Value *clone) {
    *table_slot_bytes(&cloner->clones, cloner->scratch, &value->id, sizeof value->id) = clone;
}

Value *cloner_find(const Cloner *cloner, const Value *value) {
    return value ? table_get_bytes(&cloner->clones, &value->id, sizeof value->id) : NULL;
}

Value *clone_value(Cloner *cloner, const Value *value, Graph *graph) {
    Arena *arena = &graph->model->arena;
    Value *clone = graph_add_value(graph, value->name);
    clone->type = value->type;
    clone->element = value->element;
    clone->shape = value->shape;
    clone->guessed = value->guessed;
    clone->known = value->known;
    clone->constant = value->constant;
    if (value->declared) clone->declared = arena_copy(arena, value->declared, sizeof *value->declared);
    if (value->constant && !value->producer) PUSH(arena, graph->initializers, clone);
    cloner_bind(cloner, value, clone);
    return clone;
}

static void clone_attribute(Cloner *cloner, Attribute attribute, Node *node) {
    if (attribute.reference && cloner->call) {
        const Attribute *given = attributes_find(&cloner->call->attributes, attribute.reference);
        if (!given) given = attributes_find(&cloner->call->callee->defaults, attribute.reference);
        if (!given) return;
        const char *name = attribute.name;
        attribute = *given;
        attribute.name = name;
    }

    if (attribute.graph) {
        Graph *body = graph_create(node->graph->model, node, NULL);
        clone_graph(cloner, attribute.graph, body);
        attribute.graph = body;
    }
    PUSH(node_arena(node), node->attributes, attribute);
}

Node *clone_node(Cloner *cloner, const Node *node, Graph *graph, Node *before) {
    Node *clone = graph_add_node(graph, before, node->type, node->input_count, node->output_count);
    clone->domain = node->domain;
    clone->name = node->name;
    clone->overload = node->overload;
    clone->op = node->op;
    clone->callee = node->callee;
    clone->replacement = node->replacement;
    clone->origin = node_origin(node);
    clone->line = node->line;
    clone->scope = node->scope;
    clone->guard_levels = node->guard_levels;
    clone->metadata = node->metadata;
    clone->metadata.capacity = 0;
    clone->extra = node->extra;
    clone->annotations = node->annotations;
    for (int slot = 0; slot < node->input_count; slot++)
        node_set_input(clone, slot, cloner_find(cloner, node->inputs[slot]));
    clone->attributes.items = NEW_ARRAY(&graph->model->arena, Attribute, node->attributes.count);
    clone->attributes.capacity = node->attributes.count;
    for (int i = 0; i < node->attributes.count; i++) clone_attribute(cloner, node->attributes.items[i], clone);
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot]) node_set_output(clone, slot, clone_value(cloner, node->outputs[slot], graph));
    return clone;
}

void clone_contents(Cloner *cloner, const Graph *source, Graph *graph, Node *before) {
    for (int i = 0; i < source->initializers.count; i++)
        if (!source->initializers.items[i]->is_input) clone_value(cloner, source->initializers.items[i], graph);
    EACH_NODE (node, source) clone_node(cloner, node, graph, before);
}

void clone_graph(Cloner *cloner, const Graph *source, Graph *graph) {
    graph->name = source->name;
    graph->extra = source->extra;
    for (int i = 0; i < source->inputs.count; i++)
        graph_add_input(graph, clone_value(cloner, source->inputs.items[i], graph));
    clone_contents(cloner, source, graph, NULL);
    for (int slot = 0; slot < source->sink->input_count; slot++)
        graph_add_output(graph, cloner_find(cloner, source->sink->inputs[slot]));
}

static Opsets clone_opsets(Arena *arena, const Opsets *opsets) {
    return (Opsets){arena_copy(arena, opsets->items, (size_t)opsets->count * sizeof(Opset)), opsets->count, 0};
}

Model *model_create_like(const Model *model) {
    Model *clone = model_create(model->path);
    clone->ir_version = model->ir_version;
    clone->opsets = clone_opsets(&clone->arena, &model->opsets);
    clone->extra = model->extra;
    clone->external_weights = model->external_weights;
    for (int i = 0; i < model->files.count; i++) {
        const SourceFile *file = &model->files.items[i];
        PUSH(&clone->arena, clone->files,
             (SourceFile){.path = file->path, .mapping = file->mapping, .is_borrowed = true});
    }
    return clone;
}

Model *model_clone(const Model *model) {
    Model *clone = model_create_like(model);
    Arena scratch = {0};
    Cloner cloner = {.scratch = &scratch};
    Table functions = {0};
    clone_graph(&cloner, model->graph, clone->graph);

    for (int i = 0; i < model->functions.count; i++) {
        Function *function = arena_copy(&clone->arena, model->functions.items[i], sizeof *function);
        function->opsets = clone_opsets(&clone->arena, &function->opsets);
        function->body = graph_create(clone, NULL, function);
        clone_graph(&cloner, model->functions.items[i]->body, function->body);
        PUSH(&clone->arena, clone->functions, function);
        *table_slot_bytes(&functions, &scratch, &model->functions.items[i], sizeof(Function *)) = function;
    }

    Nodes nodes = model_nodes(clone, &scratch);
    for (int i = 0; i < nodes.count; i++)
        nodes.items[i]->callee = table_get_bytes(&functions, &nodes.items[i]->callee, sizeof(Function *));
    arena_free(&scratch);
    return clone;
}
