/* The page is report.html with the comparison's JSON put in; its script draws everything from that, as text. */
#include "accuracy/report.h"

#include "base/output.h"
#include "kernels/cpu.h"

#include <stdlib.h>

__asm__(".pushsection .rodata\nreport_page: .incbin \"src/accuracy/report.html\"\n.byte 0\n.popsection");
extern const char report_page[] __attribute__((visibility("hidden")));

/* Within single quotes only a quote needs escaping; a comma would end the name, so a glob stands for it. */
static const char *as_shell_item(const char *name, Arena *arena) {
    char *item = arena_alloc(arena, 4 * strlen(name) + 1), *end = item;
    for (bool glob = strchr(name, ','); *name; name++) {
        if (*name == '\'')
            end = stpcpy(end, "'\\''");
        else
            *end++ = (char)(glob && strchr(",[]*\\", *name) ? '?' : *name);
    }
    return item;
}

const char *pin_suggestion(const Study *study, Arena *arena) {
    Ranking ranking = study_rank(study, arena);
    if (!ranking.count) return NULL;
    Nodes group = study_group(study, ranking.items[0], arena);
    Strings names = {0};
    for (int i = 0; i < group.count; i++)
        PUSH(arena, names,
             as_shell_item(i ? study->by_twin[group.items[i]->id]->label : ranking.items[0]->label, arena));
    return arena_printf(arena, "--fp32-nodes '%s'", text_join(arena, &names, ","));
}

json_t *metrics_json(const MetricsList *list, Arena *arena) {
    json_t *outputs = json_array();
    for (int i = 0; i < list->count; i++) {
        const Metrics *metrics = &list->items[i];
        json_array_append_new(
            outputs,
            json_pack("{so so so so so sI sI sf}", "name", json_name(metrics->name, arena), "relative_l2",
                      json_finite(metrics_error(metrics)), "max_error", json_finite(metrics->largest_error), "cosine",
                      json_finite(metrics_cosine(metrics)), "top1", json_finite(metrics_top1(metrics)), "nan",
                      (json_int_t)metrics->nans, "inf", (json_int_t)metrics->infinities, "outside_tolerance",
                      (double)metrics->outside_tolerance / (double)MAX(metrics->elements, 1)));
    }
    return outputs;
}

static json_t *node_json(const Study *study, const NodeStudy *node, Arena *arena) {
    return json_pack("{so so so ss so si so sb so sf}", "name", json_name(node->label, arena), "op",
                     json_name(node->node->type, arena), "scope", json_name(node->scope, arena), "precision",
                     node->lowered ? "bf16" : "fp32", "reason", json_name(node->reason, arena), "depth",
                     (int)(node - study->nodes.items), "added_error", json_finite(study_added_error(study, node)),
                     "by_gradient", node->has_gradient, "total_error", json_finite(metrics_error(&node->total)), "ms",
                     1e3 * node->seconds);
}

json_t *comparison_json(const Comparison *comparison, Arena *arena) {
    const Study *study = comparison->study;
    const char *missed = limits_missed(comparison->limits, comparison->outputs, arena);
    json_t *root = json_pack("{so so so ss sb sb sb so so}", "model", json_name(comparison->model, arena), "against",
                             json_name(comparison->against, arena), "samples", json_name(comparison->samples, arena),
                             "cpu", cpu_isa_name(), "native_bf16", cpu_has_bf16(), "has_limits",
                             limits_given(comparison->limits), "passed", !missed, "missed", json_name(missed, arena),
                             "outputs", metrics_json(comparison->outputs, arena));
    if (!study) return root;
    json_t *nodes = json_array();
    Ranking ranking = study_rank(study, arena);
    for (int i = 0; i < ranking.count; i++) json_array_append_new(nodes, node_json(study, ranking.items[i], arena));
    for (int i = 0; i < study->nodes.count; i++)
        if (!study->nodes.items[i].lowered)
            json_array_append_new(nodes, node_json(study, &study->nodes.items[i], arena));
    const NodeStudy *loss = study_first_loss(study);
    json_object_set_new(root, "first_not_finite", json_name(loss ? loss->total.name : NULL, arena));
    json_object_set_new(root, "pin", json_name(pin_suggestion(study, arena), arena));
    json_object_set_new(root, "nodes", nodes);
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

bool report_write(const Comparison *comparison, const char *path, Error *error) {
    static const char marker[] = "@DATA@";
    Output output;
    if (!output_open(&output, path, error)) return false;
    Arena arena = {0};
    json_t *data = comparison_json(comparison, &arena);
    const char *place = strstr(report_page, marker);
    fwrite(report_page, 1, (size_t)(place - report_page), output.stream);
    json_dump_callback(data, put_inert, output.stream, JSON_COMPACT | JSON_REAL_PRECISION(7));
    fputs(place + strlen(marker), output.stream);
    json_decref(data);
    arena_free(&arena);
    return output_commit(&output, error);
}
