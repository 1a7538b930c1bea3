/* One session's provider. It decides precision on the whole graph, since a protection may span nodes that are left to
 * ONNX Runtime. Then it claims what can be executed, and cuts each fused node's part out of the whole. */
#include "provider/provider.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    OrtEp base;
    const OrtLogger *logger;
    Settings settings;
    bf16r_model *whole;
    bool has_compiled, has_bad_settings;
    /* ONNX Runtime only logs an error in a claim, and goes on without us. So it waits for the compilation. */
    OrtStatus *failure;
} Provider;

/* What the types of a node's operands and results say. */
typedef struct {
    bool has_bf16;
    bool has_sequence; /* or anything else that cannot pass the border of a part */
} Types;

static void note_type(ONNXTensorElementDataType type, Types *types) {
    types->has_bf16 |= type == ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16;
    types->has_sequence |=
        !type || type == ONNX_TENSOR_ELEMENT_DATA_TYPE_STRING || type > ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16;
}

static OrtStatus *bodies_have_bf16(const OrtNode *node, Pool *pool, bool *found);

static OrtStatus *read_types(const OrtNode *node, Pool *pool, Types *types) {
    for (NodeSide side = NODE_INPUTS; side < NODE_SIDES; side++) {
        ValueList values;
        TRY(list_node_values(node, side, pool, &values));
        for (size_t i = 0; i < values.count; i++) {
            ONNXTensorElementDataType type;
            if (!values.items[i]) continue;
            TRY(element_type_of(values.items[i], &type));
            note_type(type, types);
        }
    }
    return bodies_have_bf16(node, pool, &types->has_bf16);
}

static OrtStatus *bodies_have_bf16(const OrtNode *node, Pool *pool, bool *found) {
    size_t body_count;
    TRY(ort->Node_GetNumSubgraphs(node, &body_count));
    const OrtGraph **bodies = POOL_ARRAY(pool, const OrtGraph *, body_count);
    if (body_count) TRY(ort->Node_GetSubgraphs(node, bodies, body_count, NULL));
    for (size_t body = 0; body < body_count; body++) {
        const OrtNode **nodes;
        size_t count;
        Types types = {0};
        TRY(list_nodes(bodies[body], pool, &nodes, &count));
        for (size_t i = 0; i < count; i++) TRY(read_types(nodes[i], pool, &types));
        *found |= types.has_bf16;
    }
    return NULL;
}

static bool interface_is_plain(const bf16r_model *model) {
    Types types = {0};
    bf16r_type type;
    for (size_t i = 0; bf16r_model_input(model, i); i++) {
        bf16r_model_input_type(model, i, &type, NULL, NULL, NULL, NULL);
        note_type((ONNXTensorElementDataType)type, &types);
    }

    for (size_t i = 0; bf16r_model_output(model, i); i++) {
        bf16r_model_output_type(model, i, &type, NULL, NULL, NULL);
        note_type((ONNXTensorElementDataType)type, &types);
    }
    return !types.has_sequence;
}

/* ONNX Runtime shows no metadata of nodes, so scopes and guards come from the file, if there is one. */
static OrtStatus *restore_scopes(const OrtGraph *graph, bf16r_model **model) {
    const char *path;
    TRY(ort->Graph_GetModelPath(graph, &path));
    const char *suffix = path ? strrchr(path, '.') : NULL;
    if (!suffix || strcmp(suffix, ".onnx") != 0) return NULL;

    bf16r_model *file = NULL, *scoped = NULL;
    bf16r_error *error = bf16r_model_load(path, &file);
    if (!error) error = bf16r_model_with_scopes(*model, file, &scoped);
    bf16r_model_free(file);
    if (error) return status_from(error);
    bf16r_model_free(*model);
    *model = scoped;
    return NULL;
}

/* Frees the error. */
static OrtStatus *status_with_hint(bf16r_error *error, const char *hint) {
    OrtStatus *status = status_printf("bf16rewrite: %s. %s", bf16r_error_message(error), hint);
    bf16r_error_free(error);
    return status;
}

static OrtStatus *rewrite_whole(Provider *provider) {
    bf16r_model *rewritten;
    bf16r_error *error = bf16r_rewrite(provider->whole, provider->settings.policy, &rewritten);
    if (error && bf16r_error_cause(error) == BF16R_USAGE && strstr(bf16r_error_message(error), "matches no"))
        return status_with_hint(error, "ONNX Runtime's optimiser may have renamed or removed it: "
                                       "set graph_optimization_level to ORT_DISABLE_ALL, or rewrite the file first");
    TRY(status_from(error));

    bf16r_model_free(provider->whole);
    provider->whole = rewritten;
    for (size_t i = 0; bf16r_model_warning(rewritten, i); i++)
        log_printf(provider->logger, ORT_LOGGING_LEVEL_WARNING, "%s", bf16r_model_warning(rewritten, i));
    return NULL;
}

static OrtStatus *decide_precision(Provider *provider, const OrtGraph *graph, bool has_bf16) {
    bool rewrites = provider->settings.rewrites && !has_bf16;
    if (!rewrites && provider->settings.has_policy)
        return status_printf("bf16rewrite: a policy was given, but %s",
                             has_bf16 ? "the model has bf16 already, and runs as written" : "rewrite is off");
    if (!rewrites) return NULL;
    TRY(restore_scopes(graph, &provider->whole));
    return rewrite_whole(provider);
}

static void choose_nodes(const Provider *provider, const Types *types, size_t count, bool *claimed) {
    const char *op, *obstacle;
    bool is_one_part = interface_is_plain(provider->whole);
    for (size_t i = 0; bf16r_model_node(provider->whole, i, NULL, &obstacle); i++) is_one_part &= !obstacle;
    if (is_one_part) return;

    size_t left = 0;
    for (size_t i = 0; i < count; i++) {
        const char *name = bf16r_model_node(provider->whole, i, &op, &obstacle);
        claimed[i] = !obstacle && !types[i].has_sequence;
        if (!claimed[i] && !left++)
            log_printf(provider->logger, ORT_LOGGING_LEVEL_WARNING,
                       "some nodes are left to ONNX Runtime, the first being %s \"%s\"", op, name);
    }
}

static OrtStatus *claim(Provider *provider, const OrtGraph *graph, OrtEpGraphSupportInfo *support, Pool *pool) {
    const OrtNode **nodes;
    size_t count;
    TRY(list_nodes(graph, pool, &nodes, &count));
    Types *types = POOL_ARRAY(pool, Types, count);
    bool has_bf16 = false, *claimed = POOL_ARRAY(pool, bool, count);
    for (size_t i = 0; i < count; i++) {
        claimed[i] = true;
        TRY(read_types(nodes[i], pool, &types[i]));
        has_bf16 |= types[i].has_bf16;
    }

    bf16r_model_free(provider->whole);
    provider->whole = NULL;
    if (!provider->failure) provider->failure = import_graph(graph, &provider->whole);
    if (!provider->failure) {
        choose_nodes(provider, types, count, claimed);
        provider->failure = decide_precision(provider, graph, has_bf16);
    }
    return claim_in_stages(support, nodes, claimed, count, pool);
}

/* Nothing is claimed in a body, so that its If or Loop can be claimed whole. ONNX Runtime also asks before it inlines
 * functions, which decides nothing, and again after a compilation, about what was left. */
static OrtStatus *get_capability(OrtEp *base, const OrtGraph *graph, OrtEpGraphSupportInfo *support) {
    Provider *provider = (Provider *)base;
    const OrtNode *owner;
    TRY(ort->Graph_GetParentNode(graph, &owner));
    if (owner || provider->has_compiled) return NULL;

    if (!provider->has_bad_settings) {
        ort->ReleaseStatus(provider->failure);
        provider->failure = NULL;
    }
    Pool pool = {0};
    OrtStatus *status = claim(provider, graph, support, &pool);
    pool_free(&pool);
    return status;
}

static OrtStatus *compile_part(const Provider *provider, const OrtNode *fused, Pool *pool, OrtNodeComputeInfo **info) {
    ValueList values;
    const char **inputs, **outputs;
    TRY(list_node_values(fused, NODE_INPUTS, pool, &values));
    TRY(list_names(values, pool, &inputs));
    TRY(list_node_values(fused, NODE_OUTPUTS, pool, &values));
    TRY(list_names(values, pool, &outputs));

    bf16r_model *part;
    bf16r_error *error = bf16r_model_part(provider->whole, inputs, outputs, &part);
    if (error)
        return status_with_hint(error, "Before 1.27, ONNX Runtime does not pass on what an If or a Loop captures");
    return computation_create(part, provider->settings.threads, provider->logger, info);
}

static OrtStatus *compile(OrtEp *base, const OrtGraph **graphs, const OrtNode **fused, size_t count,
                          OrtNodeComputeInfo **infos, OrtNode **context_nodes) {
    (void)graphs, (void)context_nodes;
    Provider *provider = (Provider *)base;
    provider->has_compiled = true;
    if (provider->failure) return status_printf("%s", ort->GetErrorMessage(provider->failure));

    Pool pool = {0};
    OrtStatus *status = NULL;
    for (size_t i = 0; i < count && !status; i++) status = compile_part(provider, fused[i], &pool, &infos[i]);
    pool_free(&pool);
    return status;
}

static void release_computations(OrtEp *base, OrtNodeComputeInfo **infos, size_t count) {
    (void)base;
    for (size_t i = 0; i < count; i++) computation_free(infos[i]);
}

static const char *get_name(const OrtEp *base) {
    (void)base;
    return PROVIDER_NAME;
}

OrtEp *provider_create(const OrtSessionOptions *options, const OrtLogger *logger) {
    Provider *provider = calloc(1, sizeof *provider);
    if (!provider) abort();
    provider->base = (OrtEp){
        .ort_version_supported = ORT_API_VERSION,
        .GetName = get_name,
        .GetCapability = get_capability,
        .Compile = compile,
        .ReleaseNodeComputeInfos = release_computations,
    };
    provider->logger = logger;
    provider->failure = settings_read(options, &provider->settings);
    provider->has_bad_settings = provider->failure;
    return &provider->base;
}

void provider_free(OrtEp *base) {
    Provider *provider = (Provider *)base;
    bf16r_model_free(provider->whole);
    bf16r_policy_free(provider->settings.policy);
    ort->ReleaseStatus(provider->failure);
    free(provider);
}
