/* A model as a whole: its life, its files, its opsets and its names. */
#include "base/file.h"
#include "base/mapping.h"
#include "ir/graph.h"

Model *model_create(const char *path) {
    Arena arena = {0};
    Model *model = NEW(&arena, Model);
    model->arena = arena;
    model->path = arena_strdup(&model->arena, path);
    model->graph = graph_create(model, NULL, NULL);
    return model;
}

void model_free(Model *model) {
    if (!model) return;
    for (int i = 0; i < model->files.count; i++) {
        const SourceFile *file = &model->files.items[i];
        if (file->mapping && !file->is_borrowed)
            mapping_close(file->mapping);
        else
            file_unmap(file->bytes);
    }
    Arena arena = model->arena;
    arena_free(&arena);
}

bool model_map_file(Model *model, const char *path, Bytes *bytes, Error *error) {
    SourceFile file = {.path = arena_strdup(&model->arena, path)};
    if (!mapping_open(path, &file.mapping, bytes, error)) return false;
    file.bytes = *bytes;
    PUSH(&model->arena, model->files, file);
    return true;
}

bool model_check_files(const Model *model, Error *error) {
    for (int i = 0; i < model->files.count; i++) {
        const SourceFile *file = &model->files.items[i];
        if (file->mapping && !mapping_is_intact(file->mapping))
            return FAIL(error, "%s has changed since it was loaded; load it again. Replacing it by a rename is safe",
                        file->path);
    }
    return true;
}

static void collect_nodes(const Graph *graph, Arena *arena, Nodes *nodes) {
    EACH_NODE (node, graph) {
        PUSH(arena, *nodes, node);
        EACH_BODY (body, node) collect_nodes(body, arena, nodes);
    }
}

Nodes model_nodes(const Model *model, Arena *arena) {
    Nodes nodes = {.items = NEW_ARRAY(arena, Node *, model->node_count), .capacity = model->node_count};
    collect_nodes(model->graph, arena, &nodes);
    for (int i = 0; i < model->functions.count; i++) collect_nodes(model->functions.items[i]->body, arena, &nodes);
    return nodes;
}

static void collect_values(const Graph *graph, Arena *arena, Values *values) {
    for (int i = 0; i < graph->inputs.count; i++) PUSH(arena, *values, graph->inputs.items[i]);
    for (int i = 0; i < graph->initializers.count; i++)
        if (!graph->initializers.items[i]->is_input) PUSH(arena, *values, graph->initializers.items[i]);

    EACH_NODE (node, graph) {
        for (int slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot]) PUSH(arena, *values, node->outputs[slot]);
        EACH_BODY (body, node) collect_values(body, arena, values);
    }
}

Values model_values(const Model *model, Arena *arena) {
    Values values = {.items = NEW_ARRAY(arena, Value *, model->value_count), .capacity = model->value_count};
    collect_values(model->graph, arena, &values);
    for (int i = 0; i < model->functions.count; i++) collect_values(model->functions.items[i]->body, arena, &values);
    return values;
}

double model_weight_bytes(const Model *model) {
    Arena scratch = {0};
    Values values = model_values(model, &scratch);
    double bytes = 0;
    for (int i = 0; i < values.count; i++)
        bytes += values.items[i]->constant ? (double)constant_size(values.items[i]->constant) : 0;
    arena_free(&scratch);
    return bytes;
}

/* The table maps each name to the number of times that it has been wished for. */
static int *times_wished(Model *model, const char *name) {
    void **entry = table_slot(&model->names, &model->arena, name);
    if (!*entry) *entry = NEW(&model->arena, int);
    return *entry;
}

static void collect_names(Model *model) {
    Arena scratch = {0};
    Nodes nodes = model_nodes(model, &scratch);
    Values values = model_values(model, &scratch);
    for (int i = 0; i < nodes.count; i++) *times_wished(model, nodes.items[i]->name) = 1;
    for (int i = 0; i < values.count; i++) *times_wished(model, values.items[i]->name) = 1;
    arena_free(&scratch);
}

const char *model_fresh_name(Model *model, const char *wish) {
    if (!model->names.count) collect_names(model);
    int *times = times_wished(model, wish);
    const char *name = wish;
    while ((*times_wished(model, name))++)
        name = arena_printf(&model->arena, "%s_%d", wish, name == wish ? *times : ++*times);
    return name;
}

Opset *opsets_standard(const Opsets *opsets) {
    for (int i = 0; i < opsets->count; i++)
        if (!*opsets->items[i].domain) return &opsets->items[i];
    return NULL;
}

void model_require_ir_for(Model *model, int opset) {
    static const int first_opset[] = {
        [5] = 10, [6] = 11, [7] = 12, [8] = 15, [9] = 19, [10] = 21, [11] = 23, [12] = 24, [13] = 25, [14] = 28};
    int version = 4;
    while (version + 1 < COUNT_OF(first_opset) && first_opset[version + 1] <= opset) version++;
    model->ir_version = MAX(model->ir_version, version);
}

int graph_opset(const Graph *graph) {
    const Opset *opset = graph->function ? opsets_standard(&graph->function->opsets) : NULL;
    if (!opset) opset = opsets_standard(&graph->model->opsets);
    return opset ? opset->version : 0;
}
