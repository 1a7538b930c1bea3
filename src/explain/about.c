/* This build, this machine, and the ops that it knows. */
#include "base/cores.h"
#include "base/parallel.h"
#include "explain/explain.h"
#include "kernels/cpu.h"
#include "ops/op.h"

void explain_version(FILE *out) {
    OnednnVersion onednn = onednn_version();
    document_line(out, "bf16rewrite " VERSION " (oneDNN %d.%d.%d)", onednn.major, onednn.minor, onednn.patch);
}

void explain_machine(FILE *out, int threads) {
    OnednnVersion onednn = onednn_version();
    Team team = team_enter(threads ? threads : cores_allowed());
    team_leave(team);

    document_line(out, "cpu      %s, %d threads, oneDNN %d.%d.%d", cpu_isa_name(), team.threads, onednn.major,
                  onednn.minor, onednn.patch);
    document_line(out, "bf16     %s", cpu_describe_bf16());
    document_line(out,
                  "choose   to run here, %s; for a GPU, phone or browser, --to fp16; for a small file that runs "
                  "anywhere, --to fp16 --weights-only",
                  cpu_has_bf16() ? "bf16" : "--to fp16 --weights-only");
}

static const char *how_it_runs(const OpDef *op) {
    if (op->view) return "view";
    if (op->lower) return "kernel";
    if (op->eval || op->eval_dynamic_shape) return "plain loops";
    if (op->expand || op->define) return "simpler ops";
    return op_is_executable(op) ? "part of the plan" : "raised or rewritten only";
}

static const char *its_gradient(const OpDef *op) {
    if (op->grad) return "yes";
    return op->expand || op->define ? "of its parts" : "no";
}

void explain_ops(FILE *out) {
    static const char *const lists[] = {[AMP_FP32] = "fp32", [AMP_GRAY] = "gray", [AMP_LOW] = "bf16"};
    document_line(out, "| Op | Default list | Runs as | Gradient | Also known as |");
    document_line(out, "|---|---|---|---|---|");
    for (int i = 0; op_at(i); i++) {
        const OpDef *op = op_at(i);
        if (op->traits & OP_INTERNAL) continue;
        document_line(out, "| %s%s%s | %s | %s | %s | %s |", op_domain(op), op->domain ? "." : "", op->name,
                      lists[op->amp], how_it_runs(op), its_gradient(op), op->aliases ? op->aliases : "");
    }
}

void explain_policy_options(FILE *out) {
    for (OptionId id = 0; id < OPTION_COUNT; id++) {
        const Option *option = option_at(id);
        if (option->receiver == TO_POLICY)
            document_line(out, "%s%s", option->name, option->kind == KIND_SWITCH ? "" : "=");
    }
}
