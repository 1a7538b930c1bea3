/* Value numbering by hashes: it finds duplicates in a graph, and lets plans find each other's weights. */
#include "passes/execution.h"

/* Large constants are views of the model's file, and are known by where they lie. */
static uint64_t hash_constant(uint64_t hash, const Constant *constant) {
    const int64_t facts[] = {constant->type, constant->from_f32, constant->rounding, constant->shape.rank};
    hash = hash_bytes(HASH(hash, facts), constant->shape.dims, (size_t)MAX(constant->shape.rank, 0) * sizeof(int64_t));
    return constant->bytes.size > FOLD_LIMIT * sizeof(double)
               ? HASH(hash, constant->bytes)
               : hash_bytes(hash, constant->bytes.data, constant->bytes.size);
}

static uint64_t hash_attribute(uint64_t hash, const Attribute *attribute) {
    hash = hash_bytes(hash, attribute->name, strlen(attribute->name));
    if (attribute->ints) hash = hash_bytes(hash, attribute->ints, (size_t)attribute->count * sizeof(int64_t));
    if (attribute->floats) hash = hash_bytes(hash, attribute->floats, (size_t)attribute->count * sizeof(float));
    for (int i = 0; attribute->strings && i < attribute->count; i++)
        hash = hash_bytes(hash, attribute->strings[i].data, attribute->strings[i].size);
    return attribute->tensor ? hash_constant(hash, attribute->tensor) : hash;
}

static Identity identify_node(const Node *node, const Identity *identities) {
    Identity identity = {hash_bytes((uint64_t)node->output_count, node->type, strlen(node->type)), !node->op->compute};
    if (node_next_body(node, NULL)) return (Identity){HASH(identity.key, node->id), false};
    for (int i = 0; i < node->attributes.count; i++)
        identity.key = hash_attribute(identity.key, &node->attributes.items[i]);
    for (int slot = 0; slot < node->input_count; slot++) {
        Identity operand = node->inputs[slot] ? identities[node->inputs[slot]->id] : (Identity){0, true};
        identity = (Identity){HASH(identity.key, operand.key), identity.fixed && operand.fixed};
    }
    return identity;
}

Identity *identify_values(const Graph *graph, Arena *arena) {
    Identity *identities = NEW_ARRAY(arena, Identity, graph->model->value_count);
    for (int i = 0; i < graph->initializers.count; i++)
        identities[graph->initializers.items[i]->id] =
            (Identity){hash_constant(0, graph->initializers.items[i]->constant), true};
    for (int i = 0; i < graph->inputs.count; i++)
        identities[graph->inputs.items[i]->id] = (Identity){HASH(1, i), false};
    EACH_NODE (node, graph) {
        Identity identity = identify_node(node, identities);
        for (int slot = 0; slot < node->output_count; slot++) {
            const Value *value = node->outputs[slot];
            if (value)
                identities[value->id] = (Identity){HASH(identity.key, ((int[]){slot, (int)value->type})),
                                                   identity.fixed && shape_is_known(&value->shape)};
        }
    }
    return identities;
}

void merge_duplicates(Graph *graph) {
    Arena scratch = {0};
    const Identity *identities = identify_values(graph, &scratch);
    Table firsts = {0};
    Node *first_varying = NULL;
    EACH_NODE (node, graph) {
        bool fixed = true;
        for (int slot = 0; slot < node->output_count; slot++) {
            Value *value = node->outputs[slot];
            if (!value) continue;
            void **first = table_slot_bytes(&firsts, &scratch, &identities[value->id].key, sizeof(uint64_t));
            if (*first)
                value_replace_uses(value, *first);
            else
                *first = value;
            fixed &= identities[value->id].fixed;
        }
        if (fixed && first_varying) node_move(node, first_varying);
        if (!fixed && !first_varying) first_varying = node;
    }
    graph_prune(graph);
    arena_free(&scratch);
}
