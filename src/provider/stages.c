/* ONNX Runtime fuses a set of nodes only if no path leaves the set and comes back. So each node gets a stage, which
 * goes up wherever a path leaves the claimed nodes, and the claimed nodes of each stage are one set. */
#include "provider/provider.h"

typedef struct {
    bool is_claimed;
    size_t stage;
} Place;

static OrtStatus *follow_operands(const OrtNode *node, NodeSide side, const Place *places, Place *own, Pool *pool) {
    ValueList operands;
    TRY(list_node_values(node, side, pool, &operands));
    for (size_t i = 0; i < operands.count; i++) {
        const OrtNode *producer = NULL;
        size_t id;
        if (operands.items[i]) TRY(ort->ValueInfo_GetValueProducer(operands.items[i], &producer, NULL));
        if (!producer) continue;
        TRY(ort->Node_GetId(producer, &id));
        size_t stage = places[id].stage + (places[id].is_claimed && !own->is_claimed ? 1 : 0);
        if (stage > own->stage) own->stage = stage;
    }
    return NULL;
}

static OrtStatus *find_stages(const OrtNode **nodes, const bool *claimed, size_t count, size_t *stages, Pool *pool) {
    size_t *ids = POOL_ARRAY(pool, size_t, count), highest = 0;
    for (size_t i = 0; i < count; i++) {
        TRY(ort->Node_GetId(nodes[i], &ids[i]));
        if (ids[i] > highest) highest = ids[i];
    }

    Place *places = POOL_ARRAY(pool, Place, highest + 1);
    for (size_t i = 0; i < count; i++) {
        Place *own = &places[ids[i]];
        own->is_claimed = claimed[i];
        TRY(follow_operands(nodes[i], NODE_INPUTS, places, own, pool));
        TRY(follow_operands(nodes[i], NODE_CAPTURES, places, own, pool));
        stages[i] = own->stage;
    }
    return NULL;
}

OrtStatus *claim_in_stages(OrtEpGraphSupportInfo *support, const OrtNode **nodes, const bool *claimed, size_t count,
                           Pool *pool) {
    size_t *stages = POOL_ARRAY(pool, size_t, count), last = 0;
    TRY(find_stages(nodes, claimed, count, stages, pool));
    for (size_t i = 0; i < count; i++)
        if (stages[i] > last) last = stages[i];

    const OrtNodeFusionOptions options = {.ort_version_supported = ORT_API_VERSION, .drop_constant_initializers = true};
    const OrtNode **members = POOL_ARRAY(pool, const OrtNode *, count);
    for (size_t stage = 0; stage <= last; stage++) {
        size_t found = 0;
        for (size_t i = 0; i < count; i++)
            if (claimed[i] && stages[i] == stage) members[found++] = nodes[i];
        if (found) TRY(ort->GetEpApi()->EpGraphSupportInfo_AddNodesToFuse(support, members, found, &options));
    }
    return NULL;
}
