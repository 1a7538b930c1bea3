/* Every decision and cast, as text that diffs well and as JSON. */
#include "explain/explain.h"

void explain_cast(const Explainer *explainer, const Cast *cast) {
    Arena *arena = explainer->arena;
    Strings readers = {0};
    for (int i = 0; i < cast->readers.count; i++) PUSH(arena, readers, cast->readers.items[i]->label);
    if (cast->for_output) PUSH(arena, readers, "(output)");

    const char *direction = arena_printf(explainer->arena, "%s->%s", format_name(cast->from), format_name(cast->to));
    document_line(explainer->out, "%s %s %s for %s: %s", cast->offline ? "weight" : "cast", cast->tensor, direction,
                  text_join(arena, &readers, ", "), cast->reason);
}

static void explain_rescaling(const Explainer *explainer, const Rescaling *rescaling) {
    document_line(explainer->out, "factor %s left 2^%d, right 2^%d: %s; %s%s", rescaling->product,
                  rescaling->exponents[0], rescaling->exponents[1], rescaling->reason,
                  rescaling->undoing ? "undone in " : "they cancel", rescaling->undoing ? rescaling->undoing : "");
}

static const char *const means_sources[] = {
    [MEANS_FROM_GRAPH] = "graph",
    [MEANS_FROM_BLANK_INPUT] = "blank input",
    [MEANS_FROM_SAMPLES] = "samples",
};

static void explain_correction(const Explainer *explainer, const Correction *correction) {
    Arena *arena = explainer->arena;
    const Means *means = correction->means;
    const char *whence = "", *share = "";
    if (means)
        whence = arena_printf(arena, "; the means of \"%s\" are from the %s", means->tensor,
                              means_sources[correction->source]);
    if (means && !isnan(means->share)) share = arena_printf(arena, ", and %.0f%% of its squares", 100 * means->share);
    document_line(explainer->out, "correction %s: %s%s%s", correction->product, correction->reason, whence, share);
}

/* No alignment and no numbering, so that one changed decision is one changed line. */
bool explain_as_text(const Explainer *explainer) {
    const Rewrite *rewrite = explainer->rewrite;
    FILE *out = explainer->out;
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        document_line(out, "node %s %s %s: %s", decision->label, decision->node->type,
                      precision_name(explainer->rewrite, decision->precision), decision->reason);
    }
    for (int i = 0; i < rewrite->casts.count; i++) explain_cast(explainer, &rewrite->casts.items[i]);

    for (int i = 0; i < rewrite->rescalings.count; i++) explain_rescaling(explainer, &rewrite->rescalings.items[i]);
    for (int i = 0; i < rewrite->corrections.count; i++) explain_correction(explainer, &rewrite->corrections.items[i]);
    if (rewrite->opset_after != rewrite->opset_before)
        document_line(out, "opset %d -> %d", rewrite->opset_before, rewrite->opset_after);
    document_line(out, "casts %d", rewrite->placed.count);
    return true;
}

static json_t *summary_json(const Rewrite *rewrite) {
    static const char *const sources[] = {
        [WORK_FROM_SHAPES] = "shapes",
        [WORK_AT_TYPICAL_SIZES] = "typical sizes",
        [WORK_GUESSED] = "guess",
        [WORK_COUNTED] = "run",
    };
    json_t *json = json_object();
    json_put(json, "opset_before", json_integer(rewrite->opset_before));
    json_put(json, "opset_after", json_integer(rewrite->opset_after));
    json_put(json, "multiply_adds", json_real(rewrite->work));
    json_put(json, "bf16_share", json_real(rewrite->work ? rewrite->low_work / rewrite->work : 0));
    json_put(json, "low_share", json_real(rewrite->work ? rewrite->low_work / rewrite->work : 0));
    json_put(json, "format", json_string(rewrite->to_fp32 ? format_name(TYPE_F32) : rewrite->format->name));
    json_put(json, "weights_only", json_boolean(rewrite->weights_only));
    json_put(json, "work_from", json_string(sources[rewrite->work_source]));
    json_put(json, "casts", json_integer(rewrite->placed.count));
    json_put(json, "cast_bytes", json_real(rewrite->placed.bytes));
    json_put(json, "follow_casts", json_integer(rewrite->by_follow_rule.count));
    json_put(json, "follow_cast_bytes", json_real(rewrite->by_follow_rule.bytes));
    json_put(json, "weight_bytes_before", json_real(rewrite->weight_bytes_before));
    json_put(json, "weight_bytes_after", json_real(rewrite->weight_bytes_after));
    return json;
}

static json_t *decision_json(const Explainer *explainer, const Decision *decision) {
    Arena *arena = explainer->arena;
    json_t *json = json_object();
    json_put(json, "name", json_name(decision->label, arena));
    json_put(json, "op", json_name(decision->node->type, arena));
    json_put(json, "scope", json_name(decision->scope, arena));
    json_put(json, "precision",
             json_name(decision->precision ? precision_name(explainer->rewrite, decision->precision) : NULL, arena));
    json_put(json, "rule", json_string(rule_name(decision->rule)));
    json_put(json, "reason", json_name(decision->reason, arena));
    json_put(json, "because", json_name(decision->because ? decision->because->label : NULL, arena));
    json_put(json, "multiply_adds", json_real(decision->work));
    if (decision->is_unproven) json_put(json, "unproven", json_true());
    return json;
}

static json_t *cast_json(const Cast *cast, Arena *arena) {
    json_t *readers = json_array();
    for (int i = 0; i < cast->readers.count; i++)
        json_array_append_new(readers, json_name(cast->readers.items[i]->label, arena));

    json_t *json = json_object();
    json_put(json, "tensor", json_name(cast->tensor, arena));
    json_put(json, "result", json_name(cast->result, arena));
    json_put(json, "from", json_string(format_name(cast->from)));
    json_put(json, "to", json_string(format_name(cast->to)));
    json_put(json, "bytes", json_real(cast->bytes));
    json_put(json, "readers", readers);
    json_put(json, "for_output", json_boolean(cast->for_output));
    json_put(json, "reason", json_name(cast->reason, arena));
    return json;
}

static json_t *rescaling_json(const Rescaling *rescaling, Arena *arena) {
    json_t *json = json_object();
    json_put(json, "product", json_name(rescaling->product, arena));
    json_put(json, "left", json_real(ldexp(1, rescaling->exponents[0])));
    json_put(json, "right", json_real(ldexp(1, rescaling->exponents[1])));
    json_put(json, "reason", json_name(rescaling->reason, arena));
    json_put(json, "undone_in", json_name(rescaling->undoing, arena));
    return json;
}

static json_t *correction_json(const Correction *correction, Arena *arena) {
    json_t *json = json_object();
    json_put(json, "product", json_name(correction->product, arena));
    json_put(json, "reason", json_name(correction->reason, arena));
    if (!correction->means) return json;
    json_put(json, "tensor", json_name(correction->means->tensor, arena));
    json_put(json, "means_from", json_string(means_sources[correction->source]));
    if (!isnan(correction->means->share)) json_put(json, "share", json_real(correction->means->share));
    json_put(json, "centred", json_boolean(correction->centres));
    return json;
}

bool explain_as_json(const Explainer *explainer) {
    const Rewrite *rewrite = explainer->rewrite;
    json_t *nodes = json_array();
    for (int i = 0; i < rewrite->decisions.count; i++)
        json_array_append_new(nodes, decision_json(explainer, &rewrite->decisions.items[i]));

    json_t *casts = json_array();
    json_t *weights = json_array();
    for (int i = 0; i < rewrite->casts.count; i++) {
        const Cast *cast = &rewrite->casts.items[i];
        json_array_append_new(cast->offline ? weights : casts, cast_json(cast, explainer->arena));
    }

    json_t *factors = json_array();
    for (int i = 0; i < rewrite->rescalings.count; i++)
        json_array_append_new(factors, rescaling_json(&rewrite->rescalings.items[i], explainer->arena));

    json_t *corrections = json_array();
    for (int i = 0; i < rewrite->corrections.count; i++)
        json_array_append_new(corrections, correction_json(&rewrite->corrections.items[i], explainer->arena));

    json_t *root = json_object();
    json_put(root, "summary", summary_json(rewrite));
    json_put(root, "nodes", nodes);
    json_put(root, "casts", casts);
    json_put(root, "weights", weights);
    json_put(root, "factors", factors);
    json_put(root, "corrections", corrections);
    document_json(explainer->out, root);
    return true;
}
