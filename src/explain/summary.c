/* The totals of a rewrite. */
#include "explain/explain.h"
#include <string.h>

/* So that 99.96% is not shown as all of it. */
static double share_of(double part, double whole) {
    return whole ? floor(1000 * (part / whole) + 1e-9) / 10 : 0;
}

/* Less than this share is not worth a line. */
static const double noticeable = 0.005;

/* What would put an fp32 node in the low format, or why nothing would. */
static const char *remedy_for(const Rewrite *rewrite, const Decision *decision, Arena *arena) {
    const char *list = rewrite->format->type == TYPE_BF16 ? "bf16" : "low";
    switch (decision->rule) {
    case RULE_PROTECTION: return arena_printf(arena, "--no-protect %s demotes it", decision->protection);
    case RULE_DEFAULT_LIST:
    case RULE_GRAY: return arena_printf(arena, "--%s-ops %s demotes it", list, decision->node->type);
    default: return arena_printf(arena, "it stays for this: %s", decision->reason);
    }
}

typedef struct {
    const Decision *first;
    const char *remedy;
    int count;
    double work;
} Remainder;

/* The nodes that one remedy would demote count together. */
static void print_work_left(const Explainer *explainer) {
    const Rewrite *rewrite = explainer->rewrite;
    Arena *arena = explainer->arena;
    Table by_remedy = {0};
    const Remainder *largest = NULL;
    for (int i = 0; i < rewrite->decisions.count; i++) {
        const Decision *decision = &rewrite->decisions.items[i];
        if (decision->precision == PRECISION_LOW || !decision->work) continue;
        const char *remedy = remedy_for(rewrite, decision, arena);
        Remainder **entry = (Remainder **)table_slot(&by_remedy, arena, remedy);
        if (!*entry) *entry = arena_copy(arena, &(Remainder){.first = decision, .remedy = remedy}, sizeof(Remainder));
        (*entry)->count++;
        (*entry)->work += decision->work;
        if (!largest || (*entry)->work > largest->work) largest = *entry;
    }

    if (!largest || largest->work < noticeable * rewrite->work) return;
    const char *others = largest->count > 1 ? arena_printf(arena, " and %d more", largest->count - 1) : "";
    document_line(explainer->out, "left     %.1f%% of the work, in %s \"%s\"%s; %s",
                  share_of(largest->work, rewrite->work), largest->first->node->type, largest->first->label, others,
                  largest->remedy);
}

static const Decision *fp32_reader_of(const Rewrite *rewrite, const Value *weight) {
    EACH_USE (use, weight) {
        const Decision *reader = decision_of(rewrite, use->node);
        if (reader && reader->precision == PRECISION_FP32) return reader;
    }
    return NULL;
}

static void print_weight_left(const Explainer *explainer) {
    const Rewrite *rewrite = explainer->rewrite;
    Values values = model_values(explainer->model, explainer->arena);
    const Value *largest = NULL;
    double bytes = noticeable * rewrite->weight_bytes_after;
    for (int i = 0; i < values.count; i++) {
        const Value *value = values.items[i];
        if (!value->constant || value->type != TYPE_F32 || (double)constant_size(value->constant) <= bytes ||
            !fp32_reader_of(rewrite, value))
            continue;
        largest = value;
        bytes = (double)constant_size(value->constant);
    }

    if (largest)
        document_line(explainer->out, "left     %s of fp32 in weight \"%s\"; %s", text_from_bytes(bytes).text,
                      largest->name, remedy_for(rewrite, fp32_reader_of(rewrite, largest), explainer->arena));
}

static void print_weights(const Explainer *explainer) {
    const Rewrite *rewrite = explainer->rewrite;
    document_line(explainer->out, "weights  %s -> %s", text_from_bytes(rewrite->weight_bytes_before).text,
                  text_from_bytes(rewrite->weight_bytes_after).text);
}

static void print_weights_only(const Explainer *explainer) {
    const Rewrite *rewrite = explainer->rewrite;
    document_line(explainer->out, "model    %s: %d weights in %s, and all arithmetic in fp32", explainer->model->path,
                  rewrite->casts.count, rewrite->format->name);
    print_weights(explainer);
}

static void print_corrections(const Explainer *explainer) {
    int measured = 0, centred = 0;
    for (int i = 0; i < explainer->rewrite->corrections.count; i++) {
        const Correction *correction = &explainer->rewrite->corrections.items[i];
        if (!correction->means || correction->source != MEANS_FROM_SAMPLES) continue;
        measured++;
        centred += correction->centres;
    }
    if (measured)
        document_line(explainer->out, "means    measured; they correct %d biases, and %d of those centre a tensor",
                      measured, centred);
}

static void print_mixed(const Explainer *explainer) {
    static const char *const sources[] = {
        [WORK_FROM_SHAPES] = "",
        [WORK_AT_TYPICAL_SIZES] = " at typical sizes",
        [WORK_GUESSED] = ", as a guess: they depend on the data, and --inputs counts them",
        [WORK_COUNTED] = " on these inputs",
    };

    const Rewrite *rewrite = explainer->rewrite;
    FILE *out = explainer->out;
    int counts[PRECISION_COUNT] = {0};
    for (int i = 0; i < rewrite->decisions.count; i++) counts[rewrite->decisions.items[i].precision]++;

    document_line(out, "model    %s: %d nodes in %s, %d in fp32", explainer->model->path, counts[PRECISION_LOW],
                  rewrite->format->name, counts[PRECISION_FP32]);
    document_line(out, "%-8s %.1f%% of the multiply-adds%s", rewrite->format->name,
                  share_of(rewrite->low_work, rewrite->work), sources[rewrite->work_source]);
    document_line(out, "casts    %d, of %s%s; the follow rule gives %d, of %s", rewrite->placed.count,
                  text_from_bytes(rewrite->placed.bytes).text, rewrite->sizes_guessed ? " at typical sizes" : "",
                  rewrite->by_follow_rule.count, text_from_bytes(rewrite->by_follow_rule.bytes).text);
    print_weights(explainer);
    if (rewrite->is_calibrated)
        document_line(out, "range    measured, with headroom for %d times the peaks; %d products are rescaled",
                      HEADROOM, rewrite->rescalings.count);
    print_corrections(explainer);
    print_work_left(explainer);
}

bool explain_deploying(const Explainer *explainer) {
    const Rewrite *rewrite = explainer->rewrite;
    if (!rewrite->casts.count) return true;
    if (rewrite->weights_only)
        document_line(
            explainer->out,
            "stock ONNX Runtime widens these weights as it loads them, so there they save disk and not memory");
    else if (rewrite->format->type == TYPE_BF16)
        document_line(explainer->out,
                      "ONNX Runtime's CPU backend cannot execute bf16 files; `bf16rewrite run` can, and --simulate "
                      "writes one that any runtime can");
    return true;
}

bool explain_summary(const Explainer *explainer) {
    const Rewrite *rewrite = explainer->rewrite;
    FILE *out = explainer->out;
    if (rewrite->to_fp32) {
        document_line(out, "model    %s: %d tensors widened to fp32", explainer->model->path, rewrite->widened);
        print_weights(explainer);
        return true;
    }

    (rewrite->weights_only ? print_weights_only : print_mixed)(explainer);
    print_weight_left(explainer);
    if (rewrite->widened) document_line(out, "widened  %d tensors that came in 16 bits", rewrite->widened);
    if (rewrite->opset_after != rewrite->opset_before)
        document_line(out, "opset    raised from %d to %d", rewrite->opset_before, rewrite->opset_after);
    if (rewrite->work_lost_to_opset)
        document_line(out, "opset    held at %d, which keeps %.1f%% of the multiply-adds in fp32", rewrite->opset_after,
                      share_of(rewrite->work_lost_to_opset, rewrite->work));
    return true;
}
