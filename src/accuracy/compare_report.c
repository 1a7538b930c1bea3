/* A comparison in each form. The page is compare_report.html with the JSON put in; its script draws everything from
 * that. */
#include "accuracy/compare.h"

#include "accuracy/verdict_report.h"
#include "kernels/cpu.h"

#include <stdlib.h>

__asm__(".pushsection .rodata\nreport_page: .incbin \"src/accuracy/compare_report.html\"\n.byte 0\n.popsection");
extern const char report_page[] __attribute__((visibility("hidden")));

/* Within single quotes only a quote needs escaping; a comma would end the name, so a glob stands for it. */
static const char *as_shell_item(const char *name, Arena *arena) {
    char *item = arena_alloc(arena, 4 * strlen(name) + 1), *end = item;
    bool is_glob = strchr(name, ',');
    for (; *name; name++) {
        if (*name == '\'')
            end = stpcpy(end, "'\\''");
        else if (is_glob && strchr(",[]*\\", *name))
            *end++ = '?';
        else
            *end++ = *name;
    }
    return item;
}

/* The option that would keep the worst node, and the light ones around it, in fp32; or NULL. */
static const char *suggest_pins(const NodeErrors *errors, Arena *arena) {
    Ranking ranking = node_errors_rank(errors, arena);
    if (!ranking.count) return NULL;
    Nodes group = node_errors_group(errors, ranking.items[0], arena);
    Strings names = {0};
    for (int i = 0; i < group.count; i++)
        PUSH(arena, names,
             as_shell_item(i ? errors->by_rewritten[group.items[i]->id]->label : ranking.items[0]->label, arena));
    return arena_printf(arena, "--fp32-nodes '%s'", text_join(arena, &names, ","));
}

static void print_nodes(FILE *out, const NodeErrors *errors, Arena *arena) {
    enum { SHOWN = 15 }; /* with the rest, one screen */
    Ranking ranking = node_errors_rank(errors, arena);
    bool some_are_local = false;
    fputs("\n", out);
    document_line(out, "%4s  %9s  %12s  %s", "rank", "adds", "error so far", "node");
    for (int i = 0; i < MIN(ranking.count, SHOWN); i++) {
        const NodeError *node = ranking.items[i];
        some_are_local |= !node->has_gradient;
        const char *so_far = node->is_traced ? arena_printf(arena, "%.2e", metrics_error(&node->total)) : "-";
        document_line(out, "%4d  %8.2e%c  %12s  %s (%s)", i + 1, node_errors_added(errors, node),
                      node->has_gradient ? ' ' : '*', so_far, node->label, node->node->type);
    }
    if (ranking.count > SHOWN)
        document_line(out, "      and %d more, which --json and --report list", ranking.count - SHOWN);
    if (some_are_local) document_line(out, "* no gradient reaches the node, so this is the error of its own result");

    const NodeError *loss = node_errors_first_not_finite(errors);
    if (loss)
        document_line(out, "the first tensor that stops being finite is \"%s\", made by %s \"%s\"", loss->total.name,
                      loss->node->type, loss->label);
    if (ranking.count) document_line(out, "to keep the worst in fp32: %s", suggest_pins(errors, arena));
}

static void print_ranges(FILE *out, const Ranges *ranges, Arena *arena) {
    const Gauged *overflow = ranges_first_overflow(ranges, arena), *tightest = NULL;
    if (overflow) {
        const Node *maker = overflow->value->producer;
        document_line(out, "range    the first tensor that overflows is \"%s\", made by %s \"%s\"",
                      overflow->value->name, maker->type, node_label(maker));
    }
    for (int i = 0; i < ranges->count; i++) {
        const Gauged *gauged = &ranges->items[i];
        if (gauged->meter.peak && ranges_headroom(gauged) && (!tightest || gauged->meter.peak > tightest->meter.peak))
            tightest = gauged;
    }
    if (tightest)
        document_line(out,
                      "range    of the finite tensors, \"%s\" has the least headroom: it peaks at %.5g, and could be "
                      "%.3g times that",
                      tightest->value->name, tightest->meter.peak, ranges_headroom(tightest));
}

static void print_peer(FILE *out, const PeerTiming *peer) {
    document_line(out, "%.2f times as fast as %s in fp32: %.3g ms a run, against %.3g",
                  peer->seconds / peer->own_seconds, peer->name, 1e3 * peer->own_seconds, 1e3 * peer->seconds);
}

static void print_text(FILE *out, const Comparison *comparison, Arena *arena) {
    document_line(out, "%s against %s, on %s", comparison->model, comparison->against, comparison->samples);
    const char *digest = comparison->options->digest;
    document_line(out, "bf16rewrite " VERSION " on %s%s%s", cpu_model_name(arena),
                  digest ? "; the model's XXH128 is " : "", digest ? digest : "");
    verdict_print(out, &comparison->verdict, arena);
    print_ranges(out, &comparison->ranges, arena);
    if (comparison->options->peer.name) print_peer(out, &comparison->options->peer);
    if (comparison->nodes) print_nodes(out, comparison->nodes, arena);

    if (comparison->verdict.missed)
        document_line(out, "missed: %s", comparison->verdict.missed);
    else if (criteria_have_limits(comparison->options->criteria))
        document_line(out, "all limits are met");
}

static void print_output_summary(FILE *out, const Verdict *verdict, int subject, Arena *arena) {
    const Metrics *output = &verdict->outputs.items[subject];
    if (output->mismatch) {
        document_line(out, "error    %s %s", output->name, output->mismatch);
        return;
    }
    double top1 = metrics_top1(output);
    document_line(out, "error    %s: %.2e as written, %.2e as executed (relative L2 against fp32)%s", output->name,
                  metrics_error(&verdict->readings[AS_WRITTEN].items[subject]),
                  metrics_error(&verdict->readings[AS_EXECUTED].items[subject]),
                  isnan(top1) ? "" : arena_printf(arena, ", same top-1 in %.1f%%", 100 * top1));
}

static void print_summary(FILE *out, const Comparison *comparison, Arena *arena) {
    enum { SHOWN = 8 }; /* a decoder has dozens of outputs */
    const MetricsList *outputs = &comparison->verdict.outputs;
    document_line(out, "inputs   %s", comparison->samples);
    for (int i = 0; i < MIN(outputs->count, SHOWN); i++) {
        print_output_summary(out, &comparison->verdict, i, arena);
    }
    if (outputs->count > SHOWN)
        document_line(out, "error    at most %.2e over all %d outputs; `compare` lists them",
                      metrics_worst_error(outputs), outputs->count);

    print_ranges(out, &comparison->ranges, arena);
    double full = comparison->reference_seconds, low = comparison->candidate_seconds;
    if (comparison->options->speed)
        document_line(out, "time     fp32 %.3f ms, %s %.3f ms (%.2f times as fast)", 1e3 * full, comparison->format,
                      1e3 * low, full / low);
    document_line(out, "cpu      %s: bf16 is %s", cpu_isa_name(), cpu_describe_bf16());
}

static json_t *node_json(const Comparison *comparison, const NodeError *node, Arena *arena) {
    const NodeErrors *errors = comparison->nodes;
    json_t *json = json_object();
    json_put(json, "name", json_name(node->label, arena));
    json_put(json, "op", json_name(node->node->type, arena));
    json_put(json, "scope", json_name(node->scope, arena));
    json_put(json, "precision", json_string(node->demoted ? comparison->format : "fp32"));
    json_put(json, "reason", json_name(node->reason, arena));
    json_put(json, "depth", json_integer(node - errors->nodes.items));
    json_put(json, "added_error", json_finite(node_errors_added(errors, node)));
    json_put(json, "by_gradient", json_boolean(node->has_gradient));
    json_put(json, "total_error", json_finite(node->is_traced ? metrics_error(&node->total) : NAN));
    json_put(json, "traced", json_boolean(node->is_traced));
    json_put(json, "ms", json_real(1e3 * node->seconds));
    return json;
}

/* The demoted nodes come first, the worst at the top. */
static void add_nodes(json_t *root, const Comparison *comparison, Arena *arena) {
    const NodeErrors *errors = comparison->nodes;
    json_t *nodes = json_array();
    Ranking ranking = node_errors_rank(errors, arena);
    for (int i = 0; i < ranking.count; i++)
        json_array_append_new(nodes, node_json(comparison, ranking.items[i], arena));
    for (int i = 0; i < errors->nodes.count; i++)
        if (!errors->nodes.items[i].demoted)
            json_array_append_new(nodes, node_json(comparison, &errors->nodes.items[i], arena));

    const NodeError *loss = node_errors_first_not_finite(errors);
    json_put(root, "first_not_finite", json_name(loss ? loss->total.name : NULL, arena));
    json_put(root, "pin", json_name(suggest_pins(errors, arena), arena));
    json_put(root, "nodes", nodes);
}

static void add_ranges(json_t *root, const Ranges *ranges, Arena *arena) {
    json_t *tensors = json_array();
    for (int i = 0; i < ranges->count; i++) {
        const Gauged *gauged = &ranges->items[i];
        if (!gauged->meter.has_run) continue;
        json_t *json = json_object();
        json_put(json, "tensor", json_name(gauged->value->name, arena));
        json_put(json, "peak", json_real(gauged->meter.peak));
        json_put(json, "headroom", json_finite(ranges_headroom(gauged)));
        json_array_append_new(tensors, json);
    }
    const Gauged *overflow = ranges_first_overflow(ranges, arena);
    json_put(root, "first_overflow", json_name(overflow ? overflow->value->name : NULL, arena));
    json_put(root, "ranges", tensors);
}

static json_t *peer_json(const PeerTiming *peer, Arena *arena) {
    json_t *json = json_object();
    json_put(json, "name", json_name(peer->name, arena));
    json_put(json, "ms", json_finite(1e3 * peer->seconds));
    json_put(json, "own_ms", json_finite(1e3 * peer->own_seconds));
    json_put(json, "speedup", json_finite(peer->seconds / peer->own_seconds));
    return json;
}

static json_t *comparison_json(const Comparison *comparison, Arena *arena) {
    json_t *root = json_object();
    json_put(root, "version", json_string(VERSION));
    json_put(root, "model", json_name(comparison->model, arena));
    json_put(root, "model_hash", json_name(comparison->options->digest, arena));
    json_put(root, "against", json_name(comparison->against, arena));
    json_put(root, "format", json_string(comparison->format));
    json_put(root, "samples", json_name(comparison->samples, arena));
    json_put(root, "cpu", json_string(cpu_isa_name()));
    json_put(root, "cpu_name", json_name(cpu_model_name(arena), arena));
    json_put(root, "native_bf16", json_boolean(cpu_has_bf16()));
    json_put(root, "has_limits", json_boolean(criteria_have_limits(comparison->options->criteria)));
    json_put(root, "chaotic", json_boolean(comparison->is_chaotic));
    verdict_add_to_json(&comparison->verdict, root, arena);

    if (comparison->options->speed) {
        json_put(root, "reference_ms", json_real(1e3 * comparison->reference_seconds));
        json_put(root, "candidate_ms", json_real(1e3 * comparison->candidate_seconds));
    }
    if (comparison->options->peer.name) json_put(root, "peer", peer_json(&comparison->options->peer, arena));
    if (comparison->nodes) add_nodes(root, comparison, arena);
    if (comparison->ranges.count) add_ranges(root, &comparison->ranges, arena);
    return root;
}

/* No name may close the script element that the data lies in. */
static int put_inert(const char *text, size_t size, void *stream) {
    for (size_t i = 0; i < size; i++) {
        if (text[i] == '<')
            fputs("\\u003c", stream);
        else
            putc(text[i], stream);
    }
    return 0;
}

static void print_page(FILE *out, const json_t *data) {
    static const char marker[] = "@DATA@";
    const char *place = strstr(report_page, marker);
    fwrite(report_page, 1, (size_t)(place - report_page), out);
    json_dump_callback(data, put_inert, out, JSON_COMPACT | JSON_REAL_PRECISION(7));
    fputs(place + strlen(marker), out);
}

void comparison_write(const Comparison *comparison, Report *report, Arena *arena) {
    json_t *json = comparison_json(comparison, arena);
    report->missed = comparison->verdict.missed;
    print_text(report_open(report, REPORT_TEXT), comparison, arena);
    print_summary(report_open(report, REPORT_SUMMARY), comparison, arena);
    print_page(report_open(report, REPORT_HTML), json);
    document_json(report_open(report, REPORT_JSON), json);
}
