/* What a model holds. */
#include "explain/explain.h"
#include "passes/passes.h"
#include "session/runner.h"

#include <string.h>

typedef struct {
    const char *name;
    int count;
} Tally;

typedef struct {
    Table by_name;
    LIST(Tally *) in_order;
} Tallies;

static void count(Tallies *tallies, const char *name, Arena *arena) {
    Tally **tally = (Tally **)table_slot(&tallies->by_name, arena, name);
    if (!*tally) {
        *tally = arena_copy(arena, &(Tally){name}, sizeof(Tally));
        PUSH(arena, tallies->in_order, *tally);
    }
    (*tally)->count++;
}

static void print_tallies(FILE *out, const char *title, const Tallies *tallies, Arena *arena) {
    enum { WIDTH = 88 }; /* with the title, under 100 columns */
    const char *line = "";
    for (int i = 0; i < tallies->in_order.count; i++) {
        const char *item =
            arena_printf(arena, "%s (%d)", tallies->in_order.items[i]->name, tallies->in_order.items[i]->count);
        if (*line && strlen(line) + strlen(item) > WIDTH) {
            document_line(out, "%-8s %s,", title, line);
            title = line = "";
        }
        line = arena_printf(arena, "%s%s%s", line, *line ? ", " : "", item);
    }
    if (*line) document_line(out, "%-8s %s", title, line);
}

/* NULL for a node without a scope. */
static const char *scope_cut_at(const Node *node, int levels, Arena *arena) {
    Strings parts = {0};
    text_split(arena, node_scope(node, arena), "/", &parts);
    parts.count = MIN(parts.count, levels);
    if (!parts.count) return NULL;

    bool guarded = node->guard_levels << (MAX_SCOPE_DEPTH - parts.count);
    return arena_printf(arena, "%s%s", text_join(arena, &parts, "/"), guarded ? " [guarded]" : "");
}

/* The paths, cut at the deepest level that still fits a screen. */
static Tallies tally_scopes(const Nodes *nodes, Arena *arena) {
    enum { MOST_SHOWN = 24, DEEPEST = 8 };
    Tallies best = {0};
    for (int levels = 1; levels <= DEEPEST; levels++) {
        Tallies tallies = {0};
        for (int i = 0; i < nodes->count; i++) {
            const char *scope = scope_cut_at(nodes->items[i], levels, arena);
            if (scope) count(&tallies, scope, arena);
        }
        if (levels > 1 && tallies.in_order.count > MOST_SHOWN) break;
        best = tallies;
    }
    return best;
}

bool explain_model(const Explainer *explainer) {
    FILE *out = explainer->out;
    const Model *model = explainer->model;
    Arena *arena = explainer->arena;
    Nodes nodes = model_nodes(model, arena);
    Tallies ops = {0}, scopes = tally_scopes(&nodes, arena);
    Strings obstacles;
    if (!model_obstacles(model, arena, &obstacles, explainer->error)) return false;

    document_line(out, "model    %s: %d nodes, opset %d, %s of weights", model->path, nodes.count,
                  graph_opset(model->graph), text_from_bytes(model_weight_bytes(model)).text);
    for (int i = 0; i < model->graph->inputs.count; i++) {
        const Value *input = model->graph->inputs.items[i];
        document_line(out, "input    %s: %s%s", input->name, value_describe(input, arena),
                      input->constant ? ", has a default" : "");
    }

    for (int slot = 0; slot < model->graph->sink->input_count; slot++)
        document_line(out, "output   %s: %s", model->graph->sink->inputs[slot]->name,
                      value_describe(model->graph->sink->inputs[slot], arena));

    for (int i = 0; i < nodes.count; i++) count(&ops, nodes.items[i]->type, arena);
    print_tallies(out, "ops", &ops, arena);
    print_tallies(out, "scopes", &scopes, arena);
    for (int i = 0; i < obstacles.count; i++) document_line(out, "cannot execute %s", obstacles.items[i]);
    if (!obstacles.count) document_line(out, "runs     every op can be executed");
    return true;
}
