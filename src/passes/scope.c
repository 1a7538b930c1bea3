/* Where in the source model's modules a node came from. */
#include "base/text.h"
#include "passes/passes.h"

/* From "['', 'encoder', 'encoder.layer.0', 'linear']": each module's full name, then the op's own. */
static const char *from_name_scopes(const char *list, Arena *arena) {
    Strings modules = {0}, path = {0};
    text_split(arena, list, "[],'\"", &modules);
    for (int i = 0; i + 1 < modules.count; i++) {
        size_t parent = i ? strlen(modules.items[i - 1]) : 0;
        bool nested = i && !strncmp(modules.items[i], modules.items[i - 1], parent) && modules.items[i][parent] == '.';
        PUSH(arena, path, modules.items[i] + (nested ? parent + 1 : 0));
    }
    return text_join(arena, &path, "/");
}

const char *node_scope(const Node *node, Arena *arena) {
    if (node->scope) return node->scope;
    for (int i = 0; i < node->metadata.count; i++)
        if (!strcmp(node->metadata.items[i].key, "pkg.torch.onnx.name_scopes"))
            return from_name_scopes(node->metadata.items[i].value, arena);
    const char *start = *node->name == '/' ? node->name + 1 : node->name;
    const char *end = strrchr(start, '/');
    return end ? arena_strndup(arena, start, (size_t)(end - start)) : "";
}

void model_borrow_scopes(Model *model, const Model *other) {
    Arena scratch = {0};
    Table makers = {0};
    Nodes lenders = model_nodes(other, &scratch), nodes = model_nodes(model, &scratch);
    for (int i = 0; i < lenders.count; i++)
        if (node_output(lenders.items[i], 0))
            *table_slot(&makers, &scratch, lenders.items[i]->outputs[0]->name) = lenders.items[i];

    for (int i = 0; i < nodes.count; i++) {
        Node *node = nodes.items[i];
        const Node *lender = node_output(node, 0) ? table_get(&makers, node->outputs[0]->name) : NULL;
        if (!lender) continue;
        node->scope = arena_strdup(&model->arena, node_scope(lender, &scratch));
        node->guard_levels = lender->guard_levels;
    }
    arena_free(&scratch);
}
