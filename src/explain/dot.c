/* The rewritten graph as Graphviz's DOT, with a cluster for each scope. */
#include "explain/explain.h"

#include <stdlib.h>

/* Within quotes, Graphviz still reads backslashes and entities. */
static const char *dot_text(const char *text, Arena *arena) {
    text = text_printable(arena, text);
    char *quoted = arena_alloc(arena, 5 * strlen(text) + 1), *end = quoted;
    for (; *text; text++) {
        if (*text == '"' || *text == '\\') *end++ = '\\';
        *end++ = *text;
        if (*text == '&') end = stpcpy(end, "amp;");
    }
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

static void print_node(const Explainer *explainer, const Node *node) {
    FILE *out = explainer->out;
    Arena *arena = explainer->arena;
    static const char *const colours[] = {
        [PRECISION_OTHER] = "#eeeeee", [PRECISION_FP32] = "#b9d3f5", [PRECISION_LOW] = "#f9c48d"};
    const Decision *decision = decision_of(explainer->rewrite, node);
    if (!decision)
        document_line(out, "  n%d [label=\"to %s\", shape=ellipse, fillcolor=\"#fff3b0\"];", node->id,
                      format_name(node->outputs[0]->type));
    else
        document_line(out, "  n%d [label=\"%s\\n%s\", tooltip=\"%s\", fillcolor=\"%s\"];", node->id,
                      dot_text(node->type, arena), dot_text(decision->label, arena), dot_text(decision->reason, arena),
                      colours[decision->precision]);
}

static void print_name(const Explainer *explainer, const char *vertex, const Value *value) {
    document_line(explainer->out, "  %s [label=\"%s\", shape=plain, style=\"\"];", vertex,
                  dot_text(value->name, explainer->arena));
}

/* The edges into a subgraph's outputs end at its owner. */
static void print_edges(const Explainer *explainer, const Node *node) {
    Arena *arena = explainer->arena;
    const Node *reader = node_is_sink(node) ? node->graph->owner : node;
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *value = node->inputs[slot];
        if (!value || value_is_constant(value)) continue;

        const char *source =
            value->producer ? arena_printf(arena, "n%d", value->producer->id) : arena_printf(arena, "v%d", value->id);
        const char *target = reader ? arena_printf(arena, "n%d", reader->id) : arena_printf(arena, "out%d", slot);
        if (!value->producer) print_name(explainer, source, value);
        if (!reader) print_name(explainer, target, value);
        document_line(explainer->out, "  %s -> %s;", source, target);
    }
    EACH_BODY (body, node) print_edges(explainer, body->sink);
}

/* A cast lies in the scope of what it casts. */
static Strings scope_of(const Explainer *explainer, const Node *node) {
    const Decision *decision = decision_of(explainer->rewrite, node);
    if (!decision && node_input(node, 0)) decision = decision_of(explainer->rewrite, node->inputs[0]->producer);

    Strings scope = {0};
    text_split(explainer->arena, decision ? decision->scope : "", "/", &scope);
    return scope;
}

/* Closes and opens clusters to get from one scope to the next. `place` makes their names unique. */
static void change_scope(const Explainer *explainer, const Strings *from, const Strings *to, int place) {
    int shared = 0;
    while (shared < MIN(from->count, to->count) && !strcmp(from->items[shared], to->items[shared])) shared++;

    for (int level = shared; level < from->count; level++) document_line(explainer->out, "  }");
    for (int level = shared; level < to->count; level++)
        document_line(explainer->out, "  subgraph cluster_%d_%d { label=\"%s\"; color=\"#999999\";", place, level,
                      dot_text(to->items[level], explainer->arena));
}

static void print_nodes(const Explainer *explainer, const Nodes *nodes) {
    LIST(Placed) placed = {0};
    for (int i = 0; i < nodes->count; i++) {
        const Node *node = nodes->items[i];
        if (node->op != &op_constant) PUSH(explainer->arena, placed, (Placed){node, scope_of(explainer, node)});
    }
    if (placed.count) qsort(placed.items, (size_t)placed.count, sizeof(Placed), compare_scopes);

    Strings open = {0};
    for (int i = 0; i < placed.count; i++) {
        change_scope(explainer, &open, &placed.items[i].scope, i);
        print_node(explainer, placed.items[i].node);
        open = placed.items[i].scope;
    }
    change_scope(explainer, &open, &(Strings){0}, placed.count);
}

bool explain_as_dot(const Explainer *explainer) {
    Nodes nodes = model_nodes(explainer->model, explainer->arena);
    document_line(explainer->out, "digraph model {");
    document_line(explainer->out, "  node [shape=box, style=filled, fontname=\"sans-serif\"];");
    print_nodes(explainer, &nodes);
    for (int i = 0; i < nodes.count; i++) print_edges(explainer, nodes.items[i]);
    print_edges(explainer, explainer->model->graph->sink);
    document_line(explainer->out, "}");
    return true;
}
