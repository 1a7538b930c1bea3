/* One session's provider. ONNX Runtime asks it what it claims of each body and then of the main graph, and has each
 * claim compiled at once. It also asks before it inlines functions, which decides nothing, and again after it has
 * expanded what nobody took. */
#include "provider/provider.h"

#include <pthread.h>
#include <stdlib.h>
#include <strings.h>

#define REPORT_KEY "ep." PROVIDER_NAME ".report"

typedef struct {
    OrtEp base;
    Session session;
    Claim claim; /* the latest */
    Account account;
    bool has_bf16; /* in a body that we have taken */
    bool is_main;  /* the graph of the latest claim */
    bool is_settled, has_bad_settings;
    pthread_mutex_t lock;
    /* ONNX Runtime only logs an error in a claim, and goes on without us. So it waits for a compilation. */
    OrtStatus *failure;
} Provider;

static Provider *enter(OrtEp *base) {
    Provider *provider = (Provider *)base;
    ort = provider->session.runtime.api;
    return provider;
}

/* The main graph's claim is the last. */
static void settle(Provider *provider) {
    if (provider->is_settled) return;
    provider->is_settled = true;
    account_merge(&provider->account, &provider->claim.account);

    const OrtLogger *logger = provider->session.logger;
    const Claim *claim = &provider->claim;
    Pool pool = {0};
    const char *warning = claim->warning ? claim->warning : account_warning(&provider->account, &pool);
    if (warning) log_printf(logger, ORT_LOGGING_LEVEL_WARNING, "%s", warning);
    for (const char **remark = claim->remarks; remark && *remark; remark++)
        log_printf(logger, ORT_LOGGING_LEVEL_WARNING, "%s", *remark);
    if (provider->session.settings.explains)
        for (const char **line = account_lines(&provider->account, &pool); *line; line++)
            log_printf(logger, ORT_LOGGING_LEVEL_WARNING, "%s", *line);
    pool_free(&pool);
    claim_free(&provider->claim);

    const char *report = provider->session.settings.report;
    OrtStatus *status = report ? account_save(&provider->account, report) : NULL;
    if (status) log_printf(logger, ORT_LOGGING_LEVEL_WARNING, "%s", ort->GetErrorMessage(status));
    ort->ReleaseStatus(status);
}

/* So that there is a compilation to fail. */
static OrtStatus *claim_any_node(const OrtGraph *graph, OrtEpGraphSupportInfo *support) {
    const OrtNodeFusionOptions options = {.ort_version_supported = ORT_API_VERSION};
    Pool pool = {0};
    const OrtNode **nodes;
    size_t count;
    OrtStatus *status = list_nodes(graph, &pool, &nodes, &count);
    if (!status && count) status = ort->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(support, nodes, 1, &options);
    pool_free(&pool);
    return status;
}

static OrtStatus *get_capability(OrtEp *base, const OrtGraph *graph, OrtEpGraphSupportInfo *support) {
    Provider *provider = enter(base);
    const OrtNode *owner;
    TRY(ort->Graph_GetParentNode(graph, &owner));
    if (provider->is_settled) return NULL;
    provider->is_main = !owner;
    claim_free(&provider->claim);
    if (provider->has_bad_settings) return owner ? NULL : claim_any_node(graph, support);

    ort->ReleaseStatus(provider->failure);
    provider->failure = claim_graph(&provider->session, graph, provider->has_bf16, support, &provider->claim);
    if (provider->failure) return claim_any_node(graph, support);
    if (!owner && !provider->claim.part_count && !provider->claim.may_have_calls) settle(provider);
    return NULL;
}

/* Takes the part out of the claim. */
static OrtStatus *compile_part(Claim *claim, const OrtNode *fused, OrtNodeComputeInfo **info) {
    const char *output;
    TRY(first_result_of(fused, &claim->pool, &output));
    for (size_t i = 0; i < claim->part_count; i++) {
        Computation *part = claim->parts[i];
        if (!part || !computation_makes(part, output)) continue;
        claim->parts[i] = NULL;
        return computation_connect(part, fused, info);
    }
    return status_printf("bf16rewrite: no part makes \"%s\"", output);
}

static OrtStatus *compile(OrtEp *base, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                          OrtNodeComputeInfo **infos, OrtNode **context_nodes) {
    (void)graphs, (void)context_nodes;
    Provider *provider = enter(base);
    if (provider->failure) return status_printf("%s", ort->GetErrorMessage(provider->failure));
    for (size_t i = 0; i < count; i++) TRY(compile_part(&provider->claim, fused[i], &infos[i]));

    provider->has_bf16 |= provider->claim.has_bf16;
    provider->session.host.has_work |= provider->claim.keeps_host_busy;
    if (provider->is_main)
        settle(provider);
    else
        account_merge(&provider->account, &provider->claim.account);
    return NULL;
}

static void release_computations(OrtEp *base, OrtNodeComputeInfo **infos, size_t count) {
    (void)base;
    for (size_t i = 0; i < count; i++) computation_free((Computation *)infos[i]);
}

/* Where nothing was compiled and functions might have been inlined, only now is the last word known. */
static OrtStatus *start_run(OrtEp *base, const OrtRunOptions *options) {
    (void)options;
    Provider *provider = enter(base);
    pthread_mutex_lock(&provider->lock);
    settle(provider);
    pthread_mutex_unlock(&provider->lock);
    return NULL;
}

static OrtStatus *set_dynamic_options(OrtEp *base, const char *const *keys, const char *const *values, size_t count) {
    TRY(start_run(base, NULL));
    for (size_t i = 0; i < count; i++)
        if (!strcasecmp(keys[i], REPORT_KEY)) TRY(account_save(&((Provider *)base)->account, values[i]));
    return NULL;
}

static const char *get_name(const OrtEp *base) {
    (void)base;
    return PROVIDER_NAME;
}

OrtEp *provider_create(Runtime runtime, const OrtSessionOptions *options, const OrtLogger *logger) {
    Provider *provider = calloc(1, sizeof *provider);
    if (!provider) abort();
    provider->base = (OrtEp){
        .ort_version_supported = ORT_API_VERSION,
        .GetName = get_name,
        .GetCapability = get_capability,
        .Compile = compile,
        .ReleaseNodeComputeInfos = release_computations,
        .SetDynamicOptions = set_dynamic_options,
        .OnRunStart = start_run,
    };
    pthread_mutex_init(&provider->lock, NULL);
    provider->session.runtime = runtime;
    provider->session.logger = logger;
    enter(&provider->base);
    provider->failure = settings_read(options, &provider->session.settings);
    provider->has_bad_settings = provider->failure;
    return &provider->base;
}

void provider_free(OrtEp *base) {
    Provider *provider = enter(base);
    claim_free(&provider->claim);
    account_free(&provider->account);
    settings_free(&provider->session.settings);
    ort->ReleaseStatus(provider->failure);
    pthread_mutex_destroy(&provider->lock);
    free(provider);
}
