/* --dump, as text that diffs well and as JSON. */
#include "cli/cli.h"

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

bool is_dump_format(const char *format) {
    return !*format || !strcmp(format, "text") || !strcmp(format, "json") || !strcmp(format, "dot");
}

void print_dump(Job *job, const char *format) {
    if (!strcmp(format, "json"))
        dump_json(&job->rewrite, &job->arena);
    else if (!strcmp(format, "dot"))
        print_dot(job->model, &job->rewrite, &job->arena);
    else
        dump_text(&job->rewrite, &job->arena);
}
