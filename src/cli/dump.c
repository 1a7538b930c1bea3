/* --dump, as text that diffs well, as JSON, and as DOT. */
#include "cli/cli.h"

#include <stdlib.h>

static const char *direction_of(const Cast *cast) {
    return cast->to == TYPE_BF16 ? "fp32->bf16" : "bf16->fp32";
}

static Strings readers_of(const Cast *cast, Arena *arena) {
    Strings readers = {0};
    for (int i = 0; i < cast->readers.count; i++) PUSH(arena, readers, cast->readers.items[i]->label);
    return readers;
}

void say_cast(const Cast *cast, Arena *arena) {
    Strings readers = readers_of(cast, arena);
    if (cast->for_output) PUSH(arena, readers, "(output)");
    say("%s %s %s for %s: %s", cast->offline ? "weight" : "cast", cast->tensor, direction_of(cast),
        text_join(arena, &readers, ", "), cast->reason);
}

/* No alignment and no numbering, so that one changed decision is one changed line. */
static void dump_text(const Rewrite *rewrite, Arena *arena) {
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        say("node %s %s %s: %s", decision->label, decision->node->type, precision_name(decision->precision),
            decision->reason);
    }
    for (int i = 0; i < rewrite->casts.count; i++) say_cast(&rewrite->casts.items[i], arena);
    if (rewrite->opset_after != rewrite->opset_before)
        say("opset %d -> %d", rewrite->opset_before, rewrite->opset_after);
    say("casts %d", rewrite->placed.count);
}

static json_t *cast_json(const Cast *cast, Arena *arena) {
    json_t *readers = json_array();
    for (int i = 0; i < cast->readers.count; i++)
        json_array_append_new(readers, json_name(cast->readers.items[i]->label, arena));
    return json_pack("{so so ss ss sf so sb so}", "tensor", json_name(cast->tensor, arena), "result",
                     json_name(cast->result, arena), "from", cast->to == TYPE_BF16 ? "fp32" : "bf16", "to",
                     cast->to == TYPE_BF16 ? "bf16" : "fp32", "bytes", cast->bytes, "readers", readers, "for_output",
                     cast->for_output, "reason", json_name(cast->reason, arena));
}

static void dump_json(const Rewrite *rewrite, Arena *arena) {
    json_t *nodes = json_array(), *casts = json_array(), *weights = json_array();
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        json_array_append_new(
            nodes,
            json_pack("{so so so so ss so so sf}", "name", json_name(decision->label, arena), "op",
                      json_name(decision->node->type, arena), "scope", json_name(decision->scope, arena), "precision",
                      json_name(decision->precision ? precision_name(decision->precision) : NULL, arena), "rule",
                      rule_name(decision->rule), "reason", json_name(decision->reason, arena), "because",
                      json_name(decision->because ? decision->because->label : NULL, arena), "multiply_adds",
                      decision->work));
    }
    for (int i = 0; i < rewrite->casts.count; i++)
        json_array_append_new(rewrite->casts.items[i].offline ? weights : casts,
                              cast_json(&rewrite->casts.items[i], arena));
    json_t *summary = json_pack("{si si sf sf si sf si sf sf sf}", "opset_before", rewrite->opset_before, "opset_after",
                                rewrite->opset_after, "multiply_adds", rewrite->work, "bf16_share",
                                rewrite->work ? rewrite->bf16_work / rewrite->work : 0, "casts", rewrite->placed.count,
                                "cast_bytes", rewrite->placed.bytes, "follow_casts", rewrite->by_follow_rule.count,
                                "follow_cast_bytes", rewrite->by_follow_rule.bytes, "weight_bytes_before",
                                rewrite->weight_bytes_before, "weight_bytes_after", rewrite->weight_bytes_after);
    say_json(json_pack("{so so so so}", "summary", summary, "nodes", nodes, "casts", casts, "weights", weights));
}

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

static void dump_dot(const Model *model, const Rewrite *rewrite, Arena *arena) {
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

bool is_dump_format(const char *format) {
    return !*format || !strcmp(format, "text") || !strcmp(format, "json") || !strcmp(format, "dot");
}

void print_dump(Job *job, const char *format) {
    if (!strcmp(format, "json"))
        dump_json(&job->rewrite, &job->arena);
    else if (!strcmp(format, "dot"))
        dump_dot(job->model, &job->rewrite, &job->arena);
    else
        dump_text(&job->rewrite, &job->arena);
}
