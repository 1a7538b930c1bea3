/* The public functions that give reasons. */
#include "explain/explain.h"

#include "api/handles.h"
#include "api/options.h"

#include <stdlib.h>
#include <string.h>

const char *bf16r_model_decision(const bf16r_model *model, size_t index, const char **op, int *is_bf16,
                                 const char **reason) {
    if (index >= (size_t)model->rewrite.decisions.count) return NULL;
    const Decision *decision = &model->rewrite.decisions.items[index];
    if (op) *op = decision->node->type;
    if (is_bf16) *is_bf16 = decision->precision == PRECISION_LOW;
    if (reason) *reason = decision->reason;
    return decision->label;
}

const char *bf16r_model_cast(const bf16r_model *model, size_t index, bf16r_type *to, const char **reason) {
    if (index >= (size_t)model->rewrite.casts.count) return NULL;
    const Cast *cast = &model->rewrite.casts.items[index];
    if (to) *to = (bf16r_type)cast->to;
    if (reason) *reason = cast->reason;
    return cast->tensor;
}

const char *bf16r_model_warning(const bf16r_model *model, size_t index) {
    return index < (size_t)model->rewrite.warnings.count ? model->rewrite.warnings.items[index] : NULL;
}

/* `subject` is a format or a name. */
typedef bool Explanation(const Explainer *explainer, const char *subject);

static bf16r_error *explain(const bf16r_model *model, Explanation *explanation, const char *subject, char **text) {
    Error error;
    Arena arena = {0};
    Document document;
    Explainer explainer = {
        .model = model->model,
        .rewrite = model->is_rewritten ? &model->rewrite : NULL,
        .out = document_open(&document),
        .arena = &arena,
        .error = &error,
    };
    bool ok = explanation(&explainer, subject);
    arena_free(&arena);

    char *written = document_close(&document);
    if (!ok) free(written);
    *text = ok ? written : NULL;
    return api_outcome(ok, &error);
}

static bool require_rewrite(const Explainer *explainer) {
    return explainer->rewrite ||
           FAIL_USAGE(explainer->error, "%s has not been rewritten, so there are no decisions", explainer->model->path);
}

static bool explain_in_format(const Explainer *explainer, const char *format) {
    if (!strcmp(format, "info")) return explain_model(explainer);
    if (!require_rewrite(explainer)) return false;
    if (!strcmp(format, "deploying")) return explain_deploying(explainer);
    if (!strcmp(format, "summary")) return explain_summary(explainer);
    if (!strcmp(format, "text")) return explain_as_text(explainer);
    if (!strcmp(format, "json")) return explain_as_json(explainer);
    if (!strcmp(format, "dot")) return explain_as_dot(explainer);
    return FAIL_USAGE(explainer->error, "an explanation is info, summary, text, json or dot, not \"%s\"", format);
}

static bool explain_name(const Explainer *explainer, const char *name) {
    return require_rewrite(explainer) && explain_why(explainer, name);
}

bf16r_error *bf16r_explain(const bf16r_model *model, const char *format, char **text) {
    return explain(model, explain_in_format, format, text);
}

bf16r_error *bf16r_why(const bf16r_model *model, const char *name, char **text) {
    return explain(model, explain_name, name, text);
}

bf16r_error *bf16r_about(const char *topic, const bf16r_options *options, char **text) {
    Document document = {0};
    if (!strcmp(topic, "version")) explain_version(document_open(&document));
    if (!strcmp(topic, "machine"))
        explain_machine(document_open(&document), options_for_running(api_options(options)).threads);
    if (!strcmp(topic, "ops")) explain_ops(document_open(&document));
    if (!strcmp(topic, "policy")) explain_policy_options(document_open(&document));
    *text = document_close(&document);

    Error error;
    return api_outcome(*text || FAIL_USAGE(&error, "a topic is version, machine, ops or policy, not \"%s\"", topic),
                       &error);
}
