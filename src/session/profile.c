/* A profile as a table, and as JSON. */
#include "session/profile.h"

#include "kernels/cpu.h"

Profile profile_take(const Context *context, Arena *arena) {
    int threads = context_counts(context).threads;
    Profile profile = {
        .steps = context_steps(context, arena),
        .peak_fp32 = cpu_measure_peak(false, threads),
        .peak_bf16 = cpu_measure_peak(true, threads),
        .bandwidth = cpu_measure_bandwidth(threads),
    };
    for (int i = 0; i < profile.steps.count; i++) profile.weight_bytes += profile.steps.items[i]->weight_bytes;
    return profile;
}

static const char *const kind_names[] = {
    [STEP_KERNEL] = "kernels", [STEP_CAST] = "casts", [STEP_REORDER] = "reorders", [STEP_PLAIN_LOOPS] = "plain loops"};

static double step_ms(const StepInfo *step) {
    return step->runs ? 1e3 * step->seconds / step->runs : 0;
}

static double step_gflops(const StepInfo *step) {
    return step->seconds ? 2e-6 * step->work / step_ms(step) : 0;
}

static double share_of_peak(const Profile *profile, const StepInfo *step) {
    double peak = step->type == TYPE_BF16 ? profile->peak_bf16 : profile->peak_fp32;
    return peak ? step_gflops(step) / peak : 0;
}

void profile_print(const Profile *profile, FILE *out, Arena *arena) {
    double totals[COUNT_OF(kind_names)] = {0}, total = 0;
    int counts[COUNT_OF(kind_names)] = {0};
    document_line(out, "%8s %8s %5s  %-4s  %-18s  %-30s  %s", "ms", "GFLOP/s", "peak", "type", "op", "implementation",
                  "node");
    for (int i = 0; i < profile->steps.count; i++) {
        const StepInfo *step = profile->steps.items[i];
        const char *rate =
            step->work ? arena_printf(arena, "%8.1f %4.0f%%", step_gflops(step), 100 * share_of_peak(profile, step))
                       : "";
        document_line(out, "%8.3f %14s  %-4s  %-18s  %-30s  %s %s%s", step_ms(step), rate, dtype_name(step->type),
                      step_title(step, arena), step->implementation, step->label, shape_text(&step->shape).text,
                      step->slow ? " (slow)" : "");
        totals[step->kind] += step_ms(step);
        total += step_ms(step);
        counts[step->kind]++;
    }

    for (int kind = 0; kind < COUNT_OF(kind_names); kind++)
        if (counts[kind])
            document_line(out, "%8.3f ms, %4.1f%%, in %d %s", totals[kind], 100 * totals[kind] / total, counts[kind],
                          kind_names[kind]);

    document_line(out, "+ marks a fused epilogue. Measured peak: %.0f GFLOP/s in fp32, %.0f in bf16.",
                  profile->peak_fp32, profile->peak_bf16);
    document_line(out, "A run reads %s of packed weights, in %.3f ms at the measured %.1f GB/s.",
                  text_from_bytes(profile->weight_bytes).text,
                  profile->bandwidth ? 1e-6 * profile->weight_bytes / profile->bandwidth : 0, profile->bandwidth);
}

static json_t *step_json(const Profile *profile, const StepInfo *step, Arena *arena) {
    json_t *json = json_object();
    json_put(json, "node", json_name(step->label, arena));
    json_put(json, "op", json_string(step->op));
    json_put(json, "kind", json_string(kind_names[step->kind]));
    json_put(json, "type", json_string(dtype_name(step->type)));
    json_put(json, "implementation", json_string(step->implementation));
    json_put(json, "ms", json_real(step_ms(step)));
    json_put(json, "gflops", json_real(step_gflops(step)));
    json_put(json, "share_of_peak", json_real(share_of_peak(profile, step)));
    json_put(json, "epilogue", json_boolean(step->fused_epilogue));
    json_put(json, "slow", json_boolean(step->slow));
    return json;
}

void profile_add_to_json(const Profile *profile, json_t *root, Arena *arena) {
    json_t *steps = json_array();
    for (int i = 0; i < profile->steps.count; i++)
        json_array_append_new(steps, step_json(profile, profile->steps.items[i], arena));

    json_put(root, "peak_gflops_fp32", json_real(profile->peak_fp32));
    json_put(root, "peak_gflops_bf16", json_real(profile->peak_bf16));
    json_put(root, "bandwidth_gbs", json_real(profile->bandwidth));
    json_put(root, "weight_bytes", json_real(profile->weight_bytes));
    json_put(root, "steps", steps);
}
