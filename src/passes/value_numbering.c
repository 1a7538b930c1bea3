/* Value numbering: this finds duplicates in a graph, and lets plans find each other's weights. Keys are compared whole,
 * so no two values are taken for one by the luck of a hash. */
#include "passes/execution.h"

/* Each fixed value is computed from the constants, so a chain of them would take quadratic time. Past this depth,
 * values are computed in every run instead, each from the one before. */
enum { DEEPEST_FIXED = 128 };

/* In bytes: whatever may be folded. */
enum { SMALL_CONSTANT = FOLD_LIMIT * sizeof(double) };

typedef enum { NO_VALUE, A_CONSTANT, A_RESULT, SEEN_BEFORE } Mark;

static void key_add_number(Key *key, Arena *arena, int64_t number) {
    KEY_ADD(key, arena, number);
}

/* Large constants are views of the model's file, and are known by where they lie. */
static void key_add_constant(Key *key, Arena *arena, const Constant *constant) {
    for (const Constant *step = constant;; step = step->source) {
        const int facts[] = {A_CONSTANT, (int)step->type, step->source != NULL, step->exponent, (int)step->rounding};
        KEY_ADD(key, arena, facts);
        if (!step->source) break;
    }
    key_add_sized(key, arena, constant->shape.dims, (size_t)MAX(constant->shape.rank, 0) * sizeof(int64_t));
    key_add_number(key, arena, (int64_t)constant->bytes.size);
    if (constant->bytes.size > SMALL_CONSTANT)
        key_add_number(key, arena, (intptr_t)constant->bytes.data);
    else
        key_add(key, arena, constant->bytes.data, constant->bytes.size);
}

static void own_if_small(const Constant **constant, Arena *arena) {
    if (!*constant || !(*constant)->mapped || (*constant)->bytes.size > SMALL_CONSTANT) return;
    Constant *own = arena_copy(arena, *constant, sizeof *own);
    void *data = arena_alloc(arena, constant_size(own));
    constant_read(own, data);
    own->bytes = (Bytes){data, constant_size(own)};
    own->source = NULL;
    own->exponent = 0;
    own->mapped = false;
    *constant = own;
}

void model_own_small_constants(Model *model) {
    Arena scratch = {0};
    Values values = model_values(model, &scratch);
    Nodes nodes = model_nodes(model, &scratch);
    for (int i = 0; i < values.count; i++) own_if_small(&values.items[i]->constant, &model->arena);
    for (int i = 0; i < nodes.count; i++) {
        const Attributes *attributes = &nodes.items[i]->attributes;
        for (int j = 0; j < attributes->count; j++) own_if_small(&attributes->items[j].tensor, &model->arena);
    }
    arena_free(&scratch);
}

static void key_add_attribute(Key *key, Arena *arena, const Attribute *attribute) {
    const int facts[] = {(int)attribute->kind, attribute->count};
    size_t count = (size_t)attribute->count;
    key_add_sized(key, arena, attribute->name, strlen(attribute->name));
    KEY_ADD(key, arena, facts);
    if (attribute->ints) key_add(key, arena, attribute->ints, count * sizeof(int64_t));
    if (attribute->floats) key_add(key, arena, attribute->floats, count * sizeof(float));
    if (attribute->strings)
        for (size_t i = 0; i < count; i++)
            key_add_sized(key, arena, attribute->strings[i].data, attribute->strings[i].size);
    if (attribute->tensor) key_add_constant(key, arena, attribute->tensor);
}

static void key_add_annotations(Key *key, Arena *arena, const Annotations *annotations) {
    const int64_t facts[] = {(intptr_t)annotations->meter, annotations->output, annotations->wide_result,
                             annotations->implied, annotations->sizes_pinned};
    KEY_ADD(key, arena, facts);
    const KernelSpec *spec = annotations->spec;
    if (!spec) return;

    const float settings[] = {spec->scale, spec->nan_rows_to_zero, spec->hidden_rows_to_zero,
                              (float)spec->program.count};
    KEY_ADD(key, arena, spec->key_window);
    KEY_ADD(key, arena, settings);
    for (int i = 0; i < spec->program.count; i++) {
        const MapInstruction *instruction = &spec->program.code[i];
        KEY_ADD(key, arena, instruction->op);
        KEY_ADD(key, arena, instruction->in);
        KEY_ADD(key, arena, instruction->alpha);
        KEY_ADD(key, arena, instruction->beta);
    }
}

/* All of a node but its operands. */
static void key_add_node(Key *key, Arena *arena, const Node *node) {
    const int facts[] = {A_RESULT, node->input_count, node->output_count, node->attributes.count};
    KEY_ADD(key, arena, facts);
    key_add_sized(key, arena, node->type, strlen(node->type));
    key_add_annotations(key, arena, &node->annotations);
    for (int i = 0; i < node->attributes.count; i++) key_add_attribute(key, arena, &node->attributes.items[i]);
    for (int slot = 0; slot < node->output_count; slot++)
        key_add_number(key, arena, node->outputs[slot] ? node->outputs[slot]->type : TYPE_UNKNOWN);
}

/* `seen` holds where in the key each value starts, so that one which is read twice is spelled out once. */
static void key_add_value(Key *key, Arena *arena, const Value *value, Table *seen) {
    const int *start = value ? table_get_bytes(seen, &value->id, sizeof value->id) : NULL;
    if (!value || start) {
        const int facts[] = {start ? SEEN_BEFORE : NO_VALUE, start ? *start : 0};
        KEY_ADD(key, arena, facts);
        return;
    }

    const Node *node = value->producer;
    if (!node) {
        key_add_constant(key, arena, value->constant);
        return;
    }

    *table_slot_bytes(seen, arena, &value->id, sizeof value->id) = arena_copy(arena, &key->count, sizeof key->count);
    key_add_node(key, arena, node);
    for (int slot = 0; slot < node->output_count; slot++) key_add_number(key, arena, node->outputs[slot] == value);
    for (int slot = 0; slot < node->input_count; slot++) key_add_value(key, arena, node->inputs[slot], seen);
}

void key_add_recipe(Key *key, Arena *arena, const Value *value) {
    key_add_value(key, arena, value, &(Table){0});
}

static const bool *find_fixed(const Graph *graph, bool with_sizes, Arena *arena) {
    bool *fixed = NEW_ARRAY(arena, bool, graph->model->value_count);
    int *depths = NEW_ARRAY(arena, int, graph->model->value_count);
    for (int i = 0; i < graph->initializers.count; i++) fixed[graph->initializers.items[i]->id] = true;
    for (int i = 0; i < graph->inputs.count; i++)
        fixed[graph->inputs.items[i]->id] = with_sizes && graph->inputs.items[i]->measured;
    EACH_NODE (node, graph) {
        bool from_fixed = !node->op->eval_dynamic_shape && !node_next_body(node, NULL) && !op_has(node, OP_RANDOM);
        int depth = 0;
        for (int slot = 0; slot < node->input_count; slot++) {
            if (!node->inputs[slot]) continue;
            from_fixed &= fixed[node->inputs[slot]->id];
            depth = MAX(depth, depths[node->inputs[slot]->id]);
        }
        for (int slot = 0; slot < node->output_count; slot++) {
            const Value *value = node->outputs[slot];
            if (!value) continue;
            depths[value->id] = depth + 1;
            fixed[value->id] = from_fixed && depth < DEEPEST_FIXED && shape_is_known(&value->shape);
        }
    }
    return fixed;
}

const bool *graph_find_fixed_values(const Graph *graph, Arena *arena) {
    return find_fixed(graph, false, arena);
}

const bool *graph_find_steady_values(const Graph *graph, Arena *arena) {
    return find_fixed(graph, true, arena);
}

/* Hands out the first of equal things. */
typedef struct {
    Arena arena;
    Table firsts;
    Key key; /* of the thing at hand */
} Pool;

static void *pool_first(Pool *pool, void *thing) {
    size_t size = (size_t)pool->key.count;
    pool->key.count = 0;
    void *first = table_get_bytes(&pool->firsts, pool->key.items, size);
    if (first) return first;
    *table_slot_bytes(&pool->firsts, &pool->arena, arena_copy(&pool->arena, pool->key.items, size), size) = thing;
    return thing;
}

/* `equals` has the first constant that equals each, by id. Results of earlier nodes have been merged already. */
static const Node *first_like(Pool *pool, Node *node, const Value *const *equals) {
    if (node_next_body(node, NULL) || op_has(node, OP_RANDOM)) return node;
    key_add_node(&pool->key, &pool->arena, node);
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *operand = node->inputs[slot];
        if (operand && equals[operand->id]) operand = equals[operand->id];
        key_add_number(&pool->key, &pool->arena, operand ? operand->id : UNKNOWN);
    }
    return pool_first(pool, node);
}

void graph_merge_duplicates(Graph *graph) {
    Pool pool = {0};
    const bool *fixed = graph_find_fixed_values(graph, &pool.arena);
    const Value **equals = NEW_ARRAY(&pool.arena, const Value *, graph->model->value_count);
    for (int i = 0; i < graph->initializers.count; i++) {
        Value *value = graph->initializers.items[i];
        if (!fixed[value->id]) continue;
        key_add_constant(&pool.key, &pool.arena, value->constant);
        equals[value->id] = pool_first(&pool, value);
    }

    Node *first_varying = NULL;
    EACH_NODE (node, graph) {
        const Node *first = first_like(&pool, node, equals);
        bool is_fixed = true;
        for (int slot = 0; slot < node->output_count; slot++) {
            if (!node->outputs[slot]) continue;
            if (first != node && first->outputs[slot]) value_replace_uses(node->outputs[slot], first->outputs[slot]);
            is_fixed &= fixed[node->outputs[slot]->id];
        }
        if (is_fixed && first_varying) node_move(node, first_varying);
        if (!is_fixed && !first_varying) first_varying = node;
    }
    graph_prune(graph);
    arena_free(&pool.arena);
}
