/* The totals of a rewrite. */
#include "explain/explain.h"

/* So that 99.96% is not shown as all of it. */
static double share_of(double part, double whole) {
    return whole ? floor(1000 * (part / whole) + 1e-9) / 10 : 0;
}

bool explain_summary(const Explainer *explainer) {
    const Rewrite *rewrite = explainer->rewrite;
    FILE *out = explainer->out;
    int counts[PRECISION_COUNT] = {0};
    for (int i = 0; i < rewrite->decisions.count; i++) counts[rewrite->decisions.items[i].precision]++;
    document_line(out, "model    %s: %d nodes in bf16, %d in fp32", explainer->model->path, counts[PRECISION_BF16],
                  counts[PRECISION_FP32]);
    document_line(out, "bf16     %.1f%% of the multiply-adds", share_of(rewrite->bf16_work, rewrite->work));
    document_line(out, "casts    %d, of %s%s; the follow rule gives %d, of %s", rewrite->placed.count,
                  text_from_bytes(rewrite->placed.bytes).text, rewrite->sizes_guessed ? " at typical sizes" : "",
                  rewrite->by_follow_rule.count, text_from_bytes(rewrite->by_follow_rule.bytes).text);
    document_line(out, "weights  %s -> %s", text_from_bytes(rewrite->weight_bytes_before).text,
                  text_from_bytes(rewrite->weight_bytes_after).text);
    if (rewrite->opset_after != rewrite->opset_before)
        document_line(out, "opset    raised from %d to %d", rewrite->opset_before, rewrite->opset_after);
    if (rewrite->work_lost_to_opset)
        document_line(out, "opset    held at %d, which keeps %.1f%% of the multiply-adds in fp32", rewrite->opset_after,
                      share_of(rewrite->work_lost_to_opset, rewrite->work));
    return true;
}
