/* Claiming nodes of one graph. ONNX Runtime cannot take a node back once it is compiled, so all that may fail is done
 * here: the parts are cut and readied before any node is claimed. */
#include "provider/provider.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* What a node is, with all that lies inside it. */
typedef struct {
    bool has_bf16;
    bool is_assigned; /* to a provider that came before us, or as a part of ours in a body */
    bool captures;    /* its bodies read tensors from around it, other than weights */
    bool may_be_call;
} Facts;

typedef struct {
    Session *session;
    const OrtGraph *graph;
    const OrtNode **nodes;
    size_t count;
    Facts *facts, all;
    bool is_body;
    Claim *claim;
    Pool *pool;
} Claimer;

static OrtStatus *read_values(const OrtNode *node, NodeSide side, Pool *pool, Facts *facts) {
    ValueList values;
    TRY(list_node_values(node, side, pool, &values));
    for (size_t i = 0; i < values.count; i++) {
        ONNXTensorElementDataType type;
        bool is_weight = true;
        if (!values.items[i]) continue;
        TRY(element_type_of(values.items[i], &type));
        if (side == NODE_CAPTURES) TRY(ort->ValueInfo_IsConstantInitializer(values.items[i], &is_weight));
        facts->has_bf16 |= type == ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16;
        facts->captures |= !is_weight;
    }
    return NULL;
}

static OrtStatus *read_facts(const OrtNode *node, Pool *pool, Facts *facts);

static OrtStatus *read_body(const OrtGraph *body, Pool *pool, Facts *facts) {
    const OrtNode **nodes;
    size_t count;
    TRY(list_nodes(body, pool, &nodes, &count));
    for (size_t i = 0; i < count; i++) TRY(read_facts(nodes[i], pool, facts));
    return NULL;
}

static OrtStatus *read_origin(const OrtNode *node, Facts *facts) {
    const char *provider, *domain;
    TRY(ort->Node_GetEpName(node, &provider));
    TRY(ort->Node_GetDomain(node, &domain));
    facts->is_assigned |= provider && *provider;
    facts->may_be_call |= *domain && strcmp(domain, "com.microsoft") != 0 && strcmp(domain, "ai.onnx.ml") != 0;
    return NULL;
}

static OrtStatus *read_facts(const OrtNode *node, Pool *pool, Facts *facts) {
    TRY(read_origin(node, facts));
    for (NodeSide side = NODE_INPUTS; side < NODE_SIDES; side++) TRY(read_values(node, side, pool, facts));

    const OrtGraph **bodies;
    size_t body_count;
    TRY(list_bodies(node, pool, &bodies, &body_count));
    for (size_t body = 0; body < body_count; body++) TRY(read_body(bodies[body], pool, facts));
    return NULL;
}

static OrtStatus *read_graph(Claimer *claimer) {
    const OrtNode *owner;
    TRY(ort->Graph_GetParentNode(claimer->graph, &owner));
    claimer->is_body = owner;
    TRY(list_nodes(claimer->graph, claimer->pool, &claimer->nodes, &claimer->count));
    claimer->facts = POOL_ARRAY(claimer->pool, Facts, claimer->count);
    for (size_t i = 0; i < claimer->count; i++) {
        Facts *facts = &claimer->facts[i];
        TRY(read_facts(claimer->nodes[i], claimer->pool, facts));
        claimer->all.has_bf16 |= facts->has_bf16;
        claimer->all.is_assigned |= facts->is_assigned;
        claimer->all.may_be_call |= facts->may_be_call;
    }
    return NULL;
}

/* Earlier ones do not pass on to a fused node what its bodies capture. */
static bool passes_captures(const char *version) {
    char *rest;
    long major = strtol(version, &rest, 10), minor = *rest ? strtol(rest + 1, NULL, 10) : 0;
    return major > 1 || minor >= 27;
}

static OrtStatus *list_kept(const Claimer *claimer, const char ***kept) {
    const char **next = *kept = POOL_ARRAY(claimer->pool, const char *, claimer->count + 1);
    for (size_t i = 0; i < claimer->count; i++) {
        const Facts *facts = &claimer->facts[i];
        if (facts->is_assigned || (facts->captures && !passes_captures(claimer->session->runtime.version)))
            TRY(first_result_of(claimer->nodes[i], claimer->pool, next++));
    }
    return NULL;
}

static OrtStatus *leave_all(const Claimer *claimer, const char *reason) {
    for (size_t i = 0; i < claimer->count; i++)
        TRY(account_leave(&claimer->claim->account, claimer->nodes[i], reason, 0));
    claimer->claim->warning = pool_printf(claimer->pool, "the whole model is left to ONNX Runtime: %s", reason);
    return NULL;
}

/* Frees the status. */
static OrtStatus *leave_all_after(const Claimer *claimer, OrtStatus *status) {
    OrtStatus *outcome = leave_all(claimer, ort->GetErrorMessage(status));
    ort->ReleaseStatus(status);
    return outcome;
}

static OrtStatus *ready_parts(const Claimer *claimer, const bf16r_partition *partition) {
    Claim *claim = claimer->claim;
    size_t count = 0;
    while (bf16r_partition_part(partition, count)) count++;
    claim->parts = POOL_ARRAY(claimer->pool, Computation *, count);
    for (size_t i = 0; i < count; i++)
        TRY(computation_create(bf16r_partition_part(partition, i), claimer->session,
                               &claim->parts[claim->part_count++]));
    return NULL;
}

static OrtStatus *account_for(const Claimer *claimer, const bf16r_partition *partition) {
    Claim *claim = claimer->claim;
    Account *account = &claim->account;
    for (size_t i = 0; i < claimer->count; i++) {
        const char *reason;
        double work;
        if (claimer->facts[i].is_assigned) continue;
        if (bf16r_partition_node(partition, i, &reason, &work) < 0) {
            TRY(account_leave(account, claimer->nodes[i], reason, work));
            continue;
        }
        account->taken++;
        account->work += work;
        account->taken_work += work;
    }
    account->parts = claim->part_count;
    account->bf16_work = bf16r_partition_bf16_multiply_adds(partition);
    claim->keeps_host_busy = bf16r_partition_keeps_host_busy(partition);

    size_t count = 0;
    while (bf16r_partition_warning(partition, count)) count++;
    claim->remarks = POOL_ARRAY(claimer->pool, const char *, count + 1);
    for (size_t i = 0; i < count; i++)
        claim->remarks[i] = pool_printf(claimer->pool, "%s", bf16r_partition_warning(partition, i));
    return NULL;
}

/* A weight that the user has replaced must be passed to us, and so then must all. */
static OrtStatus *hand_in(const Claimer *claimer, const bf16r_partition *partition, bool needs_weights,
                          OrtEpGraphSupportInfo *support) {
    const OrtNodeFusionOptions options = {.ort_version_supported = ORT_API_VERSION,
                                          .drop_constant_initializers = !needs_weights};
    const OrtNode **members = POOL_ARRAY(claimer->pool, const OrtNode *, claimer->count);
    for (int part = 0; part < (int)claimer->claim->part_count; part++) {
        size_t found = 0;
        for (size_t i = 0; i < claimer->count; i++)
            if (bf16r_partition_node(partition, i, NULL, NULL) == part) members[found++] = claimer->nodes[i];
        TRY(ort->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(support, members, found, &options));
    }
    return NULL;
}

static void drop_parts(Claim *claim) {
    for (size_t i = 0; i < claim->part_count; i++) computation_free(claim->parts[i]);
    claim->part_count = 0;
}

static OrtStatus *claim_imported(const Claimer *claimer, const Import *import, const char *file, bool rewrites,
                                 OrtEpGraphSupportInfo *support) {
    const Settings *settings = &claimer->session->settings;
    const char **kept;
    TRY(list_kept(claimer, &kept));
    bf16r_partition *partition;
    bf16r_error *error = bf16r_partition_new(import->model, rewrites ? settings->policy : NULL, file, kept,
                                             settings->takes_all, &partition);
    if (error && bf16r_error_cause(error) == BF16R_USAGE) return status_from(error);
    if (error) return leave_all_after(claimer, status_from(error));

    OrtStatus *status = ready_parts(claimer, partition);
    if (status) {
        drop_parts(claimer->claim);
        status = leave_all_after(claimer, status);
    } else {
        status = account_for(claimer, partition);
        if (!status) status = hand_in(claimer, partition, import->replaced, support);
    }
    bf16r_partition_free(partition);
    return status;
}

/* NULL for a session that is made from bytes, whose path may be made up, and for ONNX Runtime's own format. */
static OrtStatus *find_file(const Claimer *claimer, const char **file) {
    *file = claimer->session->settings.original;
    if (*file) return access(*file, R_OK) ? status_printf("bf16rewrite: original: cannot read %s", *file) : NULL;

    TRY(ort->Graph_GetModelPath(claimer->graph, file));
    const char *suffix = *file ? strrchr(*file, '.') : NULL;
    if (!*file || access(*file, R_OK) || (suffix && !strcmp(suffix, ".ort"))) *file = NULL;
    return NULL;
}

static OrtStatus *import_and_claim(const Claimer *claimer, bool has_bf16, OrtEpGraphSupportInfo *support) {
    const Settings *settings = &claimer->session->settings;
    const char *file;
    TRY(find_file(claimer, &file));

    Import import = {0};
    OrtStatus *status = import_graph(claimer->graph, settings->original ? NULL : file, settings, &import);
    if (status)
        status = leave_all_after(claimer, status);
    else if (import.replaced && !has_bf16)
        status = leave_all(
            claimer, pool_printf(claimer->pool, "the session shares a tensor of its own as \"%s\"", import.replaced));
    else
        status = claim_imported(claimer, &import, file, settings->rewrites && !has_bf16, support);
    bf16r_model_free(import.model);
    return status;
}

OrtStatus *claim_graph(Session *session, const OrtGraph *graph, bool has_bf16, OrtEpGraphSupportInfo *support,
                       Claim *claim) {
    const Settings *settings = &session->settings;
    Claimer claimer = {.session = session, .graph = graph, .claim = claim, .pool = &claim->pool};
    TRY(read_graph(&claimer));
    claim->has_bf16 = claimer.all.has_bf16;
    claim->may_have_calls = claimer.all.may_be_call;
    /* Bodies are shown first. One in fp32 waits for its If or Loop to be taken whole; one in bf16 cannot risk that. */
    if (claimer.is_body && !claim->has_bf16) return NULL;

    has_bf16 |= claim->has_bf16;
    if (settings->has_policy && (has_bf16 || !settings->rewrites))
        return status_printf("bf16rewrite: a policy was given, but %s",
                             has_bf16 ? "the model has bf16 already, and runs as written" : "rewrite is off");
    if (has_bf16 && settings->forbids_compiling)
        return status_printf("bf16rewrite: a model in bf16 cannot run under %s", settings->unmet_entry);
    if (has_bf16) return import_and_claim(&claimer, true, support);

    if (settings->unmet_entry)
        return leave_all(&claimer, pool_printf(claimer.pool, "we could not honour %s", settings->unmet_entry));
    if (claimer.all.is_assigned) return leave_all(&claimer, "another provider comes before ours");
    return import_and_claim(&claimer, false, support);
}

void claim_free(Claim *claim) {
    drop_parts(claim);
    account_free(&claim->account);
    pool_free(&claim->pool);
    *claim = (Claim){0};
}
