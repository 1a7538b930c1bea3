/* The info command. */
#include "base/cores.h"
#include "base/parallel.h"
#include "cli/cli.h"
#include "kernels/cpu.h"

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
    if (!*tally) PUSH(arena, tallies->in_order, *tally = arena_copy(arena, &(Tally){name}, sizeof(Tally)));
    (*tally)->count++;
}

static void say_tallies(const char *title, const Tallies *tallies, Arena *arena) {
    enum { WIDTH = 88 };
    const char *line = "";
    for (int i = 0; i < tallies->in_order.count; i++) {
        const char *item =
            arena_printf(arena, "%s (%d)", tallies->in_order.items[i]->name, tallies->in_order.items[i]->count);
        if (*line && strlen(line) + strlen(item) > WIDTH) {
            say("%-8s %s,", title, line);
            title = line = "";
        }
        line = arena_printf(arena, "%s%s%s", line, *line ? ", " : "", item);
    }
    if (*line) say("%-8s %s", title, line);
}

/* The paths, cut at the deepest level that still fits a screen. */
static Tallies tally_scopes(const Nodes *nodes, Arena *arena) {
    enum { MOST_SHOWN = 24, DEEPEST = 8 };
    Tallies best = {0};
    for (int levels = 1; levels <= DEEPEST; levels++) {
        Tallies tallies = {0};
        for (int i = 0; i < nodes->count; i++) {
            Strings parts = {0};
            text_split(arena, node_scope(nodes->items[i], arena), "/", &parts);
            parts.count = MIN(parts.count, levels);
            bool guard = parts.count && nodes->items[i]->guard_levels << (MAX_SCOPE_DEPTH - parts.count);
            if (parts.count)
                count(&tallies, arena_printf(arena, "%s%s", text_join(arena, &parts, "/"), guard ? " [guarded]" : ""),
                      arena);
        }
        if (levels > 1 && tallies.in_order.count > MOST_SHOWN) break;
        best = tallies;
    }
    return best;
}

static bool describe_model(Job *job) {
    const Model *model = job->model;
    Arena *arena = &job->arena;
    Nodes nodes = model_nodes(model, arena);
    Tallies ops = {0}, scopes = tally_scopes(&nodes, arena);
    Strings obstacles;
    if (!model_obstacles(model, arena, &obstacles, &job->error)) return false;
    say("model    %s: %d nodes, opset %d, %s of weights", model->path, nodes.count, graph_opset(model->graph),
        text_from_bytes(model_weight_bytes(model)).text);
    for (int i = 0; i < model->graph->inputs.count; i++) {
        const Value *input = model->graph->inputs.items[i];
        say("input    %s: %s%s", input->name, describe_value(input, arena), input->constant ? ", has a default" : "");
    }
    for (int slot = 0; slot < model->graph->sink->input_count; slot++)
        say("output   %s: %s", model->graph->sink->inputs[slot]->name,
            describe_value(model->graph->sink->inputs[slot], arena));
    for (int i = 0; i < nodes.count; i++) count(&ops, nodes.items[i]->type, arena);
    say_tallies("ops", &ops, arena);
    say_tallies("scopes", &scopes, arena);
    for (int i = 0; i < obstacles.count; i++) say("cannot execute %s", obstacles.items[i]);
    if (!obstacles.count) say("runs     every op can be executed");
    return true;
}

/* In Markdown: docs/ops.md is this. */
static void list_ops(void) {
    static const char *const lists[] = {[AMP_FP32] = "fp32", [AMP_GRAY] = "gray", [AMP_BF16] = "bf16"};
    say("| Op | Default list | Runs as | Gradient | Also known as |");
    say("|---|---|---|---|---|");
    for (int i = 0; op_at(i); i++) {
        const OpDef *op = op_at(i);
        const char *runs = op->view                  ? "view"
                           : op->lower               ? "kernel"
                           : op->eval || op->compute ? "plain loops"
                           : op->expand              ? "simpler ops"
                           : op_is_executable(op)    ? "part of the plan"
                                                     : "raised or rewritten only";
        if (!(op->traits & OP_INTERNAL))
            say("| %s | %s | %s | %s | %s |", op->name, lists[op->amp], runs,
                op->grad     ? "yes"
                : op->expand ? "of its parts"
                             : "no",
                op->aliases ? op->aliases : "");
    }
}

static bool info(Job *job) {
    if (job->options.ops) return list_ops(), true;
    const Strings *paths = &job->options.paths;
    OnednnVersion onednn = onednn_version();
    if (paths->count && !load_model(paths->items[0], &job->model, &job->error)) return false;
    Team team = team_enter(job->options.run.threads ? job->options.run.threads : cores_allowed());
    team_leave(team);
    say("cpu      %s, %d threads, oneDNN %d.%d.%d", cpu_isa_name(), team.threads, onednn.major, onednn.minor,
        onednn.patch);
    say("bf16     %s", describe_bf16());
    return !job->model || describe_model(job);
}

const Command info_command = {
    "info",
    0,
    1,
    0,
    "ops",
    "bf16rewrite info [MODEL] [--ops]\n\n"
    "Shows whether this CPU has bf16 instructions, and the model's inputs, outputs, ops, scopes\n"
    "and whatever in it cannot be executed. --ops lists the ops that bf16rewrite knows.\n\n"
    "Example: bf16rewrite info model.onnx\n",
    info,
};
