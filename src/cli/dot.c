/* The rewritten graph as Graphviz's DOT, with a cluster for each scope. */
#include "cli/cli.h"

#include <stdlib.h>

/* Within quotes, Graphviz still reads backslashes and entities. */
static const char *dot_text(const char *text, Arena *arena) {
    text = text_printable(arena, text);
    char *quoted = arena_alloc(arena, 5 * strlen(text) + 1), *end = quoted;
    for (; *text; text++)
        end = *text == '&' ? stpcpy(end, "&amp;") : end + sprintf(end, strchr("\"\\", *text) ? "\\%c" : "%c", *text);
    return quoted;
}

typedef struct {
    const Node *node;
    Strings scope;
} Placed;

static int compare_scopes(const void *left, const void *right) {
    const Placed *a = left, *b = right;
    for (int i = 0; i < MIN(a->scope.count, b->scope.count); i++)
        if (strcmp(a->scope.items[i], b->scope.items[i]) != 0) return strcmp(a->scope.items[i], b->scope.items[i]);
    return a->scope.count != b->scope.count ? a->scope.count - b->scope.count : a->node->id - b->node->id;
}

static void dot_node(const Rewrite *rewrite, const Node *node, Arena *arena) {
    static const char *const colours[] = {
        [PRECISION_OTHER] = "#eeeeee", [PRECISION_FP32] = "#b9d3f5", [PRECISION_BF16] = "#f9c48d"};
    const Decision *decision = decision_of(rewrite, node);
    if (!decision)
        say("  n%d [label=\"to %s\", shape=ellipse, fillcolor=\"#fff3b0\"];", node->id,
            node->outputs[0]->type == TYPE_BF16 ? "bf16" : "fp32");
    else
        say("  n%d [label=\"%s\\n%s\", tooltip=\"%s\", fillcolor=\"%s\"];", node->id, dot_text(node->type, arena),
            dot_text(decision->label, arena), dot_text(decision->reason, arena), colours[decision->precision]);
}

static void dot_edges(const Node *node, Arena *arena) {
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *value = node->inputs[slot];
        if (!value || value_is_constant(value)) continue;
        const char *target = node_is_sink(node) && !node->graph->owner
                                 ? arena_printf(arena, "out%d", slot)
                                 : arena_printf(arena, "n%d", node_is_sink(node) ? node->graph->owner->id : node->id);
        if (!value->producer)
            say("  v%d [label=\"%s\", shape=plain, style=\"\"];", value->id, dot_text(value->name, arena));
        if (*target == 'o') say("  %s [label=\"%s\", shape=plain, style=\"\"];", target, dot_text(value->name, arena));
        say("  %c%d -> %s;", value->producer ? 'n' : 'v', value->producer ? value->producer->id : value->id, target);
    }
    EACH_BODY (body, node) dot_edges(body->sink, arena);
}

void print_dot(const Model *model, const Rewrite *rewrite, Arena *arena) {
    Nodes nodes = model_nodes(model, arena);
    LIST(Placed) placed = {0};
    for (int i = 0; i < nodes.count; i++) {
        const Node *node = nodes.items[i];
        const Decision *decision =
            decision_of(rewrite, decision_of(rewrite, node) || !node_input(node, 0) ? node : node->inputs[0]->producer);
        Strings scope = {0};
        text_split(arena, decision ? decision->scope : "", "/", &scope);
        if (node->op != &op_constant) PUSH(arena, placed, (Placed){node, scope});
    }
    if (placed.count) qsort(placed.items, (size_t)placed.count, sizeof(Placed), compare_scopes);
    say("digraph model {");
    say("  node [shape=box, style=filled, fontname=\"sans-serif\"];");
    Strings open = {0};
    for (int i = 0; i <= placed.count; i++) {
        Strings scope = i < placed.count ? placed.items[i].scope : (Strings){0};
        int shared = 0;
        while (shared < MIN(open.count, scope.count) && !strcmp(open.items[shared], scope.items[shared])) shared++;
        for (int level = shared; level < open.count; level++) say("  }");
        for (int level = shared; level < scope.count; level++)
            say("  subgraph cluster_%d_%d { label=\"%s\"; color=\"#999999\";", i, level,
                dot_text(scope.items[level], arena));
        if (i < placed.count) dot_node(rewrite, placed.items[i].node, arena);
        open = scope;
    }
    for (int i = 0; i < nodes.count; i++) dot_edges(nodes.items[i], arena);
    dot_edges(model->graph->sink, arena);
    say("}");
}
